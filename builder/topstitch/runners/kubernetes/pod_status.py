"""Read a pod's status, and tell failures of the image from failures of the cluster."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.container import (
    CannotRunError,
    CannotStartError,
    Placement,
    is_image_at_fault,
)
from topstitch.oci.manifest import Json
from topstitch.runners.kubernetes.pod_spec import CONTAINER

_FINAL_PULL_FAILURE = re.compile(
    r"not found|(?:manifest|name) unknown|unauthorized|denied|forbidden|no basic auth|x509"
    r"|HTTP response to HTTPS",
    re.IGNORECASE,
)
_OWN_SECRET = re.compile(r'secret "topstitch-[0-9a-f]+" not found')
_PULL_REMEDY = "The nodes must reach the recipe's `image`; a private one needs `imagePullSecrets`."
# Time for a controller to catch up, as with the service account of a new namespace.
_SETTLING_SECONDS = 5


@dataclass(frozen=True)
class Obstacle:
    """Why a pod has not started, in the cluster's words."""

    reason: str
    remedy: str | None = None
    patience: float = math.inf  # The seconds for which it may last.
    is_shortage: bool = False  # Whether the end of another pod could lift it.
    is_refusal: bool = False  # Whether the namespace would not let the pod be created.


@dataclass(frozen=True)
class PodStatus:
    """A pod as the API server returned it, with accessors for the test's container."""

    pod: Json

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def node(self) -> str | None:
        """The name of the node that the pod is scheduled on, or None."""
        return self.pod["spec"].get("nodeName") or None

    @property
    def image(self) -> str:
        return str(self._own(self.pod["spec"]["containers"]).get("image"))

    @property
    def limits(self) -> dict[str, str]:
        """The resource limits of the test's container."""
        return self._own(self.pod["spec"]["containers"]).get("resources", {}).get("limits") or {}

    @property
    def placement(self) -> Placement:
        """The pod's node and devices, as admitted: a policy may have changed the request."""
        resources = [f"{name}: {n}" for name, n in self.limits.items() if "/" in name and n != "0"]
        claims = self._own(self.pod["spec"]["containers"]).get("resources", {}).get("claims", [])
        return Placement(self.node, (*resources, *(f"claim {each['name']}" for each in claims)))

    @property
    def starts(self) -> int:
        """How many times the container has been started."""
        state = self._container.get("state", {})
        return int(self._container.get("restartCount", 0)) + bool(
            {"running", "terminated"} & {*state}
        )

    @property
    def is_listening(self) -> bool:
        """Whether the cluster reports the test's container as ready."""
        return bool(self._container.get("ready"))

    @property
    def ending(self) -> Json | None:
        """The container's `terminated` state, or None if it has not ended."""
        return self._container.get("state", {}).get("terminated") or None

    def raise_if_taken_away(self) -> None:
        """Raise CannotRunError if the cluster evicted or deleted the pod, or lost its node."""
        status, disruption = self.pod["status"], self._condition("DisruptionTarget")
        if status.get("reason"):
            said = _words(status)
        elif disruption.get("status") == "True":
            said = _words(disruption)
        elif self.pod["metadata"].get("deletionTimestamp"):
            said = "it was deleted"
        elif (self.ending or {}).get("reason") == "ContainerStatusUnknown":
            said = _words(self.ending or {})
        elif self._has_lost_its_node:
            said = f"the node {self.node} is not ready"
        else:
            return
        raise CannotRunError(f"the cluster stopped the pod: {said}", "Run it again.")

    def raise_if_start_failed(self) -> None:
        """Raise if the container, or an init container before it, failed to start.

        The error is CannotStartError if the image is at fault, and otherwise CannotRunError.
        """
        state = self._container.get("state", {})
        found = state.get("terminated") or state.get("waiting") or {}
        if found.get("reason") in ("StartError", "ContainerCannotRun", "CreateContainerError"):
            if is_image_at_fault(found.get("message", "")):
                raise CannotStartError(found["message"])
            if self.ending:
                raise CannotRunError(f"the node could not start the container: {_words(found)}")
        for each in self.pod["status"].get("initContainerStatuses", []):
            code = each["state"].get("terminated", {}).get("exitCode")
            if code and not self.starts and self.pod["status"].get("phase") == "Failed":
                raise CannotRunError(f"the init container {each['name']} exited with code {code}")

    def obstacle(self) -> Obstacle | None:
        """What keeps the pod from starting, such as scheduling or a pull, if its status says."""
        scheduled = self._condition("PodScheduled")
        if scheduled.get("status") == "False":
            remedy = "Check `gpus`, `kubernetes` and `platforms` against the cluster's nodes."
            said = _words(scheduled)
            is_shortage = re.search("Insufficient|Too many pods|free ports", said) is not None
            return Obstacle(said, remedy, is_shortage=is_shortage)
        for each in (*self.pod["status"].get("initContainerStatuses", []), self._container):
            waiting = each.get("state", {}).get("waiting", {})
            reason, said = waiting.get("reason", ""), _words(waiting)
            if "Image" in reason:
                is_final = reason == "InvalidImageName" or _FINAL_PULL_FAILURE.search(said)
                if is_final:
                    return Obstacle(said, _PULL_REMEDY, patience=0)
                # The status keeps a failure for as long as the next pull takes.
                return Obstacle(said, f"{_PULL_REMEDY} A slow pull needs more --start-timeout.")
            # The Job's own Secret is created a moment after the Job.
            if reason.endswith("Error") and not _OWN_SECRET.search(said):
                return Obstacle(said, patience=_SETTLING_SECONDS)
        return None

    @property
    def _has_lost_its_node(self) -> bool:
        """Whether the pod's node has stopped reporting.

        The control plane then changes only the pod's Ready condition.
        """
        ready, containers = (self._condition(kind) for kind in ("Ready", "ContainersReady"))
        disagree = (ready.get("status"), containers.get("status")) == ("False", "True")
        return disagree and not self.pod["spec"].get("readinessGates")

    @property
    def _container(self) -> Json:
        """The status of the test's container."""
        return self._own(self.pod["status"].get("containerStatuses", []))

    def _condition(self, kind: str) -> Json:
        """Return the pod's condition of this type, or an empty mapping."""
        conditions = self.pod["status"].get("conditions", [])
        return next((each for each in conditions if each["type"] == kind), {})

    @staticmethod
    def _own(containers: Sequence[Json]) -> Json:
        """The test's container among a pod's containers or their statuses. Empty if absent."""
        return next((each for each in containers if each["name"] == CONTAINER), {})


def obstacle_in(events: Sequence[Json]) -> Obstacle | None:
    """The last warning among the events of a Job or a pod, or else the last event."""
    if not events:
        return None
    last = max(
        events, key=lambda each: (each["type"] == "Warning", each.get("lastTimestamp") or "")
    )
    said = _words(last)
    if last.get("reason") == "FailedCreate":
        remedy = "Fit the profile to the namespace's quota and policies, or use another namespace."
        return Obstacle(said, remedy, _SETTLING_SECONDS, "exceeded quota" in said, is_refusal=True)
    return Obstacle(said)


def _words(state: Json) -> str:
    """A status or event as `reason: message`."""
    return ": ".join(filter(None, (state.get("reason"), state.get("message", "").strip())))

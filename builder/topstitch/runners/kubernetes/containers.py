"""The one container of a Job."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kubernetes.utils import parse_quantity

from topstitch.container import (
    OUT_OF_MEMORY,
    CannotRunError,
    CannotStartError,
    ContainerSpec,
    ExecResult,
    Placement,
)
from topstitch.progress import Progress
from topstitch.runners.kubernetes import streams
from topstitch.runners.kubernetes.admission import added_limits, changes_to_tell
from topstitch.runners.kubernetes.client import Cluster, ClusterError
from topstitch.runners.kubernetes.execution import execute
from topstitch.runners.kubernetes.forwarding import Forwarder
from topstitch.runners.kubernetes.job import Job
from topstitch.runners.kubernetes.pod_fields import pod_metadata
from topstitch.runners.kubernetes.pod_spec import CONTAINER, gpu_request, pod_spec, secret_data
from topstitch.runners.kubernetes.pod_status import PodStatus
from topstitch.runners.kubernetes.starting import Starter, pauses

_KEPT_LINES = 50_000
_KEPT_OUTPUT = 4 << 20
# A pod's status follows its container's end by a few seconds.
_STATUS_SECONDS = 10


class JobContainer:
    """A container that runs as a Kubernetes Job. It implements the Container protocol."""

    def __init__(
        self,
        cluster: Cluster,
        starter: Starter,
        spec: ContainerSpec,
        image_user: str,
        progress: Progress,
    ):
        self._cluster, self._starter, self._progress = cluster, starter, progress
        self._spec, self._image_user = spec, image_user
        self._job = Job(cluster, progress)
        self._changing_jobs = threading.Lock()
        self._is_removed = False
        self._pod: PodStatus | None = None
        self._forwarder: Forwarder | None = None
        self._marks_stdout = spec.separate_stdout and spec.entrypoint is not None
        self._added_limits: dict[str, str] = {}

    def check(self) -> None:
        """Raise if the spec asks for something that a cluster cannot do. Creates nothing."""
        pod_spec(self._spec, self._job.name)
        secret_data(self._spec)

    def remove(self) -> None:
        """Delete the container's Job."""
        with self._changing_jobs:
            self._is_removed = True
            self._job.remove()
        self._starter.forget(self._job)

    def start(self) -> None:
        """Start the pod, or start it again, and check that it runs as it was asked to."""
        try:
            self._pod = self._start_again(self._pod) if self._pod else self._start_first()
        except CannotStartError as error:
            if self._marks_stdout and streams.SHELL in str(error):
                message = f"in a cluster, `stdout` needs {streams.SHELL} in the image"
                raise CannotRunError(message, "Let the test's exit code decide.") from error
            raise
        self._check_as_asked(self._pod)

    def _start_first(self) -> PodStatus:
        """Create a Job, and a new one each time that a refusal shows what the namespace wants."""
        spec, pod = self._spec, None
        if self._marks_stdout:
            spec = replace(spec, entrypoint=streams.marking_stdout(spec.entrypoint or ()))
        while pod is None:
            rules = self._starter.rules
            with self._changing_jobs:
                if self._is_removed:
                    raise CannotRunError("the run was stopped")
                self._job.remove()
                self._job = Job(self._cluster, self._progress)
                asked = pod_spec(spec, self._job.name)
                fitted = rules.applied_to(asked, self._image_user)
                metadata = pod_metadata(spec.kubernetes)
                self._job.create(fitted, metadata, secret_data(spec), spec.network)
            pod = self._starter.wait(self._job, 1, rules)
        self._added_limits = added_limits(asked, fitted)
        for change in changes_to_tell(asked, fitted):
            self._starter.warn_once(change)
        return pod

    def _start_again(self, pod: PodStatus) -> PodStatus:
        """Restart the container within its pod, and wait until it has started."""
        # A new name for the same digest makes the kubelet replace the container, while the pod
        # keeps its node, its GPUs and its volumes.
        image = self._spec.image.replace("@", f":start-{pod.starts + 1}@")
        renamed = {"spec": {"containers": [{"name": CONTAINER, "image": image}]}}
        self._cluster.patch(f"pods/{pod.name}", renamed)
        restarted = self._starter.wait(self._job, pod.starts + 1, self._starter.rules)
        assert restarted, "only a pod that does not exist yet can be refused"
        return restarted

    def stop(self, seconds: int) -> None:
        """Do nothing, since the pod would end with its container. `start` replaces it."""

    def wait(self, seconds: float) -> int | None:
        """Wait up to `seconds` for the container to exit, and return its exit code or None."""
        failure = self._forwarder and self._forwarder.failure
        # Forwarding also fails when the server has just died, which is the image's fault.
        deadline = time.monotonic() + (_STATUS_SECONDS if failure else seconds)
        pause = pauses()
        while not (ending := self._look().ending) and time.monotonic() < deadline:
            time.sleep(next(pause))
        if failure and not ending:
            raise failure
        if self.end_reason() and (limit := self._added_limits.get("memory")):
            # That limit was Topstitch's guess, so this says nothing about the image.
            raise CannotRunError(
                f"the test ran out of the {limit} of memory that it got under the quota",
                "Raise the quota, or give the namespace a LimitRange with a higher default.",
            )
        return int(ending["exitCode"]) if ending else None

    def end_reason(self) -> str | None:
        """Say that the container ran out of memory, if that ended it, or else return None."""
        ending = (self._pod and self._pod.ending) or {}
        return OUT_OF_MEMORY if ending.get("reason") == "OOMKilled" and ending["exitCode"] else None

    def placement(self) -> Placement:
        """Return the node that the pod runs on, with its devices."""
        return self._pod.placement if self._pod else Placement()

    def relay(self) -> str | None:
        """Name what carries requests to the container's port."""
        return "Kubernetes port forwarding"

    def output(self, stderr: bool = True) -> str:
        """Return the end of the pod's log, with or without stderr."""
        if self._pod is None:
            return ""
        path = f"pods/{self._pod.name}/log"
        try:
            raw = self._cluster.read(path, container=CONTAINER, tailLines=_KEPT_LINES)
        except ClusterError:
            self._look()  # An eviction is the better explanation.
            raise
        log = raw[-_KEPT_OUTPUT:].decode(errors="replace")
        if self._marks_stdout and not stderr:
            return streams.only_stdout(log)
        return streams.without_marks(log)

    def follow(self, stderr: bool) -> Iterator[bytes]:
        """Yield the pod's log as it is written. A cluster has no separate stderr."""
        if self._pod and not stderr:
            path = f"pods/{self._pod.name}/log"
            yield from self._cluster.stream(path, container=CONTAINER, follow="true")

    def execute(self, command: Sequence[str]) -> ExecResult:
        """Run a command in the running pod, and return its exit code and output."""
        return execute(self._cluster, self._look().name, command)

    def written(self, name: str, most: int) -> bytes:
        """Return nothing, since files cannot be fetched from a pod that has ended."""
        return b""  # A pod's files go when it ends.

    @contextmanager
    def reach(self) -> Iterator[str | None]:
        """Forward the pod's port for the block, and provide its local URL, or None."""
        pod, port = self._look(), self._spec.port
        if pod.ending or not port:
            yield None
            return
        self._forwarder = Forwarder(
            self._cluster, pod.name, port, lambda: self._look().is_listening
        )
        try:
            with self._forwarder.running(self._spec.host_port) as url:
                yield url
        finally:
            self._forwarder = None

    def _look(self) -> PodStatus:
        """Fetch the pod's status, or raise if the cluster has stopped or removed the pod.

        Once the container has ended, the last status is reused.
        """
        if self._pod and self._pod.ending:
            return self._pod
        pod = self._job.pod()
        if pod is None:
            message = "the cluster removed the pod, as an eviction, a preemption or a drain does"
            raise CannotRunError(message, "Run it again.")
        pod.raise_if_taken_away()
        self._pod = pod
        return pod

    def _check_as_asked(self, pod: PodStatus) -> None:
        """Raise unless the pod has the requested digest and GPUs.

        An admission policy can change a pod, and a passing test would then prove nothing.
        """
        remedy = "Check `kubernetes` in the profile, and the cluster's admission policies."
        if pod.image.rpartition("@")[2] != self._spec.image.rpartition("@")[2]:
            raise CannotRunError(f"the cluster ran {pod.image} in place of the image", remedy)
        for resource, count in gpu_request(self._spec).items():
            if parse_quantity(pod.limits.get(resource, "0")) < parse_quantity(count):
                raise CannotRunError(f"the pod was not granted {count} of {resource}", remedy)

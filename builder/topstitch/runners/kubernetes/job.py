"""A Job with one pod, which the cluster removes by itself if this process dies."""

import secrets
import threading
import time
from contextlib import suppress

from topstitch.oci.manifest import Json
from topstitch.progress import Progress
from topstitch.runners.kubernetes.client import Cluster, ClusterError
from topstitch.runners.kubernetes.pod_fields import merged
from topstitch.runners.kubernetes.pod_status import PodStatus

# The Job's deadline is kept this far ahead, so a test of any length needs no estimate of it.
LEASE_SECONDS = 300
# How long a Job that has ended stays. Its log must be read in this time.
KEPT_SECONDS = 300
_RENEWALS_PER_LEASE = 10
_REMOVAL_SECONDS = 60
_INSTANCE = "app.kubernetes.io/instance"


class Job:
    """A Kubernetes Job with one pod. Its deadline is extended while this process lives."""

    def __init__(self, cluster: Cluster, progress: Progress):
        # Named here, so that it can be removed even if Ctrl-C comes before the cluster's answer.
        self.name = f"topstitch-{secrets.token_hex(6)}"
        self._path = f"jobs/{self.name}"
        self._cluster = cluster
        self._progress = progress
        self._may_exist = False
        self._removed = threading.Event()

    def create(
        self, pod: Json, given: Json, secret_data: dict[str, str], has_network: bool
    ) -> None:
        """Create the Job with the `given` labels and annotations, and a Secret that it owns.

        Its pod waits for the Secret. Holding the pod back would make a queue admit the Job twice.
        """
        labels = {"app.kubernetes.io/managed-by": "topstitch", _INSTANCE: self.name}
        # The NetworkPolicy that is shipped with the Role selects this label.
        isolation = {} if has_network else {"topstitch/network": "none"}
        metadata = {"name": self.name, "labels": labels}
        spec = {
            "completions": 1,
            "backoffLimit": 0,
            "activeDeadlineSeconds": LEASE_SECONDS,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": {"metadata": merged(given, {"labels": labels | isolation}), "spec": pod},
        }
        self._may_exist = True
        try:
            job = self._cluster.create("jobs", {"metadata": merged(given, metadata), "spec": spec})
        except ClusterError as error:
            self._may_exist = not 400 <= error.status < 500
            raise
        threading.Thread(target=self._renew_lease, daemon=True).start()
        if secret_data:
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": self.name}
            owned = {**metadata, "ownerReferences": [{**owner, "uid": job["metadata"]["uid"]}]}
            self._cluster.create("secrets", {"metadata": owned, "data": secret_data})

    def pod(self) -> PodStatus | None:
        """Fetch the current status of the Job's pod, or None if it has none yet."""
        pods = self._cluster.get("pods", labelSelector=f"{_INSTANCE}={self.name}")["items"]
        return PodStatus(pods[0]) if pods else None

    def events(self, name: str) -> list[Json]:
        """The cluster's events for the Job or pod with this name."""
        return list(
            self._cluster.get("events", fieldSelector=f"involvedObject.name={name}")["items"]
        )

    def remove(self) -> None:
        """Delete the Job and wait for its pod to go, since the next pod may need the same GPU."""
        self._removed.set()
        if not self._may_exist:
            return
        deadline = time.monotonic() + _REMOVAL_SECONDS
        try:
            self._cluster.delete(self._path)
            while time.monotonic() < deadline:
                self._cluster.get(self._path)
                time.sleep(0.2)
            self._progress.warn(f"the cluster is still removing the Job {self.name}")
        except ClusterError as error:
            # Only a warning: the deadline will remove it, and the test's result must not be lost.
            if error.status != 404:
                said = error.problems[0].message
                self._progress.warn(f"the Job {self.name} is left to its deadline: {said}")

    def _renew_lease(self) -> None:
        """Keep moving the Job's deadline ahead until the Job is removed."""
        # The wall clock, which runs on while this machine sleeps, as the cluster's does.
        created = time.time()
        while not self._removed.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            seconds = int(max(0, time.time() - created)) + LEASE_SECONDS
            with suppress(ClusterError):
                self._cluster.patch(self._path, {"spec": {"activeDeadlineSeconds": seconds}})

"""Wait for a Job's pod to start, and give the cluster's own reason if it does not."""

import threading
import time
from collections.abc import Iterator

from topstitch.container import CannotRunError
from topstitch.progress import Progress
from topstitch.runners.kubernetes.admission import NamespaceRules
from topstitch.runners.kubernetes.job import Job
from topstitch.runners.kubernetes.pod_status import Obstacle, PodStatus, obstacle_in

_QUIET_SECONDS = 5


def pauses() -> Iterator[float]:
    """Yield the seconds to sleep between polls of a pod: few at first, for quick tests."""
    pause = 0.1
    while True:
        yield pause
        pause = min(pause * 1.2, 1)


class Starter:
    """Starts the pods of one run, which may have to take turns at a GPU or under a quota."""

    def __init__(self, timeout: float, progress: Progress):
        self._timeout = timeout
        self._progress = progress
        # For each Job whose pod has a node, the thread that will remove it.
        self._placed: dict[str, int] = {}
        self._learning = threading.Lock()
        self._told: set[str] = set()
        self.rules = NamespaceRules()

    def warn_once(self, text: str) -> None:
        with self._learning:
            if text not in self._told:
                self._told.add(text)
                self._progress.warn(text)

    def forget(self, job: Job) -> None:
        """Note that a Job no longer occupies a node."""
        self._placed.pop(job.name, None)

    def wait(self, job: Job, starts: int, rules: NamespaceRules) -> PodStatus | None:
        """Wait until the Job's container has been started that many times.

        Return None if the pod was refused and the namespace's rules now differ from the `rules`
        that it was made with, so that the caller can try a new Job.
        """
        began = unhindered = time.monotonic()
        has_queued = has_warned = False
        pod, pause = None, pauses()
        while True:
            pod, now = self._living_pod(job, had_pod=pod is not None), time.monotonic()
            if pod and pod.starts >= starts:
                return pod
            obstacle = pod.obstacle() if pod else obstacle_in(job.events(job.name))
            waited = now - unhindered
            if obstacle and obstacle.is_refusal and self._learn(obstacle, waited) != rules:
                return None
            if obstacle is None:
                unhindered = now
            elif obstacle.is_shortage and self._another_holds_a_node():
                began, has_queued = now, True
            elif has_queued and obstacle.is_shortage:
                # A controller that was refused tries again only after a while.
                unhindered = now
            elif waited >= obstacle.patience:
                raise CannotRunError(f"the pod did not start: {obstacle.reason}", obstacle.remedy)
            elif waited > _QUIET_SECONDS and not has_warned:
                has_warned = True
                self._progress.step(f"Waiting for the cluster: {obstacle.reason}")
            if now - began > self._timeout:
                raise self._timed_out(obstacle or obstacle_in(job.events((pod or job).name)))
            time.sleep(next(pause))

    def _living_pod(self, job: Job, *, had_pod: bool) -> PodStatus | None:
        """The Job's pod, or None if it has none yet. Raises if the pod failed or was removed."""
        pod = job.pod()
        if pod is None:
            if had_pod:
                raise CannotRunError("the cluster removed the pod before it started")
            return None
        pod.raise_if_taken_away()
        pod.raise_if_start_failed()
        if pod.node:
            self._placed[job.name] = threading.get_ident()
        return pod

    def _learn(self, refusal: Obstacle, waited: float) -> NamespaceRules:
        """Update the namespace's rules from a refusal that lasted `waited` s, and return them."""
        is_last_try = waited >= refusal.patience and not self._another_holds_a_node()
        with self._learning:
            self.rules = self.rules.after(refusal.reason, is_last_try=is_last_try)
            return self.rules

    def _another_holds_a_node(self) -> bool:
        """Whether another thread's pod occupies a node, and so may soon free resources.

        This thread's own pods do not count, since they cannot end while it waits here.
        """
        return bool(set(self._placed.copy().values()) - {threading.get_ident()})

    def _timed_out(self, obstacle: Obstacle | None) -> CannotRunError:
        """Make the error for a pod that did not start in time, with the cluster's reason."""
        said = f": {obstacle.reason}" if obstacle else ""
        remedy = obstacle and obstacle.remedy
        return CannotRunError(
            f"the pod did not start within {self._timeout:g} s{said}",
            remedy or "Allow it more with --start-timeout.",
        )

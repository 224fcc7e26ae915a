"""Switch replicas to the pinned image one at a time, journaling each step before taking it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from topstitch.deploy.programs import last_lines
from topstitch.deploy.rollout.journal import JournalEntry, Phase, RolloutJournal
from topstitch.deploy.rollout.replicas import Replica, Replicas
from topstitch.deploy.rollout.traffic import Traffic
from topstitch.errors import CheckError, InputError, Problem, TopstitchError
from topstitch.progress import Progress
from topstitch.recipe.check_model import Check
from topstitch.serving.checks.probe import requests_in_flight, run_checks
from topstitch.serving.checks.results import CheckResult

State = Literal[
    "current", "pending", "switched", "rolled back", "drained", "interrupted", "unhealthy"
]
_UNFINISHED = ("drained", "interrupted")


@dataclass(frozen=True)
class ReplicaResult:
    """One replica's state in a rollout, with its previous and its target image."""

    service: str
    previous: str
    target: str
    state: State
    checks: tuple[CheckResult, ...] = ()
    downtime: float | None = None  # Seconds for which switching it left the model unserved.


@dataclass(frozen=True)
class Rollout:
    """The result of a rollout: each replica's state, and the error that stopped it, if any."""

    replicas: tuple[ReplicaResult, ...]
    error: TopstitchError | None = None

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else 0


@dataclass(frozen=True)
class AcceptanceCriteria:
    """What a new container must do before the next replica is touched."""

    ready_timeout: float
    checks: Sequence[Check]
    settle: float


class RolloutRunner:
    """Runs a rollout: drains, recreates, checks and undrains each replica in turn.

    `targets` maps each service to the image that it should run.
    """

    def __init__(
        self,
        targets: Mapping[str, str],
        replicas: Replicas,
        traffic: Traffic,
        acceptance: AcceptanceCriteria,
        journal: RolloutJournal,
        progress: Progress,
    ):
        self._targets, self._replicas, self._traffic = targets, replicas, traffic
        self._acceptance, self._journal, self._progress = acceptance, journal, progress
        self._results: dict[str, ReplicaResult] = {}
        self._last_undrain: float | None = None
        # Unix times, since an outage can outlast this process.
        self._down_since: float | None = None
        self._ready_at: float | None = None

    def survey(self) -> Rollout:
        """Report each replica's state, in the order in which they would be switched.

        Changes no container, and raises if the rollout could not start.
        """
        entry = self._journal.read()
        if entry and entry.service not in self._targets:
            raise InputError(
                f"an interrupted rollout left {entry.service} drained",
                f"Include it in the services, or undrain it and delete {self._journal.file}.",
            )
        if entry and entry.needs_undrain and not self._traffic.undrain_command:
            raise InputError(
                f"an interrupted rollout left {entry.service} drained",
                f"Pass --drain and --undrain again, or undrain it and delete {self._journal.file}.",
            )
        replicas = [self._replicas.get(service) for service in self._targets]
        urls = [replica.endpoint.url for replica in replicas if replica.endpoint]
        if len(set(urls)) < len(urls):
            raise InputError("two replicas have one URL", "Name each server, not the balancer.")
        results = {replica: self._first_look(replica, entry) for replica in replicas}
        # Unfinished and unhealthy replicas go first, so they can carry the others' traffic.
        replicas.sort(key=lambda it: (results[it].state not in _UNFINISHED, self._is_healthy(it)))
        self._results = {replica.service: results[replica] for replica in replicas}
        return Rollout(tuple(self._results.values()))

    def run(self) -> Rollout:
        """Switch every replica that needs it, stopping at the first failure.

        An error is returned in the result, unless the initial survey raised it.
        """
        error = None
        try:
            for result in self.survey().replicas:
                self._take_turn(result)
            if sick := [each for each in self._results.values() if each.state == "unhealthy"]:
                raise CheckError(
                    f"{sick[0].service} has the pinned image but is not healthy", "See its log."
                )
        except TopstitchError as raised:
            if not self._results:
                raise
            error = raised
        finally:
            if self._results and (entry := self._journal.read()):
                self._set(entry.service, _state_of(entry))
                self._count_downtime(entry.service)
                how = "stays drained" if entry.needs_undrain else "has not finished its turn"
                self._progress.warn(f"{entry.service} {how}; run the rollout to resume")
        return Rollout(tuple(self._results.values()), error)

    def _first_look(self, replica: Replica, entry: JournalEntry | None) -> ReplicaResult:
        """A replica's state before the rollout. Raises if nothing could show that it is idle."""
        target = self._targets[replica.service]
        if entry and entry.service == replica.service:
            return ReplicaResult(replica.service, entry.previous, target, _state_of(entry))
        is_healthy = self._is_healthy(replica)
        if self._runs_target(replica):
            state: State = "current" if is_healthy else "unhealthy"
            return ReplicaResult(replica.service, replica.image, target, state)
        if is_healthy and self._traffic.delay is None and not _has_gauges(replica):
            raise InputError(
                f"{replica.service} does not report its requests on /metrics",
                "Turn its metrics on, or wait a fixed time with --drain-delay SECONDS.",
            )
        return ReplicaResult(replica.service, replica.image, target, "pending")

    def _take_turn(self, result: ReplicaResult) -> None:
        """Switch one replica if it needs it, first resuming any step that the journal records."""
        service = result.service
        if entry := self._journal.read():
            self._progress.step(f"{service}: resuming, it was {entry.phase}")
            replica = self._replicas.get(service)
            self._down_since = entry.down_since
            self._ready_at = entry.ready_at if self._is_healthy(replica) else None
            if entry.phase == "rolling back" and entry.target == result.target:
                cause = Problem(f"{service} failed on the new image")
                raise self._roll_back(service, cause, recreate=self._ready_at is None)
            if entry.phase == "undraining":
                self._undrain(replica, "switched" if self._runs_target(replica) else "pending")
            elif self._runs_target(replica):
                self._accept(service, recreate=False)
        if self._results[service].state in ("pending", *_UNFINISHED):
            self._drain(service)
            self._accept(service, recreate=True)

    def _drain(self, service: str) -> None:
        """Take a replica out of the load balancer and wait until it is idle.

        If that fails, a replica that still runs its previous image is put back.
        """
        if self._last_undrain is not None:
            time.sleep(max(0, self._last_undrain + self._acceptance.settle - time.monotonic()))
        replica = self._replicas.get(service)
        try:
            if self._is_last_server(replica) and self._traffic.drain_command:
                self._begin_downtime(service)
            if self._traffic.drain_command:
                self._record("draining", service)
            self._progress.step(f"{service}: draining")
            self._traffic.drain(replica)
            if replica.endpoint and (self._is_healthy(replica) or _has_gauges(replica)):
                self._traffic.wait_until_idle(replica.endpoint)
            # The wait may have been long enough for the others to fail.
            if self._is_last_server(replica):
                self._begin_downtime(service)
        except TopstitchError as error:
            if self._journal.read() and replica.image == self._results[service].previous:
                try:
                    self._undrain(replica, "pending")
                except TopstitchError as second:
                    raise error.of([*error.problems, *second.problems]) from error
            raise

    def _is_last_server(self, replica: Replica) -> bool:
        """Whether a running replica has no healthy peer that serves its model.

        In that case, raises CheckError unless downtime is allowed.
        """
        if replica.endpoint is None:
            return False
        model = self._replicas.model_of(replica)
        for service in self._targets:
            if service != replica.service:
                other = self._replicas.model_of(self._replicas.get(service))
                if other is not None and model in (None, other):
                    return False
        if self._traffic.allow_downtime:
            return True
        raise CheckError(
            f"no other healthy replica serves {model or 'the model'}, so {replica.service} stays",
            "Bring another replica up first, or pass --allow-downtime.",
        )

    def _begin_downtime(self, service: str) -> None:
        """Note and announce the start of downtime, unless it has begun already."""
        if self._down_since is None:
            self._progress.step(f"{service}: no other replica serves its model; downtime begins")
            self._down_since = time.time()

    def _count_downtime(self, service: str) -> None:
        """End the current outage, if there is one, and add its length to the service's result."""
        if self._down_since is not None:
            # With no load balancer, clients reach the server as soon as it is ready.
            until = (None if self._traffic.undrain_command else self._ready_at) or time.time()
            result = self._results[service]
            seconds = (result.downtime or 0) + max(0, until - self._down_since)
            self._results[service] = replace(result, downtime=seconds)
        self._down_since = self._ready_at = None

    def _accept(self, service: str, *, recreate: bool) -> None:
        """Check a replica on the target image, recreating it first if asked to.

        A replica that passes is undrained. One that fails is rolled back, and CheckError is raised.
        """
        self._ready_at = None if recreate else self._ready_at
        self._record("switching", service)
        replica = None
        try:
            if recreate:
                self._progress.step(f"{service}: recreating on {self._targets[service]}")
            replica = (self._replicas.recreate if recreate else self._replicas.get)(service)
            if replica.image_id != self._replicas.image_id(self._targets[service]):
                raise CheckError(f"Compose started {replica.image} instead")
            self._progress.step(f"{service}: waiting until it is ready")
            endpoint = self._replicas.wait_until_ready(replica, self._acceptance.ready_timeout)
            self._ready_at = self._ready_at or time.time()
            self._record("switching", service)
            checks = run_checks(endpoint, self._acceptance.checks, self._progress)
            self._results[service] = replace(self._results[service], checks=tuple(checks))
            if failed := [check.details for check in checks if not check.passed]:
                raise CheckError("\n".join(failed))
        except TopstitchError as error:
            # Read the log now, since the rollback removes the container.
            log = last_lines(self._replicas.log(replica), 20) if replica else ""
            message = f"{service} failed on the new image: {error.problems[0].message}"
            cause = Problem(message + (f"\n  Its log ended:{log}" if log else ""))
            raise self._roll_back(service, cause, recreate=True) from error
        self._undrain(replica, "switched")

    def _roll_back(self, service: str, cause: Problem, *, recreate: bool) -> CheckError:
        """Return a replica to its previous image and undrain it. Return the error to raise."""
        try:
            replica = self._restore(service) if recreate else self._replicas.get(service)
        except TopstitchError as error:
            message = f"{service} could not go back either: {error.problems[0].message}"
            remedy = "Only the image goes back; undo other changes to the service and run again."
            return CheckError.of([cause, Problem(message, remedy)])
        remedy = "The files still name the new image; `topstitch pin --previous` moves them back."
        try:
            self._undrain(replica, "rolled back")
        except TopstitchError as error:
            went_back = Problem(f"{service} went back to its previous image", remedy)
            return CheckError.of([cause, went_back, *error.problems])
        return CheckError.of([replace(cause, remedy=remedy)])

    def _restore(self, service: str) -> Replica:
        """Recreate a service on its previous image, and wait until it is ready."""
        previous, self._ready_at = self._results[service].previous, None
        self._record("rolling back", service)
        self._progress.step(f"{service}: going back to {previous}")
        replica = self._replicas.recreate(service, previous)
        self._replicas.wait_until_ready(replica, self._acceptance.ready_timeout)
        self._ready_at = time.time()
        return replica

    def _undrain(self, replica: Replica, state: State) -> None:
        """Put a replica back into the load balancer, clear the journal and set its state."""
        # A run that resumes must know that the new image has failed, or it would try it again.
        self._record("rolling back" if state == "rolled back" else "undraining", replica.service)
        self._progress.step(f"{replica.service}: undraining")
        self._traffic.undrain(replica)
        self._journal.clear()
        self._count_downtime(replica.service)
        self._last_undrain = time.monotonic()
        self._set(replica.service, state)

    def _is_healthy(self, replica: Replica) -> bool:
        """Whether a replica answers with the name of its model."""
        return self._replicas.model_of(replica) is not None

    def _runs_target(self, replica: Replica) -> bool:
        """Whether a replica is up, on the image that it is to be switched to."""
        target_id = self._replicas.image_id(self._targets[replica.service])
        return replica.endpoint is not None and replica.image_id == target_id

    def _record(self, phase: Phase, service: str) -> None:
        """Write the phase that a service is entering to the journal."""
        result = self._results[service]
        entry = JournalEntry(
            project=self._journal.project,
            service=service,
            previous=result.previous,
            target=result.target,
            phase=phase,
            down_since=self._down_since,
            ready_at=self._ready_at,
            needs_undrain=bool(self._traffic.undrain_command),
        )
        self._journal.write(entry)

    def _set(self, service: str, state: State) -> None:
        """Set the state of one service in the rollout's result."""
        self._results[service] = replace(self._results[service], state=state)


def _state_of(entry: JournalEntry) -> State:
    """Name the state in which an earlier run left a replica: drained or interrupted."""
    return "drained" if entry.needs_undrain else "interrupted"


def _has_gauges(replica: Replica) -> bool:
    """Whether a replica reports its requests in flight on /metrics."""
    return replica.endpoint is not None and requests_in_flight(replica.endpoint) is not None

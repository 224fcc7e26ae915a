"""Offer load: each stream sends its next request as soon as the last one has ended.

Worker processes send the requests. This process plans the runs and reads the engines' metrics.
"""

import asyncio
import json
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress

from topstitch.errors import OutsideError
from topstitch.progress import Progress
from topstitch.serving.client.chat import Client, connected
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.client.metrics import engine_state
from topstitch.serving.client.optional_fields import may_be_refusal
from topstitch.serving.load import keep_alive
from topstitch.serving.load.figures import BUSY_GENERATOR, percentile
from topstitch.serving.load.noise import MOST_REPEATS
from topstitch.serving.load.pool import WorkerPool, divide
from topstitch.serving.load.samples import Reading, Run
from topstitch.serving.load.worker import PREFIX, EndpointShare, WorkerShare
from topstitch.serving.load.workload import Workload

_SPARE_FILES = 256
_FIRST_PAUSE = 0.02
# Past this share of a core, chunks begin to queue in a worker.
_EASY_SHARE = 0.6
_FEWEST_STREAMS_FOR_A_WORKER = 32
_MOST_STREAMS_FOR_A_WORKER = 8192
_MOST_CHOSEN_WORKERS = 16


def offer_load(
    endpoints: Sequence[Endpoint],
    workload: Workload,
    record: Callable[[Run], None],
    progress: Progress,
    *,
    until: Callable[[], bool] = lambda: False,
    watched_repeats: int = MOST_REPEATS,
) -> set[str]:
    """Run the workload, passing each run to `record` as it ends. Return the refused fields.

    No further repeat starts once `until` returns true. The engines' metrics are read only during
    the first `watched_repeats`.
    """

    async def run() -> set[str]:
        """Connect to each endpoint, run the whole workload, and return the refused fields."""
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(connected(each)) for each in endpoints]
            for client in clients:
                await client.choose_model()
            generator = _Generator(clients, workload, progress, watched_repeats)
            stack.push_async_callback(generator.pool.close)
            await generator.run_all(record, until)
        return {field for client in clients for field in client.refused_fields}

    return asyncio.run(run())


def allow_connections(count: int) -> None:
    """Raise the limit on open files; the usual 1,024 would look like server failures."""
    if sys.platform == "win32":
        return
    import resource

    wanted = count + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (ValueError, OSError):
            raise OutsideError(
                f"{count:,} connections need {wanted:,} open files, and the limit is {hard:,}",
                "Raise it (`ulimit -Hn`), or lower the concurrency.",
            ) from None


class _Generator:
    """Runs a workload on a pool of worker processes, and grows the pool as needed."""

    def __init__(
        self,
        clients: Sequence[Client],
        workload: Workload,
        progress: Progress,
        watched_repeats: int,
    ):
        self._clients, self._workload, self._progress = clients, workload, progress
        self._watched_repeats = watched_repeats
        streams = len(clients) * max(workload.concurrency)
        self._workers = workload.workers or math.ceil(streams / _MOST_STREAMS_FOR_A_WORKER)
        # Before any worker starts, since they inherit the limit.
        allow_connections(math.ceil(streams / self._workers) + len(clients))
        self.pool = WorkerPool()
        self._kept_alive: set[int] = set()  # The concurrencies that keep their connections.

    async def run_all(self, record: Callable[[Run], None], until: Callable[[], bool]) -> None:
        """Run each concurrency once in each repeat, warming it up the first time."""
        loads, repeats = list(self._workload.concurrency), self._workload.repeats
        # Repeats are the outer loop, so that a slow minute shows as spread and not as a trend.
        for repeat in range(1, repeats + 1):
            if until():
                return
            for concurrency in loads:
                self._progress.step(f"Load: {concurrency} at a time, repeat {repeat}/{repeats}")
                if repeat == 1:
                    await self._warm_up(concurrency)
                record(run := await self._measure(concurrency, repeat))
                if any(sample.timed_out for sample in run.samples):
                    self._progress.warn(
                        f"a request timed out, so {concurrency} or more is not tried again"
                    )
                    loads = [load for load in loads if load < concurrency]
                    break

    async def _warm_up(self, streams: int) -> None:
        """Send a wave that is not measured, since servers compile for each new size of batch."""
        run = await self._run(streams, streams, repeat=0)
        if await self._learns_refused_fields(run):
            run = await self._run(streams, streams, repeat=0)
        errors = {sample.endpoint: sample.error for sample in reversed(run.samples) if sample.error}
        for index, error in sorted(errors.items()):
            url = self._clients[index].endpoint.url
            self._progress.warn(f"a warm-up request to {url} failed: {error}")
        self._add_workers_if_needed(run)
        if trial_seconds := keep_alive.trial_seconds(run):
            trial = await self._run(streams, streams, repeat=0, trial_seconds=trial_seconds)
            if all(sample.is_good for sample in trial.samples):
                self._kept_alive.add(streams)

    async def _learns_refused_fields(self, run: Run) -> bool:
        """Find which optional fields made servers refuse requests. Return whether there are any."""
        known = [client.refused_fields for client in self._clients]
        for index in {sample.endpoint for sample in run.samples if may_be_refusal(sample.error)}:
            (request,) = self._workload.requests_to_send(1)
            await self._clients[index].chat(request, stream=self._workload.stream)
        return known != [client.refused_fields for client in self._clients]

    async def _measure(self, streams: int, repeat: int) -> Run:
        """Make one run. Make it again if kept connections spoilt it, or too few workers did."""
        while True:
            run = await self._run(streams, self._workload.requests_at(streams), repeat)
            if keep_alive.failed_by_rare_closes(run):
                self._kept_alive.remove(streams)
                self._progress.warn(
                    f"a kept connection closed unanswered, so {streams} at a time is run again"
                    " with a new connection for each request"
                )
            elif self._add_workers_if_needed(run) and run.generator_busy > BUSY_GENERATOR:
                self._progress.step(
                    f"Load: {streams} at a time again, with {self._workers} workers"
                )
            else:
                return run

    def _add_workers_if_needed(self, run: Run) -> bool:
        """Double the workers after a run that kept them busy, if the machine has the cores."""
        # Requests that fail at once keep a worker busy too, and a rerun must not hide a failure.
        if self._workload.workers or not all(sample.is_good for sample in run.samples):
            return False
        streams = len(self._clients) * run.concurrency
        most = min(_cores(), _MOST_CHOSEN_WORKERS, streams // _FEWEST_STREAMS_FOR_A_WORKER)
        seconds = max(sample.finished for sample in run.samples)
        if most <= self._workers or run.generator_seconds < _EASY_SHARE * self._workers * seconds:
            return False
        self._workers = min(2 * self._workers, most)
        return True

    async def _run(
        self, streams: int, requests: int, repeat: int, trial_seconds: float | None = None
    ) -> Run:
        """Send `requests` to each endpoint over `streams` streams. Repeat 0 is the warm-up.

        With `trial_seconds`, the streams instead send on kept connections for that long.
        """
        workload, clients = self._workload, list(enumerate(self._clients))
        workers = min(self._workers, len(clients) * streams)
        await self.pool.grow_to(workers)
        parts = tuple(
            EndpointShare(index, client.endpoint, self._body_for(client), streams, requests)
            for index, client in clients
        )
        is_kept = trial_seconds is not None or streams in self._kept_alive
        origin = time.perf_counter()
        whole = WorkerShare(
            parts, workload.stream, workload.output_tokens, origin, is_kept, trial_seconds
        )
        shares = divide(whole, workers)
        readings: list[Reading] = []
        watched = clients if 0 < repeat <= self._watched_repeats else []
        watchers = [asyncio.create_task(_watch_engine(*each, origin, readings)) for each in watched]
        try:
            results = await self.pool.run(shares)
        finally:
            for watcher in watchers:
                watcher.cancel()
        samples = [sample for result in results for sample in result.samples]
        samples.sort(key=lambda sample: (sample.endpoint, sample.started))
        # A replica that has finished stands idle while the others go on.
        ends = {index: 0.0 for index, _ in clients}
        for sample in samples:
            ends[sample.endpoint] = max(ends[sample.endpoint], sample.finished)
        return Run(
            streams,
            repeat,
            tuple(samples),
            tuple(reading for reading in readings if reading.at <= ends[reading.endpoint]),
            max((each.cpu_seconds + each.stalled_seconds) / each.seconds for each in results),
            max(percentile(each.delays, 90) or 0 for each in results),
            sum(each.cpu_seconds for each in results),
            len(results),
        )

    def _body_for(self, client: Client) -> bytes:
        """Encode the workload's request for one server, without the fields that it refuses."""
        request = self._workload.request(PREFIX)
        return json.dumps(client.body_for(request, stream=self._workload.stream)).encode()


def _cores() -> int:
    """Return the number of cores that this process may use."""
    with suppress(AttributeError):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


async def _watch_engine(index: int, client: Client, origin: float, readings: list[Reading]) -> None:
    """Append readings of an engine's /metrics to `readings` until cancelled."""
    # Often at first, for short runs; then rarely, since each look costs the server some time.
    pause = _FIRST_PAUSE
    while True:
        await asyncio.sleep(pause)
        state = await engine_state(client)
        if state.running is not None:
            at = time.perf_counter() - origin
            figures = state.running, state.waiting or 0, state.kv_cache_usage
            readings.append(Reading(index, at, *figures))
        pause = min(pause * 1.3, 1)

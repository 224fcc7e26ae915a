"""Offer load: each stream sends its next request as soon as the last one has ended."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

from topstitch.errors import OutsideError
from topstitch.progress import Progress
from topstitch.serving.client.answer import Answer
from topstitch.serving.client.chat import Client, connected
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.client.metrics import engine_state
from topstitch.serving.load.figures import percentile
from topstitch.serving.load.samples import Reading, Run, Sample
from topstitch.serving.load.workload import Workload

_SPARE_FILES = 256
_TICK = 0.02
# Speculative decoding can end a few tokens late.
_OVERSHOOT = 8


def offer_load(
    endpoints: Sequence[Endpoint],
    workload: Workload,
    record: Callable[[Run], None],
    progress: Progress,
) -> set[str]:
    """Run the workload, passing each run to `record` as it ends. Return the refused fields."""
    allow_connections(len(endpoints) * max(workload.concurrency))
    return asyncio.run(_all_runs(endpoints, workload, record, progress))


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


async def _all_runs(
    endpoints: Sequence[Endpoint],
    workload: Workload,
    record: Callable[[Run], None],
    progress: Progress,
) -> set[str]:
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connected(each)) for each in endpoints]
        for client in clients:
            await client.choose_model()
        loads = list(workload.concurrency)
        # Repeats are the outer loop, so that a slow minute shows as spread and not as a trend.
        for repeat in range(1, workload.repeats + 1):
            for concurrency in loads:
                progress.step(f"Load: {concurrency} at a time, repeat {repeat}/{workload.repeats}")
                if repeat == 1:
                    await asyncio.gather(
                        *(_warm_up(client, workload, concurrency, progress) for client in clients)
                    )
                record(run := await _run(clients, workload, concurrency, repeat))
                if any(sample.timed_out for sample in run.samples):
                    progress.warn(
                        f"a request timed out, so {concurrency} or more is not tried again"
                    )
                    loads = [load for load in loads if load < concurrency]
                    break
    return {field for client in clients for field in client.refused_fields}


async def _warm_up(client: Client, workload: Workload, streams: int, progress: Progress) -> None:
    """Warm the server up, since compiling for a new batch size would lower the figures."""
    answers = await client.chat_all(workload.requests_to_send(streams), streams, stream=True)
    if error := next((answer.error for answer in answers if answer.error), None):
        progress.warn(f"a warm-up request to {client.endpoint.url} failed: {error}")


async def _run(clients: list[Client], workload: Workload, concurrency: int, repeat: int) -> Run:
    batches = [workload.requests_to_send(workload.requests_at(concurrency)) for _ in clients]
    readings: list[Reading] = []
    delays: list[float] = []
    origin, cpu_before = time.perf_counter(), time.thread_time()

    async def load(index: int, client: Client) -> list[Sample]:
        watcher = asyncio.create_task(_watch_engine(index, client, origin, readings))
        answers = await client.chat_all(batches[index], concurrency, stream=True)
        watcher.cancel()
        return [_sample(index, answer, origin, workload.output_tokens) for answer in answers]

    own_watcher = asyncio.create_task(_watch_delays(delays))
    loads = await asyncio.gather(*(load(*numbered) for numbered in enumerate(clients)))
    own_watcher.cancel()
    busy = (time.thread_time() - cpu_before) / (time.perf_counter() - origin)
    samples = tuple(sample for each in loads for sample in each)
    return Run(concurrency, repeat, samples, tuple(readings), busy, percentile(delays, 90) or 0)


async def _watch_engine(index: int, client: Client, origin: float, readings: list[Reading]) -> None:
    # Often at first, for short runs; then rarely, since each look costs the server some time.
    pause = _TICK
    while True:
        await asyncio.sleep(pause)
        state = await engine_state(client)
        if state.running is not None:
            at = time.perf_counter() - origin
            figures = state.running, state.waiting or 0, state.kv_cache_usage
            readings.append(Reading(index, at, *figures))
        pause = min(pause * 1.3, 1)


async def _watch_delays(delays: list[float]) -> None:
    while True:
        due = time.perf_counter() + _TICK
        await asyncio.sleep(_TICK)
        delays.append(max(0, time.perf_counter() - due))


def _sample(endpoint: int, answer: Answer, origin: float, wanted_tokens: int) -> Sample:
    error = answer.error
    if error is None and answer.output_tokens is None:
        error = "the server gave no token usage"
    if error is None and (answer.output_tokens or 0) > 1.1 * wanted_tokens + _OVERSHOOT:
        error = "the answer is far longer than `max_tokens`"
    return Sample(
        endpoint,
        answer.started - origin,
        None if answer.first_token is None else answer.first_token - origin,
        answer.finished - origin,
        answer.prompt_tokens,
        answer.output_tokens,
        error,
        short=error is None and (answer.output_tokens or 0) < wanted_tokens,
        timed_out=answer.timed_out,
    )

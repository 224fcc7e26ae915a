"""A process that sends its share of the load. It reads shares and writes results as pickles.

Times are `time.perf_counter` readings, a clock that all processes on a machine share.
"""

import asyncio
import gc
import os
import pickle
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.serving.client.answer import Answer
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.load.connection import Sender
from topstitch.serving.load.samples import Sample

# Stands in a request's body for the digits that make each prompt's start unique.
PREFIX = "0" * 16
_TICK = 0.02
# Speculative decoding can end a few tokens late.
_OVERSHOOT = 8


@dataclass(frozen=True)
class EndpointShare:
    """What one worker sends to one endpoint."""

    index: int
    endpoint: Endpoint
    body: bytes
    streams: int
    requests: int


@dataclass(frozen=True)
class WorkerShare:
    """One worker's part of a run."""

    parts: tuple[EndpointShare, ...]
    stream: bool
    output_tokens: int
    origin: float  # The start of the run, from which every worker counts.
    keep_alive: bool = False
    trial_seconds: float | None = None  # A trial of keep-alive counts time, not requests.


@dataclass(frozen=True)
class ShareResult:
    """A worker's samples from one run, and how busy the worker itself was."""

    samples: list[Sample]
    seconds: float
    cpu_seconds: float
    stalled_seconds: float  # Ready to run, and waiting for a core.
    delays: list[float]  # How late its timers were.


class _EndpointLoad:
    """The requests for one endpoint, which its streams take in turn."""

    def __init__(self, part: EndpointShare, share: WorkerShare):
        self.part, self._share = part, share
        self.samples: list[Sample] = []
        self._sender = Sender(part.endpoint, share.stream, keep_alive=share.keep_alive)
        self._sender.resolve()
        self._waiting: Iterator[int] = iter(range(part.requests))
        self._before, _, self._after = part.body.rpartition(PREFIX.encode())
        self._is_hung = False

    async def run_stream(self) -> None:
        """Send one stream's requests, one after another."""
        if self._share.trial_seconds is None:
            for _request in self._waiting:
                self.samples.append(await self._send())
        else:
            await self._send_until(self._share.trial_seconds)
        self._sender.close_idle()

    async def _send_until(self, seconds: float) -> None:
        """Send until that time in the run, or a failure. A first answer after it is a failure."""
        sample = await self._send()
        if sample.finished >= seconds:
            sample = replace(sample, error="no answer while the other streams kept connections")
        self.samples.append(sample)
        while sample.is_good and sample.finished < seconds:
            self.samples.append(sample := await self._send())

    async def _send(self) -> Sample:
        """Send one request. After a timeout the rest are skipped, to cost only one wait."""
        if self._is_hung:
            now = time.perf_counter()
            answer = Answer(now, finished=now, error="not sent after a timeout")
        else:
            body = b"%b%016d%b" % (self._before, secrets.randbelow(10**16), self._after)
            answer = await self._sender.send(body)
            self._is_hung |= answer.timed_out
        return _sample(self.part.index, answer, self._share)


async def _run(share: WorkerShare) -> ShareResult:
    """Send one worker's share of a run, and return the samples and the worker's own load."""
    loads = [_EndpointLoad(part, share) for part in share.parts]
    delays: list[float] = []
    watcher = asyncio.create_task(_watch_delays(delays))
    started, cpu, stalled = time.perf_counter(), time.process_time(), _stalled_seconds()
    async with asyncio.TaskGroup() as streams:
        for position in range(max(part.streams for part in share.parts)):
            for load in loads:
                if position < load.part.streams:
                    streams.create_task(load.run_stream())
            # Yield between starts, or time spent queued in this process would count as latency.
            await asyncio.sleep(0)
    watcher.cancel()
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    samples = [sample for load in loads for sample in load.samples]
    return ShareResult(samples, seconds, cpu, _stalled_seconds() - stalled, delays)


async def _watch_delays(delays: list[float]) -> None:
    """Record how late the event loop's timers are, and exit if the parent process has gone."""
    parent = os.getppid()
    # The load must not outlive a command that was killed.
    while os.getppid() == parent:
        due = time.perf_counter() + _TICK
        await asyncio.sleep(_TICK)
        delays.append(max(0, time.perf_counter() - due))
    os._exit(1)


def _stalled_seconds() -> float:
    """How long this process has waited for a core. Only Linux tells."""
    with suppress(OSError):
        return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return 0


def _sample(endpoint: int, answer: Answer, share: WorkerShare) -> Sample:
    """Turn an answer into a sample with relative times, failing it if its length is wrong."""
    error, wanted, origin = answer.error, share.output_tokens, share.origin
    if error is None and answer.output_tokens is None:
        error = "the server gave no token usage"
    if error is None and (answer.output_tokens or 0) > 1.1 * wanted + _OVERSHOOT:
        error = "the answer is far longer than `max_tokens`"
    return Sample(
        endpoint,
        answer.started - origin,
        None if answer.first_token is None else answer.first_token - origin,
        answer.finished - origin,
        answer.prompt_tokens,
        answer.output_tokens,
        error,
        short=error is None and (answer.output_tokens or 0) < wanted,
        timed_out=answer.timed_out,
    )


def main() -> None:
    """Run a worker process: read pickled shares on stdin, and write their results on stdout."""
    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    # A collection pauses every stream, and the load leaves few cycles to collect.
    gc.set_threshold(100_000)
    result = None  # The first message says that the worker is ready.
    # Not `sys.stdout`: under PYTHONUNBUFFERED, a signal cuts a long write to it short.
    with suppress(EOFError, BrokenPipeError), open(sys.stdout.fileno(), "wb") as results:
        while True:
            message = pickle.dumps(result)
            results.write(b"%d\n%b" % (len(message), message))
            results.flush()
            result = run(_run(pickle.load(sys.stdin.buffer)))

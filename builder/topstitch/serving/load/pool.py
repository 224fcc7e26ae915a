"""The worker processes that send the load, and how a run is divided among them."""

import asyncio
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from topstitch.errors import OutsideError
from topstitch.serving.load.worker import EndpointShare, ShareResult, WorkerShare

# Not `multiprocessing`, which would run the script of a Python caller again in each process.
_COMMAND = (sys.executable, "-P", "-c", "from topstitch.serving.load.worker import main; main()")


class WorkerPool:
    """The processes that send the load."""

    def __init__(self) -> None:
        self._processes: list[asyncio.subprocess.Process] = []

    async def grow_to(self, count: int) -> None:
        """Start the workers that are lacking, and wait until each is ready."""
        known, pipe = len(self._processes), asyncio.subprocess.PIPE
        # A caller may have put this package on its path by hand.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        for _ in range(known, count):
            self._processes.append(
                # In its own session, so that Ctrl-C reaches only this process, which ends the rest.
                await asyncio.create_subprocess_exec(
                    *_COMMAND, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
                )
            )
        for process in self._processes[known:]:
            await _receive(process)

    async def run(self, shares: Sequence[WorkerShare]) -> list[ShareResult]:
        """Send each share to a worker process, and wait for all their results."""
        workers = self._processes[: len(shares)]
        for process, share in zip(workers, shares, strict=True):
            assert process.stdin
            process.stdin.write(pickle.dumps(share))
        return [await _receive(process) for process in workers]

    async def close(self) -> None:
        """Kill the worker processes, and wait for them."""
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.kill()
        for process in self._processes:
            await process.communicate()


def divide(whole: WorkerShare, workers: int) -> list[WorkerShare]:
    """Split a run's streams among the workers, each stream with an even part of the requests."""
    dealt: list[list[EndpointShare]] = [[] for _ in range(workers)]
    offset = 0
    for part in whole.parts:
        each, extra = divmod(part.requests, part.streams)
        for first in range(min(workers, part.streams)):
            own = range(first, part.streams, workers)
            requests = each * len(own) + len(range(first, extra, workers))
            share = replace(part, streams=len(own), requests=requests)
            dealt[(offset + first) % workers].append(share)
        offset += part.streams
    return [replace(whole, parts=tuple(parts)) for parts in dealt if parts]


async def _receive(process: asyncio.subprocess.Process) -> Any:
    """Read one pickled message from a worker. Raise if the worker has ended."""
    assert process.stdout
    try:
        size = int(await process.stdout.readuntil())
        return pickle.loads(await process.stdout.readexactly(size))
    except asyncio.IncompleteReadError:
        raise OutsideError(
            f"a process of the load generator ended with code {await process.wait()}",
            "If the machine ran out of memory, lower --concurrency or --workers.",
        ) from None

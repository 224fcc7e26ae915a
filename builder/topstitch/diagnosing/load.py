"""Keep a server under load for as long as py-spy samples it."""

import math
import threading
from concurrent.futures import Future
from dataclasses import replace

from topstitch.diagnosing.sampling import StackCounts, record_stacks
from topstitch.progress import SILENT
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.load.generator import offer_load
from topstitch.serving.load.noise import MOST_REPEATS
from topstitch.serving.load.samples import Run
from topstitch.serving.load.workload import Workload
from topstitch.smoke.servers import Server

_ROUND_SECONDS = 1.5
_MOST_REQUESTS_IN_A_ROUND = 20_000


def offer_round(endpoint: Endpoint, workload: Workload) -> Run:
    """Run the workload on one endpoint, and return its first run."""
    runs: list[Run] = []
    offer_load([endpoint], workload, runs.append, SILENT)
    return runs[0]


def lasting(workload: Workload, wave: Run) -> Workload:
    """The workload with enough requests for a round, at the pace of one wave of them.

    The server idles for a moment between rounds, so they must not be short.
    """
    waves = int(_ROUND_SECONDS / max(each.finished for each in wave.samples))
    most = _MOST_REQUESTS_IN_A_ROUND // wave.concurrency
    return replace(workload, requests=wave.concurrency * max(1, min(waves, most)))


def whole_rounds(seconds: float, run: Run) -> float:
    """Round the seconds up to whole rounds like this run.

    A round reads its prompts first and then writes, so a part of one has other shares.
    """
    length = max(each.finished for each in run.samples)
    return math.ceil(seconds / length) * length


def sample_under_load(
    server: Server, endpoint: Endpoint, workload: Workload, seconds: float
) -> tuple[tuple[Run, ...], Future[tuple[StackCounts, StackCounts]]]:
    """Repeat the workload until py-spy has recorded the running threads, and those with the GIL.

    These are two recordings in turn, since a process has only one tracer at a time.
    """
    runs: list[Run] = []
    recorded: Future[tuple[StackCounts, StackCounts]] = Future()

    def sample(first: Run) -> None:
        """Record the server's stacks, then those that hold the GIL, and set them as the result."""
        long, short = whole_rounds(seconds, first), whole_rounds(seconds / 2, first)
        try:
            running = record_stacks(server, long, only_gil=False)
            recorded.set_result((running, record_stacks(server, short, only_gil=True)))
        except Exception as error:
            recorded.set_exception(error)

    def keep(run: Run) -> None:
        """Store a finished round of load. The first one starts the sampling."""
        # Start sampling after the first round, since the server idles while the workers start.
        if not runs:
            # Not an executor's thread, for which Ctrl-C would have to wait.
            threading.Thread(target=sample, args=[run], daemon=True).start()
        runs.append(run)

    repeated = replace(workload, repeats=MOST_REPEATS)
    # Answering /metrics is work in Python, which would show in the samples as the server's own.
    offer_load([endpoint], repeated, keep, SILENT, until=recorded.done, watched_repeats=1)
    return tuple(runs), recorded

"""Keep a server under load for as long as py-spy samples it."""

import threading
from concurrent.futures import Future
from dataclasses import replace

from topstitch.diagnosing.sampling import Stacks, record_stacks
from topstitch.progress import SILENT
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.load.generator import offer_load
from topstitch.serving.load.samples import Run
from topstitch.serving.load.workload import Workload
from topstitch.smoke.servers import Server

_MOST_REQUESTS_IN_A_ROUND = 20_000


def offer_round(endpoint: Endpoint, workload: Workload) -> Run:
    runs: list[Run] = []
    offer_load([endpoint], workload, runs.append, SILENT)
    return runs[0]


def lasting(workload: Workload, wave: Run, seconds: float) -> Workload:
    """The workload with enough requests for that long, at the pace of one wave of them.

    Few long rounds keep the server busier than many short ones.
    """
    waves = int(seconds / max(each.finished for each in wave.samples))
    most = _MOST_REQUESTS_IN_A_ROUND // wave.concurrency
    return replace(workload, requests=wave.concurrency * max(1, min(waves, most)))


def start_sampling(server: Server, seconds: float) -> Future[tuple[Stacks, Stacks]]:
    """Record the running threads, and then for half as long those that hold the GIL.

    One after the other, since a process has only one tracer at a time.
    """
    recorded: Future[tuple[Stacks, Stacks]] = Future()

    def record() -> None:
        try:
            running = record_stacks(server, seconds, only_gil=False)
            recorded.set_result((running, record_stacks(server, seconds / 2, only_gil=True)))
        except Exception as error:
            recorded.set_exception(error)

    # Not an executor's thread, for which Ctrl-C would have to wait.
    threading.Thread(target=record, daemon=True).start()
    return recorded

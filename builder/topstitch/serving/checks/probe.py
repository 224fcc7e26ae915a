"""Blocking calls that wait for a server, run checks on it and read its state."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable

from topstitch.errors import CheckError, OutsideError
from topstitch.progress import SILENT, Progress
from topstitch.recipe.check_model import Check, Fidelity
from topstitch.serving.checks.behaviour import observe
from topstitch.serving.checks.recording import Recording, record
from topstitch.serving.checks.results import CheckResult
from topstitch.serving.checks.running import run_check
from topstitch.serving.checks.traits import Behaviour
from topstitch.serving.client.chat import Client, with_client
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.client.metrics import EngineState, engine_state


class NotReadyError(CheckError):
    """The server died, or the time ran out."""


def wait_until_ready(
    endpoint: Endpoint,
    seconds: float,
    *,
    path: str | None = None,
    died: Callable[[], str | None] = lambda: None,
) -> None:
    """Poll until the server is ready. `died` ends the wait by returning a reason."""

    async def wait(client: Client) -> None:
        """Poll the server until it is ready. Raise if it dies or the time runs out."""
        deadline, pause = time.monotonic() + seconds, 0.02
        while obstacle := await _obstacle(client, path, min(seconds, 5)):
            if reason := died():
                raise NotReadyError(f"{reason} before it was ready", "See its log.")
            if time.monotonic() > deadline:
                raise NotReadyError(
                    f"not ready after {seconds:g} s: {obstacle}",
                    "Allow it longer, and check its port and that it listens on 0.0.0.0.",
                )
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, 0.25)

    with_client(endpoint, wait)


def run_checks(
    endpoint: Endpoint,
    checks: Iterable[Check],
    progress: Progress = SILENT,
    keep: Callable[[CheckResult], None] = lambda _: None,
) -> list[CheckResult]:
    """Run the checks in order, and pass each result to `keep` as it comes.

    A failed check is a result; an error is raised if the server cannot be reached or addressed at
    all. `fidelity` cannot be run here: it needs `record_answers` on two servers.
    """

    async def run(client: Client) -> list[CheckResult]:
        """Choose the model, and run each check in turn."""
        await client.choose_model()
        results = []
        for check in checks:
            progress.step(f"Checking: {check.name}")
            results.append(await run_check(client, check))
            keep(results[-1])
        return results

    return with_client(endpoint, run)


def record_answers(endpoint: Endpoint, options: Fidelity, progress: Progress = SILENT) -> Recording:
    """Record a server's answers and log probabilities for the `fidelity` check."""

    async def run(client: Client) -> Recording:
        """Choose the model, and record its answers for the fidelity check."""
        await client.choose_model()
        progress.step("Checking: fidelity")
        return await record(client, options)

    return with_client(endpoint, run)


def observe_behaviour(
    endpoint: Endpoint, groups: Collection[str], progress: Progress = SILENT
) -> Behaviour:
    """Send the probing requests to an endpoint, and return the traits of its API."""

    async def run(client: Client) -> Behaviour:
        """Choose the model, and observe the traits."""
        await client.choose_model()
        progress.step("Checking: behaviour")
        return await observe(client, groups)

    return with_client(endpoint, run)


def served_model(endpoint: Endpoint) -> str:
    """Ask an endpoint for the name of the model that requests will use."""

    async def ask(client: Client) -> str:
        """Choose the model, and return its name."""
        await client.choose_model()
        return str(client.model)

    return with_client(endpoint, ask)


def read_engine_state(endpoint: Endpoint) -> EngineState:
    """Fetch and parse an endpoint's /metrics."""
    return with_client(endpoint, engine_state)


def requests_in_flight(endpoint: Endpoint) -> int | None:
    """Count the running and waiting requests. Return None if /metrics does not give them."""
    state = read_engine_state(endpoint)
    return None if state.running is None else state.running + (state.waiting or 0)


async def _obstacle(client: Client, path: str | None, seconds: float) -> str | None:
    """Return why the server is not ready yet, or None if it is ready."""
    asked = path or "/health"
    try:
        status, _ = await client.get(asked, seconds)
        if status == 404 and path is None:
            asked = "/v1/models"
            status, _ = await client.get(asked, seconds)
    except OutsideError as error:
        return error.problems[0].message
    return None if status == 200 else f"{asked} answers HTTP {status}"

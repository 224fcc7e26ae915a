"""Runs inside the image, on Python 3.8 or later: carry out imports, and report each that fails.

All go into one process, so a heavy package loads once. If one crashes or hangs, a new process
takes the rest.
"""

import contextlib
import gc
import json
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

_KEPT_TRACEBACK = 3000
# Importing vLLM leaves 1.3 million.
OBJECTS_PER_COLLECTION = 3_000_000
# Waking the parent for each of thousands of modules would take a twentieth of their import.
_HEARTBEAT_SECONDS = 0.05
_OWN_FRAME = f'  File "{os.path.dirname(__file__)}/'


class _Heartbeat:
    """An import hook that finds nothing. It tells the parent that a slow import is not stuck."""

    def __init__(self, pipe: int):
        self._pipe, self._process = pipe, os.getpid()
        self._seen: set[str] = set()
        self._due = 0.0

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Write a byte to the parent when a new module is looked up, unless one was just sent."""
        if name not in self._seen and os.getpid() == self._process:
            self._seen.add(name)
            if (now := time.monotonic()) >= self._due:
                self._due = now + _HEARTBEAT_SECONDS
                os.write(self._pipe, b" ")


def describe(name: str, error: BaseException) -> "dict[str, Any]":
    """Describe a failed import: its error, the modules that were loading, and its traceback."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    loading = [f.f_globals.get("__spec__") for f in frames if f.f_code.co_name == "<module>"]
    through = [spec.name for spec in loading if spec]
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    shown = [line for line in lines if not (line.startswith(_OWN_FRAME) or "importlib" in line)]
    is_absent = isinstance(error, ModuleNotFoundError) and error.name == name
    return {
        "error": f"{type(error).__name__}: {error}"[:1000],
        "through": [] if is_absent else through or [name],
        "traceback": "".join(shown)[-_KEPT_TRACEBACK:],
    }


def work(names: "list[str]", load: "Callable[[str], object]", pipe: int) -> None:
    """In the child process, load each name and write its failure as a JSON line to the pipe."""
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(silence, stream)
    sys.argv = [""]
    # Imports make few cycles, and looking for them takes much of a large import's time.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    sys.meta_path.insert(0, _Heartbeat(pipe))
    with open(pipe, "w") as answers:
        for name in names:
            print(json.dumps(load(name)), file=answers, flush=True)


def attempt(
    names: "list[str]", load: "Callable[[str], object]", seconds: float, deadline: float
) -> "list[Any]":
    """Load the names in one child process, and return the failure or None for each it reached.

    If the child crashed or hung, the last answer says how.
    """
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.setsid()
            work(names, load, writing)
        finally:
            os._exit(0)
    os.close(writing)
    received, ended = b"", None
    while received.count(b"\n") < len(names) and time.monotonic() < deadline:
        if not select.select([reading], [], [], seconds)[0]:
            ended = f"it did not finish within {seconds:g} s"
            break
        chunk = os.read(reading, 1 << 16)
        if not chunk:
            ended = ending(os.waitpid(child, 0)[1])
            break
        received += chunk
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    os.close(reading)
    answers = [json.loads(line) for line in received.split(b"\n")[:-1]]
    if ended:
        answers.append({"error": ended, "through": [names[len(answers)]], "traceback": ""})
    return answers


def ending(status: int) -> str:
    """Describe how a child process ended, from its wait status."""
    if os.WIFSIGNALED(status):
        return f"Python was killed by signal {os.WTERMSIG(status)}"
    return f"Python exited with code {os.WEXITSTATUS(status)}"


def load_all(
    names: "list[str]", load: "Callable[[str], object]", seconds: float, total_seconds: float
) -> "dict[str, Any]":
    """Load all names, and map each to its failure or None. Any past the time limit are left out.

    `load` runs in a child process, and returns the failure.
    """
    waiting = list(names)
    answers: dict[str, Any] = {}
    deadline = time.monotonic() + total_seconds
    while waiting and time.monotonic() < deadline:
        answers.update(zip(waiting, attempt(waiting, load, seconds, deadline)))  # noqa: B905
        # If a package crashes Python, its modules need not show that again.
        for name in waiting:
            if name not in answers and answers.get(name.partition(".")[0]):
                answers[name] = answers[name.partition(".")[0]]
        waiting = [name for name in waiting if name not in answers]
    return answers

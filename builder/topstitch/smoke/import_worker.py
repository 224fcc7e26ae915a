"""Runs inside the image, on Python 3.8 or later: import modules, and report each that fails.

All go into one process, so a heavy package loads once. If one crashes or hangs, a new process
takes the rest.
"""

import contextlib
import importlib
import json
import os
import select
import signal
import sys
import time
import traceback

REPORT = "topstitch imports: "
_KEPT_TRACEBACK = 3000


def failure_of(module: str, failed: "dict[str, dict[str, str]]") -> "dict[str, str] | None":
    """A package that has failed is not tried again for each of its modules."""
    parts = module.split(".")
    for name in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
        if name not in failed:
            try:
                importlib.import_module(name)
                continue
            except BaseException as error:
                failed[name] = describe(name, error)
        return failed[name]
    return None


def describe(name: str, error: BaseException) -> "dict[str, str]":
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    running = [f.f_globals.get("__name__") for f in frames if f.f_code.co_name == "<module>"]
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    shown = [line for line in lines if __file__ not in line and "importlib" not in line]
    is_absent = isinstance(error, ModuleNotFoundError) and error.name == name
    return {
        "error": f"{type(error).__name__}: {error}"[:1000],
        # The innermost module that was loading; empty if the module itself is not there.
        "raised_in": "" if is_absent else str(running[-1] if running else name),
        "traceback": "".join(shown)[-_KEPT_TRACEBACK:],
    }


def work(modules: "list[str]", pipe: int) -> None:
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(silence, stream)
    sys.argv = [""]
    failed: dict[str, dict[str, str]] = {}
    with open(pipe, "w") as answers:
        for module in modules:
            print(json.dumps(failure_of(module, failed)), file=answers, flush=True)


def attempt(modules: "list[str]", seconds: float, deadline: float) -> "list[dict[str, str] | None]":
    """The answers of one process. If it ended early, the last one says how."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.setsid()
            work(modules, writing)
        finally:
            os._exit(0)
    os.close(writing)
    received, ended = b"", None
    while received.count(b"\n") < len(modules) and time.monotonic() < deadline:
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
        answers.append({"error": ended, "raised_in": modules[len(answers)], "traceback": ""})
    return answers


def ending(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"Python was killed by signal {os.WTERMSIG(status)}"
    return f"Python exited with code {os.WEXITSTATUS(status)}"


def report(modules: "list[str]", seconds: float, total_seconds: float) -> None:
    """Print each module's failure, or null. Those that time did not reach are left out."""
    # Packages first: if one of them crashes Python, its modules need not show that again.
    waiting = list(dict.fromkeys([*(module.partition(".")[0] for module in modules), *modules]))
    answers: dict[str, dict[str, str] | None] = {}
    deadline = time.monotonic() + total_seconds
    while waiting and time.monotonic() < deadline:
        answers.update(zip(waiting, attempt(waiting, seconds, deadline)))  # noqa: B905
        for module in waiting:
            if module not in answers and answers.get(module.partition(".")[0]):
                answers[module] = answers[module.partition(".")[0]]
        waiting = [module for module in waiting if module not in answers]
    print(REPORT + json.dumps({module: answers[module] for module in modules if module in answers}))

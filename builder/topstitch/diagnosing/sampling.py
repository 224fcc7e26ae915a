"""Run py-spy in a server's container, and read the stacks that it recorded."""

import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from topstitch.container import CannotRunError
from topstitch.diagnosing.profiler_layer import PY_SPY
from topstitch.smoke.servers import Server

RATE = 50  # Samples a second. Each one pauses the process for a moment.
_LEAST_SECONDS = 2  # py-spy counts from before it has attached to every process.
_MANY_ERRORS = 0.1
TRACING_REMEDY = (
    "Let this container use SYS_PTRACE. A cluster needs a namespace whose Pod Security level is"
    " privileged, a user other than root needs a profile without no-new-privileges, and the host"
    " needs kernel.yama.ptrace_scope below 3."
)
_DENIED = re.compile(r"(?i)permission denied|not permitted|os error (?:1|13)\b")
_PROCESS = re.compile(r'process (\d+):"(.*)"', re.DOTALL)
_THREAD = re.compile(r"thread \((\w+)\)(?:: (.*))?", re.DOTALL)
_TOTALS = re.compile(r"Samples: (\d+) Errors: (\d+)")


class SampledFunction(NamedTuple):
    """A Python function as py-spy names it, with its file and line."""

    name: str  # With its class, where py-spy knows that.
    file: str
    line: int  # The function's first line.

    @property
    def own_name(self) -> str:
        """The function's name without its class."""
        return self.name.rpartition(".")[2]


class CallStack(NamedTuple):
    """One sampled stack, with the process and thread that it was seen in."""

    pid: int
    process: str
    thread_id: str
    thread: str
    functions: tuple[SampledFunction, ...]  # Outermost first.


@dataclass(frozen=True)
class StackCounts:
    """How often py-spy saw each stack, over `ticks` samples of the container."""

    counts: Counter[CallStack]
    ticks: int
    errors: int = 0  # Failed attempts to sample a process.
    is_late: bool = False  # Whether py-spy could not keep to its rate.

    @property
    def caveats(self) -> list[str]:
        """Warnings that the shares are inexact, because py-spy fell behind or could not read."""
        caveats = []
        if self.is_late:
            caveats.append("py-spy fell behind, so the shares are rough; give the host a free core")
        if self.errors > _MANY_ERRORS * self.ticks:
            caveats.append(
                f"py-spy failed {self.errors} times to read a process, so shares are low"
            )
        return caveats


def record_stacks(server: Server, seconds: float, *, only_gil: bool) -> StackCounts:
    """Sample the running threads of every Python process, or only those that hold the GIL."""
    duration = max(math.ceil(seconds), _LEAST_SECONDS)
    command = [
        *(PY_SPY, "record", "--pid=1", "--subprocesses", "--threads", "--function"),
        *(f"--rate={RATE}", f"--duration={duration}", "--format=speedscope"),
        *("--output=/dev/stdout", *(["--gil"] if only_gil else [])),
    ]
    done = server.execute(command)
    stdout, stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    document = next((line for line in stdout.split("\n") if line.startswith('{"')), None)
    if done.exit_code or document is None:
        raise _failure(server, stderr.strip() or stdout.strip() or f"exit code {done.exit_code}")
    totals = _TOTALS.search(stdout)
    counts = read_speedscope(json.loads(document), server.without_secrets)
    errors = int(totals[2]) if totals else 0
    stacks = StackCounts(counts, duration * RATE, errors, "behind in sampling" in stdout)
    # A sandbox may let py-spy read a process, and yet not pause it.
    if stacks.errors >= stacks.ticks / 2 and not counts:
        raise CannotRunError(
            "tracing was denied: py-spy could not pause the server", TRACING_REMEDY
        )
    return stacks


def read_speedscope(document: dict[str, Any], mask: Callable[[str], str]) -> Counter[CallStack]:
    """Count the stacks in py-spy's output, which begin with their processes and their thread."""
    frames = document["shared"]["frames"]
    samples = Counter(tuple(each) for thread in document["profiles"] for each in thread["samples"])
    counts: Counter[CallStack] = Counter()
    for sample, count in samples.items():
        pid, process, thread_id, thread, functions = 0, "", "", "", []
        for frame in (frames[index] for index in sample):
            if frame["file"]:
                functions.append(SampledFunction(frame["name"], frame["file"], frame["line"] or 0))
            elif found := _PROCESS.fullmatch(frame["name"]):
                pid, process = int(found[1]), _program(mask(found[2]))
            elif found := _THREAD.fullmatch(frame["name"]):
                thread_id, thread = found[1], mask(found[2] or "unnamed")
        counts[CallStack(pid, process, thread_id, thread, tuple(functions))] += count
    return counts


def _program(command_line: str) -> str:
    """Return a process's short name: its program, and for Python also the script.

    The arguments are left out, since they can hold keys.
    """
    first, *rest = command_line.split() or ["python"]
    program = posixpath.basename(first)
    if not program.startswith("python") or "-c" in rest[:4]:
        return program
    script = next((word for word in rest if not word.startswith("-")), "")
    return f"{program} {posixpath.basename(script)}".strip()


def _failure(server: Server, output: str) -> CannotRunError:
    """Turn py-spy's error output into an error with a remedy."""
    said = " ".join(server.without_secrets(output).split())[:300].removeprefix("Error: ")
    if _DENIED.search(said):
        return CannotRunError(f"tracing was denied: {said}", TRACING_REMEDY)
    if "No python processes" in said:
        # py-spy says the same of processes that it may not read, unless it is asked for one.
        first = server.execute([PY_SPY, "dump", "--pid=1"])
        if _DENIED.search(first.stderr.decode(errors="replace")):
            return CannotRunError("tracing was denied", TRACING_REMEDY)
        remedy = f"It samples only CPython. If the server is that: {TRACING_REMEDY}"
        return CannotRunError("py-spy found no Python process that it can read", remedy)
    return CannotRunError(f"py-spy failed: {said}", "Check that it supports the image's Python.")

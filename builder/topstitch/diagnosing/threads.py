"""Compute each thread's busy time and hottest functions from sampled stacks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from topstitch.diagnosing.sampling import CallStack, SampledFunction, StackCounts

# A thread that runs for less of the time than this is left out.
_LEAST_BUSY = 0.02
# Functions that spin until the device or another process is done: PyTorch's, then vLLM's.
_WAITS = {
    "synchronize": re.compile(r"/torch/"),
    "acquire_read": re.compile(r"/shm_broadcast\.py$"),
    "acquire_write": re.compile(r"/shm_broadcast\.py$"),
}
# py-spy's pause wakes sleeping threads, so on a busy machine it sees them run in these.
_SLEEPS = {
    "wait": re.compile(r"/threading\.py$"),
    "select": re.compile(r"/selectors\.py$"),
    "poll": re.compile(r"/zmq/"),
}


@dataclass(frozen=True)
class FunctionShare:
    """A function's own share of one thread's samples."""

    name: str
    qualified_name: str
    file: str
    line: int
    share: float  # Of its thread's samples, those in which it was the innermost function.


@dataclass(frozen=True)
class ThreadProfile:
    """How one thread, or the threads of a pool together, spent the sampled time."""

    process: str
    pid: int
    name: str
    count: int  # How many threads it stands for.
    busy: float  # The share of the time in which it ran.
    python_share: float  # Of that, the share in which it held the GIL and was not waiting.
    waiting_share: float  # Of that, the share in which it spun in a known wait.
    functions: tuple[FunctionShare, ...]
    stacks: Counter[tuple[SampledFunction, ...]]

    @property
    def label(self) -> str:
        """The thread's name with its process and PID, for a report."""
        threads = self.name if self.count == 1 else f"{self.count} threads {self.name}"
        return f"{threads} of {self.process} (pid {self.pid})"


def thread_profiles(running: StackCounts, holding_gil: StackCounts) -> tuple[ThreadProfile, ...]:
    """Return the profiles of the busy threads, the busiest first."""
    pools: dict[tuple[object, ...], Counter[CallStack]] = defaultdict(Counter)
    for stack, count in running.counts.items():
        if not _is_among(stack.functions[-1:], _SLEEPS):
            pools[_pool_of(stack)][stack] = count
    in_python: Counter[tuple[object, ...]] = Counter()
    for stack, count in holding_gil.counts.items():
        in_python[_pool_of(stack)] += 0 if _is_waiting(stack) else count
    profiles = [
        _profile(stacks, running.ticks, in_python[pool] / holding_gil.ticks)
        for pool, stacks in pools.items()
        if stacks.total() >= _LEAST_BUSY * running.ticks
    ]
    return tuple(sorted(profiles, key=lambda each: (-each.busy, -each.python_share)))


def _pool_of(stack: CallStack) -> tuple[object, ...]:
    """Return the key that groups a pool's threads: their process and the function they run.

    A server that starts a thread for each request has no single busy thread, and may still be busy.
    """
    if stack.thread == "MainThread":
        return stack.pid, stack.thread
    target = next((f for f in stack.functions if not f.file.endswith("/threading.py")), None)
    return stack.pid, target


def _is_waiting(stack: CallStack) -> bool:
    """Whether a stack is inside a function that is known only to wait."""
    return _is_among(stack.functions, _WAITS)


def _is_among(functions: Iterable[SampledFunction], known: Mapping[str, re.Pattern[str]]) -> bool:
    """Whether any function has a name in `known`, and a file that matches its pattern there."""
    return any(f.own_name in known and known[f.own_name].search(f.file) for f in functions)


def _profile(counts: Counter[CallStack], ticks: int, python_time: float) -> ThreadProfile:
    """Sum up the sampled stacks of a thread or pool: how busy it was, and in which functions."""
    total, (first, _) = counts.total(), counts.most_common(1)[0]
    own: Counter[SampledFunction] = Counter()
    stacks: Counter[tuple[SampledFunction, ...]] = Counter()
    for stack, count in counts.items():
        functions = stack.functions or (SampledFunction("(no Python frame)", "", 0),)
        own[functions[-1]] += count
        stacks[functions] += count
    threads, busy = len({stack.thread_id for stack in counts}), min(1, total / ticks)
    waiting = sum(count for stack, count in counts.items() if _is_waiting(stack)) / total
    return ThreadProfile(
        process=first.process,
        pid=first.pid,
        name=first.thread if threads == 1 else re.sub(r"\d+", "N", first.thread),
        count=threads,
        busy=round(busy, 3),
        python_share=round(min(1 - waiting, python_time / busy), 3),
        waiting_share=round(waiting, 3),
        functions=tuple(
            FunctionShare(f.own_name, *f, round(n / total, 3)) for f, n in own.most_common()
        ),
        stacks=stacks,
    )

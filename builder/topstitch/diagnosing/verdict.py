"""Whether the host looks like the limit, and what to try next, in plain words."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.diagnosing.threads import ThreadProfile

# The share of the time in Python, summed over a process's threads since they share one GIL.
_PYTHON_IS_THE_LIMIT = 0.5
_NEARLY_ALWAYS = 0.8
_ONE_FUNCTION_STANDS_OUT = 0.2
_EAGER_FLAG = re.compile(r"--(?:enforce[-_]eager|disable-cuda-graph)(?![\w-])")


@dataclass(frozen=True)
class HostVerdict:
    """Whether the host is the limit, or None if that is unknown, with the explanation."""

    is_limit: bool | None  # None where the samples cannot tell.
    text: str


def host_verdict(threads: Sequence[ThreadProfile], args: Sequence[str]) -> HostVerdict:
    """Judge the sampled threads of a server that was started with `args`."""
    by_process: dict[int, float] = defaultdict(float)
    for each in threads:
        by_process[each.pid] += each.busy * each.python_share
    pid, python = max(by_process.items(), key=lambda item: item[1], default=(0, 0.0))
    eager = _EAGER_FLAG.search(" ".join(args))
    graphs = f"Try graph mode: remove {eager[0]} from the profile." if eager else None
    if python >= _PYTHON_IS_THE_LIMIT:
        own = (each for each in threads if each.pid == pid)
        thread = max(own, key=lambda each: each.busy * each.python_share)
        return HostVerdict(
            True,
            f"The host looks like the limit: {thread.process} runs Python {min(python, 1):.0%} of"
            f" the time. {_advice(thread, graphs)}",
        )
    for each in threads:
        # Not a pool, whose threads add up to as much while each of them has time to spare.
        if each.count == 1 and each.busy * (1 - each.waiting_share) >= _NEARLY_ALWAYS:
            return HostVerdict(
                None,
                f"The host may be the limit: {each.label} is busy {each.busy:.0%} of the time, but"
                f" mostly in native code, most of all under {each.functions[0].qualified_name}."
                " That is work on the CPU, or a wait for the device."
                f" {graphs or 'Check how busy the device is.'}",
            )
    return HostVerdict(
        False,
        f"The host does not look like the limit: no process runs Python more than {python:.0%} of"
        " the time. Try a higher --concurrency, or look at the device.",
    )


def _advice(thread: ThreadProfile, graphs: str | None) -> str:
    """Suggest what to try for the busiest thread, naming its top function if one stands out."""
    top = thread.functions[0]
    if top.share < _ONE_FUNCTION_STANDS_OUT:
        return graphs or "No one function stands out; try larger batches, or more replicas."
    faster = f"making {top.qualified_name} faster: it takes {top.share:.0%} of its thread."
    return f"{graphs} Or try {faster}" if graphs else f"Try {faster}"

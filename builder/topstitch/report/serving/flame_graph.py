"""Lay sampled stacks out as a flame graph, with callers above what they call."""

import zlib
from collections import Counter, defaultdict

from topstitch.diagnosing.sampling import SampledFunction
from topstitch.report.serving.page import Flame

# Narrower boxes could be neither read nor pointed at.
_NARROWEST = 0.003


def flames(stacks: Counter[tuple[SampledFunction, ...]]) -> list[Flame]:
    """Return the boxes of the stacks' flame graph. Functions of one file share a colour."""
    boxes, total = [], stacks.total()
    pending = [(0, 0, list(stacks))]
    while pending:
        depth, start, callers = pending.pop()
        callees = defaultdict(list)
        for stack in callers:
            if len(stack) > depth:
                callees[stack[depth]].append(stack)
        for function, below in sorted(callees.items()):
            count = sum(stacks[stack] for stack in below)
            if count >= _NARROWEST * total:
                place = f"{function.file}:{function.line}"
                hue = zlib.crc32(function.file.encode()) % 50
                boxes.append(Flame(function.name, place, depth, start / total, count / total, hue))
                pending.append((depth + 1, start, below))
            start += count
    return boxes

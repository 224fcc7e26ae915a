"""The result of `diagnose` as a page, as JSON, and in speedscope's format."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from topstitch.diagnosing.result import Diagnosis
from topstitch.diagnosing.sampling import RATE, SampledFunction
from topstitch.diagnosing.threads import ThreadProfile
from topstitch.report.authoring import written_text
from topstitch.report.serving.page import Flame, Page, PageSection, Quote, Table, number

_MOST_THREADS = 6
_MOST_FUNCTIONS = 8
# Narrower boxes could be neither read nor pointed at.
_NARROWEST = 0.003


def diagnosis_page(diagnosis: Diagnosis) -> Page:
    """Build the report of a diagnosis: its verdict, problems, notes and sections."""
    verdict, sections = diagnosis.verdict.text, list(_sections(diagnosis))
    return Page("Diagnosis", verdict, diagnosis.problems, diagnosis.notes, (), sections)


def diagnosis_json(diagnosis: Diagnosis) -> dict[str, object]:
    failure = diagnosis.sampling_failure
    return {
        "headline": diagnosis.verdict.text,
        "host_is_limit": diagnosis.verdict.is_limit,
        "compile_breaks": [asdict(each) for each in diagnosis.compile_breaks],
        "threads": [_thread_json(each) for each in diagnosis.threads],
        "sampling_failure": failure and {"message": failure.message, "remedy": failure.remedy},
        "starts": diagnosis.starts,
        "patch": diagnosis.patch and asdict(diagnosis.patch),
        "image_digest": diagnosis.server.image_digest,
        "log": diagnosis.server.log,
        "workload": asdict(diagnosis.workload),
        "passed": not diagnosis.problems,
        "problems": diagnosis.problems,
        "notes": diagnosis.notes,
    }


def speedscope_json(diagnosis: Diagnosis) -> dict[str, object]:
    """Return a speedscope document with one profile for each busy thread.

    The file that py-spy wrote is not passed on, since it holds command lines.
    """
    indexes: dict[SampledFunction, int] = {}
    profiles = [
        {
            "type": "sampled",
            "name": thread.label,
            "unit": "seconds",
            "startValue": 0,
            "endValue": thread.stacks.total() / RATE,
            "samples": [[indexes.setdefault(f, len(indexes)) for f in s] for s in thread.stacks],
            "weights": [count / RATE for count in thread.stacks.values()],
        }
        for thread in diagnosis.threads
    ]
    return {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": diagnosis.server.name,
        "exporter": "topstitch",
        "shared": {"frames": [function._asdict() for function in indexes]},
        "profiles": profiles,
    }


def _thread_json(thread: ThreadProfile) -> dict[str, object]:
    """Convert a thread's profile to JSON, without its raw stacks."""
    fields = {name: value for name, value in vars(thread).items() if name != "stacks"}
    return fields | {"functions": [asdict(each) for each in thread.functions]}


def _sections(diagnosis: Diagnosis) -> Iterator[PageSection]:
    """Yield the sections of a diagnosis, beginning with its compile breaks."""
    if breaks := diagnosis.compile_breaks:
        lines = [
            f"Removed the logging calls of {each}"
            if each.removed
            else f"Not touched: {each}: {each.reason or 'the log gives no reason'}"
            for each in sorted(breaks, key=lambda each: each.removed)
        ]
        lines += [written_text(diagnosis.patch)] if diagnosis.patch else []
        yield PageSection("Where torch.compile stopped", lines)
    if diagnosis.server.log:
        yield PageSection("The server's log", [Quote("Its end", diagnosis.server.log)])
    yield from map(_thread_section, diagnosis.threads[:_MOST_THREADS])
    if (more := len(diagnosis.threads) - _MOST_THREADS) > 0:
        yield PageSection("Other threads", [f"--json and the samples have {more} more."])
    for point in diagnosis.server.points:
        speed = number(point.figures.output_tokens_per_s)
        slowed = "" if diagnosis.sampling_failure else " Sampling slows the server a little."
        text = f"{point.concurrency} requests at a time gave {speed} output tokens a second."
        yield PageSection("Load", [text + slowed])


def _thread_section(thread: ThreadProfile) -> PageSection:
    """Build the section for one thread: how busy it was, and its top functions."""
    shares = f"Busy {thread.busy:.0%} of the time. Of that, {thread.python_share:.0%} is Python"
    if thread.waiting_share >= 0.01:
        shares += f", and {thread.waiting_share:.0%} a wait for the device or another process"
    rows = [
        (f"{each.share:.0%}", each.qualified_name, each.file and f"{each.file}:{each.line}")
        for each in thread.functions[:_MOST_FUNCTIONS]
        if each.share >= 0.01
    ]
    table = Table(("Own share", "Function", "Defined at"), rows)
    return PageSection(thread.label, [f"{shares}.", table], flames(thread.stacks))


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

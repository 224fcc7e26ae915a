"""Read from a server's log the places at which torch.compile stopped."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from topstitch.errors import InputError, Place

LARGEST_LOG = 256 << 20
_START = "from user code:"
_END = re.compile(r"TORCHDYNAMO_VERBOSE|TORCH_LOGS|Traceback \(most recent")
# A colour code, with its escape raw or as journald, `cat -v` and JSON write it.
_COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|#033|\^\[)\[[0-9;]*[A-Za-z]")
_PROCESS = re.compile(r"\([\w-]+ pid=\d+\)|\[rank\d+\]")
_FRAME = re.compile(r'File "([^"]+)", line (\d{1,9}), in (\S+)')
# Dynamo names the rest of a function, after a graph break, like this.
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_|<resume in )(\w+?)(?:_at_\d+|>)$")
_MOST_LINES_OF_A_FRAME = 50
_REASON = re.compile(r"(?:torch\._dynamo\.exc\.\w+|\bUnsupported|\bGraph Break Reason): (\S.*)")
_EXPLANATION = re.compile(r"\bExplanation: (\S.*)")
_MOST_LINES_OF_A_REASON = 100


@dataclass(frozen=True)
class Frame:
    """One frame of the traceback that Dynamo prints for the code it was tracing."""

    path: str
    line: int
    function: str
    quoted: tuple[str, ...]  # The log's lines below it, which end in the source.


@dataclass(frozen=True)
class CompileStop:
    """A place at which torch.compile stopped, with the reason if the log gives one."""

    frames: tuple[Frame, ...]  # The traced code, outermost first.
    reason: str | None  # In Dynamo's words.


def read_stops(file: Path) -> list[CompileStop]:
    """Read the places at which torch.compile stopped from a log file. `-` is standard input."""
    place = Place(file)
    try:
        with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as stream:
            data = stream.read(LARGEST_LOG + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", "Check the path.", place) from None
    if len(data) > LARGEST_LOG:
        message = f"the log is past the limit of {LARGEST_LOG >> 20} MiB"
        raise InputError(message, "Keep its end, with `tail -n 5000`.", place)
    if data.count(b"\0", 0, 400) > 100 or data.startswith(b"\x1f\x8b"):
        raise InputError("the log is not UTF-8 text", "Unpack it, or save it as UTF-8.", place)
    return stops_in(data.decode(errors="replace"))


def stops_in(log: str) -> list[CompileStop]:
    """Find where torch.compile stopped in a log: one stop for each distinct stack."""
    by_process = defaultdict(list)
    for line in _lines(log):
        process = _PROCESS.search(line)
        by_process[process and process[0]].append(line)
    distinct: dict[tuple[tuple[str, int], ...], CompileStop] = {}
    for stop in (stop for lines in by_process.values() for stop in _stops(lines)):
        places = tuple((frame.path, frame.line) for frame in stop.frames)
        # Keep the first reason, from the process that compiled. Its parents only repeat it.
        reason = distinct[places].reason if places in distinct else None
        distinct[places] = CompileStop(stop.frames, reason or stop.reason)
    return list(distinct.values())


def _lines(text: str) -> Iterator[str]:
    """Yield a log's lines, with JSON records and exceptions' reprs unpacked and no colours."""
    for line in text.splitlines():
        if line.startswith("{"):
            with suppress(ValueError, RecursionError):
                record = json.loads(line)
                line = "\n".join(value for value in record.values() if isinstance(value, str))
        elif f"{_START}\\n" in line:  # An exception's repr, as a parent process logs it.
            line = line.replace("\\n", "\n").replace('\\"', '"').replace("\\'", "'")
        # A log that was copied from a web page has no-break spaces.
        yield from _COLOUR.sub("", line).replace("\xa0", " ").splitlines()


def _stops(lines: list[str]) -> Iterator[CompileStop]:
    """Yield a stop for each `from user code:` traceback in one process's lines."""
    for start in (index for index, line in enumerate(lines) if _START in line):
        frames: list[tuple[re.Match[str], list[str]]] = []
        unframed = 0
        for index in range(start + 1, len(lines)):
            line = lines[index]
            if _START in line or _END.search(line) or unframed > _MOST_LINES_OF_A_FRAME:
                break
            found = _FRAME.search(line)
            unframed = 0 if found else unframed + 1
            if found:
                frames.append((found, []))
            elif frames:
                frames[-1][1].append(line.rstrip())
        if frames:
            stack = tuple(
                Frame(found[1], int(found[2]), _RESUMED.sub(r"\1", found[3]), tuple(quoted))
                for found, quoted in frames
            )
            yield CompileStop(
                stack, _reason(lines[max(0, start - _MOST_LINES_OF_A_REASON) : start])
            )


def _reason(lines_before: list[str]) -> str | None:
    """The message of the last Dynamo exception in these lines, with its explanation."""
    explanation = None
    for line in reversed(lines_before):
        if _START in line:
            break
        if found := _REASON.search(line):
            reason = found[1].strip()
            return f"{reason.rstrip('.')}. {explanation}" if explanation else reason
        if found := _EXPLANATION.search(line):
            explanation = found[1].strip()
    return explanation

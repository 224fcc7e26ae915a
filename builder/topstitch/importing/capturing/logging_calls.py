"""Write edits that remove the logging calls from functions in which torch.compile stopped."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ast_grep_py import SgNode

from topstitch.authoring.diffs import diffs_between
from topstitch.authoring.snapshot import File, LiveFiles
from topstitch.edits.outcome import Outcome
from topstitch.edits.regions import regions_named
from topstitch.edits.remove_call import RemoveCall, callee_of
from topstitch.errors import CheckError, Place
from topstitch.files.view import Kind, kind_at, read_file, real_path
from topstitch.importing.capturing.compile_log import CompileStop, Frame
from topstitch.importing.capturing.result import CapturedEdits
from topstitch.importing.changes.conversion import NewEdits
from topstitch.importing.changes.naming import patch_name
from topstitch.syntax.python import scope_of, scopes
from topstitch.syntax.tree import line_of, parse, span

_LEVEL = r"(?:debug|info|warn|warning|error|exception|critical|fatal|log)(?:_once)?"
_GET_LOGGER = r"(?:\w+\.)*(?:getLogger|get_logger|init_logger)\("
_LOGGER = rf"(?i:(?:[\w.]*[._])?(?:log|logging)|[\w.]*logger)|{_GET_LOGGER}.*\)"
# The helpers of vLLM and SGLang.
_HELPER = r"(?:\w+\.)*(?:_?print_(?:debug|info|warning)_once|log_\w+_on_rank0|rank0_log)"
# These calls stop the compiler too, but are removed only where the log points at one.
_PRINTING = ("print", "warnings.warn")
_HARMLESS = ("len", "str", "repr", "type", "tuple", "int", "float", "bool")
_BY_HAND = "Nothing was written. Change the function with `topstitch edit`."


@dataclass(frozen=True)
class _Function:
    """A function in which torch.compile stopped at a logging call."""

    file: str  # As a patch names it.
    name: str  # With the classes around it.
    node: SgNode
    module: SgNode
    blamed: frozenset[str]  # The callees that the log points at.

    @property
    def calls(self) -> Counter[str]:
        """How often it calls each logging function."""
        return _logging_calls(self.node, self.module, self.blamed)


def capture_logging_calls(
    stops: Sequence[CompileStop], live: LiveFiles, log: Path
) -> CapturedEdits:
    """Capture the edits that remove the logging calls a log points at, or raise an error."""
    if not stops:
        raise CheckError(
            "the log shows no place at which torch.compile stopped",
            "Give the server's whole log, stderr too, with the lines below `from user code:`.",
            Place(log),
        )
    captured, _ = remove_logging_calls(stops, live)
    if not captured.edits:
        raise _no_call(stops[0].frames[-1], live, log)
    return captured


def logging_frame(stop: CompileStop, live: LiveFiles) -> Frame | None:
    """The outermost frame that is at a logging call. Deeper frames are the logger's own code."""
    return next((frame for frame in stop.frames if _function_at(frame, live)), None)


def remove_logging_calls(
    stops: Sequence[CompileStop], live: LiveFiles
) -> tuple[CapturedEdits, LiveFiles]:
    """Remove the logging calls at which compiling stopped. Returns the edits and new files."""
    functions: dict[tuple[str, tuple[int, int]], _Function] = {}
    for frame in filter(None, (logging_frame(stop, live) for stop in stops)):
        if found := _function_at(frame, live):
            key = found.file, span(found.node)
            functions[key] = replace(found, blamed=found.blamed | functions.get(key, found).blamed)
    edits, notes = NewEdits(live.files), list[str]()
    for function in _outermost(list(functions.values())):
        live = _add_edits(function, live, edits)
        notes += (
            f"removes {count} call{'s' * (count > 1)} of {callee} in {function.name}"
            for callee, count in function.calls.items()
        )
        notes += (
            f"{function.name} also calls {callee_of(call)} on line {line_of(call)}, which may stop "
            "the compiler next"
            for call in function.node.find_all(kind="call")
            if callee_of(call) not in function.calls
            and (callee_of(call) in _PRINTING or callee_of(call).endswith(".isEnabledFor"))
        )
        notes += (
            f"`{inner.text()}` on line {line_of(inner)} goes with its logging call; "
            "check that nothing needs its effect"
            for call in function.node.find_all(kind="call")
            if callee_of(call) in function.calls
            for inner in (call.field("arguments") or call).find_all(kind="call")
            if callee_of(inner) not in _HARMLESS
        )
    names = ", ".join(dict.fromkeys(each.name for each in functions.values()))
    summary = f"Remove the logging calls that stop torch.compile in {names}"
    return CapturedEdits(edits, summary, notes=tuple(notes)), live


def path_in_image(frame: Frame, live: LiveFiles) -> str | None:
    """The path of a frame's file in this image, whose Python may differ from the log's."""
    if frame.path.startswith("/") and kind_at(live.files, frame.path) is Kind.FILE:
        return real_path(live.files, frame.path)
    _, found, inner = frame.path.rpartition("-packages/")
    path = live.path_of(inner) if found else None
    return path if path and kind_at(live.files, path) is Kind.FILE else None


def _function_at(frame: Frame, live: LiveFiles) -> _Function | None:
    """The frame's function, or None if the frame is not at a logging call.

    The call is found by the source that the log quotes, since patches may have moved its line.
    """
    path = path_in_image(frame, live)
    if path is None:
        return None
    text = source_text(live, path)
    module, lines = parse(text), text.split("\n")
    matches: list[tuple[bool, _Function]] = []
    for name, node, call in _calls_in(module, frame.function):
        callee, source = callee_of(call), lines[line_of(call) - 1].strip()
        is_there = line_of(call) == frame.line
        is_quoted = any(each.endswith(source) for each in frame.quoted)
        is_logging = callee in _PRINTING or _is_logging(callee, module)
        if is_logging and (is_quoted or (is_there and not frame.quoted)):
            function = _Function(patch_name(live, path), name, node, module, frozenset([callee]))
            matches.append((is_there, function))
    exact = [function for is_there, function in matches if is_there]
    candidates = {span(each.node): each for each in exact or [each for _, each in matches]}
    if len(candidates) > 1:
        names = " and ".join(each.name for each in candidates.values())
        raise CheckError(
            f"line {frame.line} of {path} is not the one that the log quotes, and {names} both "
            "have such a line",
            "Nothing was written. Take the log from the image that the recipe builds.",
        )
    return next(iter(candidates.values()), None)


def _calls_in(module: SgNode, function: str) -> Iterator[tuple[str, SgNode, SgNode]]:
    """Yield the dotted name and node of each function of this name, with each of its own calls."""
    for name, node in scopes(module):
        if node.kind() == "function_definition" and name.rpartition(".")[2] == function:
            calls = node.find_all(kind="call")
            yield from ((name, node, call) for call in calls if ".".join(scope_of(call)) == name)


def source_text(live: LiveFiles, path: str) -> str:
    """Return the text of a file in the image, or "" if it is absent."""
    return (read_file(live.files, path) or b"").decode(errors="surrogateescape")


def _is_logging(callee: str, module: SgNode) -> bool:
    """Whether a callee, such as `logger.info`, is a logging function in this module."""
    if re.fullmatch(rf"(?:{_LOGGER})\.{_LEVEL}|{_HELPER}", callee):
        return True
    owner, _, method = callee.rpartition(".")
    if not (owner and re.fullmatch(_LEVEL, method)):
        return False
    assigned = rf"(?m)^\s*{re.escape(owner)}\s*(?::[^=\n]+)?=\s*{_GET_LOGGER}"
    return re.search(assigned, module.text()) is not None


def _logging_calls(node: SgNode, module: SgNode, blamed: frozenset[str]) -> Counter[str]:
    """Count, by callee, the calls below a node that log or are named in `blamed`."""
    callees = map(callee_of, node.find_all(kind="call"))
    return Counter(each for each in callees if each in blamed or _is_logging(each, module))


def _outermost(functions: Sequence[_Function]) -> list[_Function]:
    """The functions that are not nested in another of them, from the end of each file.

    In that order, an edit moves none of the functions that are still to be edited.
    """
    return sorted(
        (
            inner
            for inner in functions
            if not any(
                f.file == inner.file and inner.name.startswith(f"{f.name}.") for f in functions
            )
        ),
        key=lambda each: (each.file, -span(each.node)[0]),
    )


def _add_edits(function: _Function, live: LiveFiles, edits: NewEdits) -> LiveFiles:
    """Add the edits that remove a function's logging calls, and return the edited files."""
    path = live.path_of(function.file) or function.file
    same_named = regions_named(function.module, function.name)
    is_unique = isinstance(same_named, list) and len(same_named) == 1
    # `within` cannot tell two definitions of one name apart, so that takes a diff.
    name = function.node.field("name") or function.node
    text, end = source_text(live, path), span(name)[1]
    suffix = "" if is_unique else "__topstitch"
    text = text[:end] + suffix + text[end:]
    for callee, count in function.calls.items():
        changed = RemoveCall(function.file, callee, function.name + suffix, count).change(text)
        if isinstance(changed, Outcome):
            raise CheckError(f"{function.file}: {changed.notes[0]}", _BY_HAND)
        text = changed
        if is_unique:
            section = {"file": function.file, "remove_call": callee, "within": function.name}
            edits.sections.append({**section, "count": count})
    data = (text[:end] + text[end + len(suffix) :]).encode(errors="surrogateescape")
    if is_unique:
        return live.with_files({function.file: File(data)})
    wanted = {function.file: File(data, live.snapshot([function.file])[function.file].executable)}
    edits.diffs += diffs_between(live, wanted, [function.file])
    return live.with_files(wanted)


def _no_call(frame: Frame, live: LiveFiles, log: Path) -> CheckError:
    """The error for a stop whose file, or whose logging call, the image does not have."""
    if path_in_image(frame, live) is None:
        message = f"torch.compile stopped in {frame.path}, which the recipe's image does not have"
        return CheckError(message, "Check that the log is from this image.", Place(log))
    return CheckError(
        f"torch.compile stopped in {frame.function}, at {frame.path}:{frame.line}, and the "
        "recipe's image has no such logging call there",
        "Nothing was written. Either a patch removes it already, or the cause is another; "
        "`topstitch edit` fetches the file.",
        Place(log),
    )

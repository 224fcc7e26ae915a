"""Compare the patched code before and after a bump, in the places that each patch touches."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from topstitch.authoring.snapshot import LARGEST_TEXT, LiveFiles
from topstitch.files.changes import Overlay
from topstitch.plan.plan import Plan
from topstitch.syntax.outline import outline_of

_CONTEXT = 3


@dataclass(frozen=True)
class _Text:
    """A patched file, with the numbers of the lines at which the patch added or removed text."""

    data: bytes
    lines: list[bytes]
    touched: set[int]


def code_changes(old: Plan, new: Plan) -> dict[str, str]:
    """For each patch of `old`, a diff of the functions that it changes, from `old` to `new`.

    It shows what the vendor changed around a patch, and what a merge or a drop made of the patch.
    """
    new_files = _live(new)
    new_texts, found = dict(_texts(new)), {}
    for patch, olds in _texts(old):
        news, parts = dict(new_texts.get(patch, {})), []
        for name, before in olds.items():
            moved = (n for n in news if n not in olds and _file_name(n) == _file_name(name))
            now = name if name in news else next(moved, name)
            file = None if now in news else new_files.snapshot([now]).get(now)
            after = news.pop(now, None) or _text(file.data if file else b"")
            parts += _differences(name, now, before, after)
        for name, after in news.items():
            file = _live(old).snapshot([name]).get(name)
            parts += _differences(name, name, _text(file.data if file else b""), after)
        found[patch] = b"".join(parts).decode(errors="replace")
    return found


def _live(plan: Plan) -> LiveFiles:
    """Return the patched files of a plan's first platform."""
    return LiveFiles(plan.platforms[0].files, plan.platforms[0].prepared.python.locate)


def _texts(plan: Plan) -> Iterator[tuple[str, dict[str, _Text]]]:
    """Each patch, with its text files as they are just after it."""
    patched = plan.platforms[0]
    files = Overlay(patched.prepared.files)
    live = LiveFiles(files, patched.prepared.python.locate)
    for patch, outcome in zip(plan.patches, patched.outcomes, strict=True):
        names = live.names_in(outcome) if outcome.changes else []
        before = live.snapshot(names)
        files.merge(outcome.changes)
        after = live.snapshot(names)
        yield (
            patch.name,
            {
                name: _text(file.data, before[name].data if name in before else b"")
                for name, file in after.items()
                if file.is_text and len(file.data) <= LARGEST_TEXT
            },
        )


def _text(data: bytes, unpatched: bytes | None = None) -> _Text:
    """Split a file into lines, and mark those that differ from `unpatched` if that is given."""
    lines = data.splitlines()
    changes = _changes(unpatched.splitlines(), lines) if unpatched is not None else []
    return _Text(data, lines, {at for _, new in changes for at in new or [new.start]})


def _changes(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[range, range]]:
    """The ranges of lines that differ, as pairs of the old range and the new one."""
    opcodes = SequenceMatcher(None, old, new).get_opcodes() if old != new else []
    return [(range(a, b), range(c, d)) for tag, a, b, c, d in opcodes if tag != "equal"]


def _differences(old_name: str, name: str, old: _Text, new: _Text) -> list[bytes]:
    """A unified diff of two versions of a file, with only the hunks that are near the patch."""
    if old.lines == new.lines or b"\0" in old.data or b"\0" in new.data:
        return []
    near_old, near_new = _near_the_patch(old_name, old), _near_the_patch(name, new)
    hunks = []
    for group in SequenceMatcher(None, old.lines, new.lines).get_grouped_opcodes(_CONTEXT):
        if any(
            not near_old.isdisjoint(range(a, b)) or not near_new.isdisjoint(range(c, d))
            for tag, a, b, c, d in group
            if tag != "equal"
        ):
            (_, a, _, c, _), (_, _, b, _, d) = group[0], group[-1]
            hunks.append(b"@@ -%d,%d +%d,%d @@\n" % (a + 1, b - a, c + 1, d - c))
            for tag, a, b, c, d in group:
                hunks += [(b" " if tag == "equal" else b"-") + e + b"\n" for e in old.lines[a:b]]
                hunks += [b"+" + line + b"\n" for line in new.lines[c:d] if tag != "equal"]
    head = f"--- {old_name}\n+++ {name}\n".encode(errors="replace")
    return [head, *hunks] if hunks else []


def _near_the_patch(name: str, text: _Text) -> set[int]:
    """The numbers of the lines that are close to the patch's lines, or in the same function."""
    near = {at + offset for at in text.touched for offset in range(-_CONTEXT, _CONTEXT + 1)}
    if not (name.endswith(".py") and text.touched) or len(text.lines) > text.data.count(b"\n") + 1:
        return near
    outline = outline_of(text.data)
    owners = [
        outline.function_at(at, e.decode(errors="replace")) for at, e in enumerate(text.lines)
    ]
    written = (at for at in text.touched if at < len(owners) and text.lines[at].strip())
    functions = {owners[at] for at in written} - {""}
    return near | {at for at, owner in enumerate(owners) if owner in functions}


def _file_name(name: str) -> str:
    return posixpath.basename(name)

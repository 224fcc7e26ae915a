"""Judge the edits that a fix makes to files, definitions and lines which the base lacks."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from topstitch.authoring.merge import Merge, merge, with_renames_followed
from topstitch.authoring.python_merge.line_edits import LineEdit, code_in, line_edits
from topstitch.authoring.python_merge.moves import former_names, lost_definitions
from topstitch.authoring.python_merge.source import TELLING_LENGTH, Line, Source, python_source
from topstitch.authoring.snapshot import File, LiveFiles, Snapshot

_LEAST_SHARE = 1 / 3  # Of the edited code, that a file must have to be named as its likely place.


@dataclass(frozen=True)
class _CodeEdit:
    """The code that an edit removes and adds, without white space."""

    old: str
    new: str
    sign: str  # What marks a place that needs it: `old`, or else the lines above and below.
    words: frozenset[str]  # The words of the sign.


class AbsentCode:
    """The part of a merge that edits Python files and definitions which the base lacks.

    `conflicts` names the files that did not merge. `read_old` reads files from the version that
    the change was written for.
    """

    def __init__(
        self,
        wanted: Merge,
        conflicts: Sequence[str],
        live: LiveFiles,
        read_old: Callable[[Iterable[str]], Snapshot],
    ):
        self._read_old = read_old
        followed = with_renames_followed(wanted)
        self._wanted, self._rest, self._live = followed, followed, live
        self._renames = followed.onto.keys() != wanted.onto.keys()  # The rest would not do that.
        self.names: list[str] = []  # Each absent file or definition, as a note names it.
        self._edits: list[_CodeEdit] = []
        self._forerunners: list[str] = []  # The base's functions that may be these, renamed.
        # By file and by definition that the base has, the edits to lines that it lacks there.
        self._in_gaps: dict[tuple[str, str], list[_CodeEdit]] = {}
        for name in conflicts:
            old, new, base = (python_source(name, side) for side in followed.versions(name))
            if old and new and name not in followed.onto:
                self.names.append(name)
                self._edits += _code_edits(old.lines, new.lines)
                self._rest = self._rest.without([name])
            elif old and new and base:
                self._set_aside(name, old, new, base)
                for definition, edit in _edits_in_gaps(old, new, base):
                    self._in_gaps.setdefault((name, definition), []).append(edit)

    def _set_aside(self, name: str, old: Source, new: Source, base: Source) -> None:
        """Take the edits to a file's absent definitions out of the rest."""
        texts = []
        for each in lost_definitions(name, old, new, self._wanted.before, self._wanted.onto):
            was, now = old.definitions[each], new.definitions[each]
            self.names.append(f"`{each}` in {name}")
            self._edits += _code_edits(
                old.lines[was.start : was.stop], new.lines[now.start : now.stop]
            )
            self._forerunners += [f"`{it}` in {name}" for it in former_names(each, old, base)]
            texts.append((now, old.text(was)))
        file = File(new.replaced(texts), self._wanted.after[name].executable)
        self._rest = replace(self._rest, after={**self._rest.after, name: file})

    @cached_property
    def sufficient_rest(self) -> Merge | None:
        """The merge without this part, if that is all of the fix that the base needs.

        It is if the absent code is a sibling that came later: the rest makes each of these edits
        too, and leaves no place in the package that has their old code, unless upstream does.
        """
        if self._forerunners or any(name.startswith("/") for name in self._wanted.before):
            return None  # Outside a package, other places with the old code are not looked for.
        made = {(it.old, it.new) for it in _edits_of(self._rest)} if self._edits else set()
        if not made or self._renames or any((it.old, it.new) not in made for it in self._edits):
            return None
        result = merge(self._rest, settling=True)
        if result.unresolved or result.files == self._rest.onto:
            return None
        holders = self._holders(self._edits, result.files, self._wanted.after)
        return None if holders else self._rest

    @property
    def partial_definitions(self) -> list[str]:
        """Each definition in which the base lacks edited lines, as a message names it."""
        return [f"lines of `{definition}` in {name}" for name, definition in self._in_gaps]

    @property
    def forerunners(self) -> list[str]:
        """The base's functions that may be the absent ones under an earlier name."""
        return list(dict.fromkeys(self._forerunners))

    @property
    def look_alikes(self) -> list[str]:
        """The base's files with the old code of these edits, where the bug may be instead."""
        edits = chain(self._edits, *self._in_gaps.values())
        telling = [each for each in edits if len(each.sign) >= TELLING_LENGTH]
        least = _LEAST_SHARE * sum(len(each.sign) for each in {*telling})
        holders = self._holders(telling, {}, self._wanted.before).items()
        return [name for name, signs in holders if sum(len(it.sign) for it in signs) >= least]

    def _holders(
        self, edits: Sequence[_CodeEdit], ours: Snapshot, theirs: Snapshot
    ) -> dict[str, Counter[_CodeEdit]]:
        """The signs that each of the package's files has beyond those in upstream's version.

        `ours` and `theirs` have the versions to use of some files, for the base and for upstream.
        """
        packages = {name.partition("/")[0] for name in self._wanted.before} - {""} if edits else ()
        names = (it for each in packages for it in self._live.names_below(each))
        files = {**self._live.snapshot(it for it in names if it.endswith(".py")), **ours}
        found = {name: signs for name, it in files.items() if (signs := _signs(name, it, edits))}
        upstream = {**self._read_old(found.keys() - theirs.keys()), **theirs}
        extra = {it: found[it] - _signs(it, upstream.get(it), edits) for it in sorted(found)}
        return {name: signs for name, signs in extra.items() if signs}


def _signs(name: str, file: File | None, edits: Sequence[_CodeEdit]) -> Counter[_CodeEdit]:
    """How often a file has the sign of each edit, other than as a part of its new code."""
    text = file.data.decode(errors="replace") if file else ""
    # Parsing is slow, so it is only for files that have each word of a sign.
    likely = [it for it in edits if all(word in text for word in it.words)]
    source = python_source(name, file) if likely else None
    code = _squeezed(source.lines) if source else ""
    loose = _unformatted(code)
    exact = Counter({it: _count(code, it.sign, it.new) for it in likely})
    return exact | Counter(
        {it: _count(loose, _unformatted(it.sign), _unformatted(it.new)) for it in likely}
    )


def _count(code: str, sign: str, new: str) -> int:
    """How often some code has `sign`, other than as a part of `new`."""
    return code.count(sign) - code.count(new) * new.count(sign) if sign else 0


def _unformatted(code: str) -> str:
    """Squeezed code without what formatters change: commas, parentheses and the kind of quote."""
    return re.sub(r"[,()\\]", "", code).replace("'", '"')


def _edits_of(wanted: Merge) -> Iterator[_CodeEdit]:
    """The edits to code that a change makes in the Python files which the base has."""
    for name in wanted.onto:
        old, new = (python_source(name, side.get(name)) for side in (wanted.before, wanted.after))
        if old and new:
            yield from _code_edits(old.lines, new.lines)


def _code_edits(old: Sequence[Line], new: Sequence[Line]) -> Iterator[_CodeEdit]:
    """The edits to code that turn some lines into others. Imports count if nothing else does."""
    edits = [each for each in line_edits(old, new)[0] if each.changes_code]
    return (_code_edit(it, old) for it in [each for each in edits if not each.is_imports] or edits)


def _edits_in_gaps(old: Source, new: Source, base: Source) -> Iterator[tuple[str, _CodeEdit]]:
    """The edits to lines in whose place a definition of the base has nothing, with its name."""
    gaps = [each for each in line_edits(old.lines, base.lines)[0] if not code_in(each.new)]
    code = _unformatted(_squeezed(base.lines))
    for edit in line_edits(old.lines, new.lines)[0]:
        is_in_gap = any(gap.start <= edit.start and edit.stop <= gap.stop for gap in gaps)
        if is_in_gap and edit.changes_code and _unformatted(_squeezed(edit.old)) not in code:
            for name, span in old.definitions.items():
                if edit.start in span and name in base.definitions:
                    yield name, _code_edit(edit, old.lines)


def _code_edit(edit: LineEdit, lines: Sequence[Line]) -> _CodeEdit:
    """The code of an edit to some of these lines."""
    above = [line for line in lines[: edit.start] if line.code][-1:]
    below = [line for line in lines[edit.stop :] if line.code][:1]
    sign = edit.old if code_in(edit.old) else [*above, *below]
    words = frozenset(re.findall(r"\w+", " ".join(code_in(sign))))
    return _CodeEdit(_squeezed(edit.old), _squeezed(edit.new), _squeezed(sign), words)


def _squeezed(lines: Sequence[Line]) -> str:
    """The code of some lines, without white space."""
    return "".join("".join(code_in(lines)).split())

"""The code to check before or after a change, and ty's diagnostics for it."""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from topstitch.plan.findings.python.analyser import Analysis, Diagnostic, revealed_types
from topstitch.plan.findings.python.definitions import Definition, Definitions, defined_in
from topstitch.plan.findings.python.guards import Guards, Surroundings, guards_of
from topstitch.plan.findings.python.lazy_names import as_it_runs
from topstitch.plan.findings.python.modules import Module, dotted_name, top_of
from topstitch.plan.findings.python.outline import SourceSection
from topstitch.plan.findings.python.sources import sets_from_outside
from topstitch.plan.findings.python.texts import LazyTexts
from topstitch.plan.findings.python.tree import Position
from topstitch.plan.findings.python.word_search import WordSearch
from topstitch.results.findings import FindingKind, Severity

ONLY_FOR_TYPE_CHECKERS = "defined only under `TYPE_CHECKING`, which never runs"
_RUN_TIME = "__at_run_time.py"
_DECLARED_AT = re.compile(r"([\w/]+\.py):(\d+):\d+: info: (?:Parameter declared|\w+ signature)")
_CHECKED = (ast.Call, ast.Attribute, ast.Assign, ast.ImportFrom)
_HAS_EVERY_NAME = "def __getattr__(name): ...\n"
_REVEALED = re.compile(r"tuple\[Literal\[(\d+)\], (.*)\]")


@dataclass(frozen=True, eq=False)
class Subject:
    """A module to check, or an excerpt of one, with the sections that the change bears on."""

    module: Module
    sections: Sequence[SourceSection]

    @cached_property
    def file(self) -> str:
        """The module's file name as ty is given it."""
        return file_of(self.module)

    def positions(self) -> list[Position]:
        """The calls, attributes, assignments and `from` imports in the checked sections."""
        return list(self.module.positions(self.sections, *_CHECKED))

    @property
    def guards(self) -> Guards:
        """The finder of conditions and `try` blocks in this module."""
        return guards_of(self.module)

    @property
    def lines(self) -> list[str]:
        return _lines_of(self.module.source)

    def column_of(self, node: ast.expr | ast.stmt | ast.keyword) -> int:
        """A node's column as ty counts it: in characters, from 1."""
        return (
            len(self.lines[node.lineno - 1].encode()[: node.col_offset].decode(errors="ignore")) + 1
        )

    def diagnostic(
        self,
        node: ast.expr | ast.stmt,
        severity: Severity,
        kind: FindingKind,
        message: str,
        package: str = "",
    ) -> Diagnostic:
        """Make a diagnostic of our own at a syntax node of this module."""
        place = self.file, node.lineno, self.column_of(node)
        return Diagnostic(*place, kind, message, "", severity, package)


@dataclass(frozen=True)
class TypeQuestion:
    """A check that is left open until ty has told the type of an expression."""

    subject: Subject
    node: ast.expr
    conclude: Callable[[str], Iterable[Diagnostic]]


@dataclass(frozen=True)
class _RunTimeCopy:
    """A whole module without what only type checkers see."""

    original: str  # The file of which it is a copy.
    text: str
    own_lines: set[int]  # Those that type checkers pass over in the module itself.


class Side:
    """The modules to check, as they are either before or after a change. It runs ty on them."""

    def __init__(
        self,
        definitions: Definitions,
        subjects: Iterable[Subject],
        given: Mapping[str, Module],
        version: str,
    ):
        """`given` has the modules that the subjects' names lead to, by name."""
        self.definitions, self.version = definitions, version
        self.subjects = {each.file: each for each in subjects if each.module.path}
        whole = (each.module for each in self.subjects.values() if each.module.excerpt is None)
        self.given = {**given, **{module.name: module for module in whole}}
        self.named = cache(self._named)
        self.is_decorated_with = cache(self._is_decorated_with)
        self._started: dict[frozenset[str], tuple[Analysis, dict[str, _RunTimeCopy]]] = {}
        self._types: dict[tuple[Subject, str], str] = {}

    def start(self, files: Collection[str]) -> None:
        """Start ty on these files, for a later call of `diagnostics` with the same ones."""
        if files and frozenset(files) not in self._started:
            self._started[frozenset(files)] = self._analysis(files)

    @property
    def is_idle(self) -> bool:
        """Whether every run of ty that was started has its result ready."""
        return all(run.is_ready for run, _ in self._started.values())

    def close(self) -> None:
        """End the runs of ty whose result was not taken."""
        while self._started:
            _, (run, _) = self._started.popitem()
            run.stop()

    def diagnostics(self, files: Collection[str]) -> list[Diagnostic]:
        """Run ty on these subjects' files, both as written and as Python would run them."""
        if not files:
            return []
        self.start(files)
        run, copies = self._started.pop(frozenset(files))
        return _merged(run.diagnostics(), copies)

    def concluded(self, found: Sequence[Diagnostic | TypeQuestion]) -> list[Diagnostic]:
        """These diagnostics, followed by those to which the answers to the questions lead."""
        asked = [each for each in found if isinstance(each, TypeQuestion)]
        said = [each for each in found if isinstance(each, Diagnostic)]
        kinds = self._types_of([(each.subject, each.node) for each in asked]) if asked else ()
        for question, kind in zip(asked, kinds, strict=True):
            said += question.conclude(kind)
        return said

    def type_of(self, subject: Subject, node: ast.expr) -> str:
        """The type that ty infers for one expression. Each takes a run, so it is for rare cases."""
        place = subject, ast.dump(node, include_attributes=True)
        if place not in self._types:
            (self._types[place],) = self._types_of([(subject, node)])
        return self._types[place]

    def _types_of(self, asked: Sequence[tuple[Subject, ast.expr]]) -> list[str]:
        """The type that ty infers for each expression, in one further run."""
        marks: dict[Subject, list[tuple[int, int, int, str]]] = {}
        for number, (subject, node) in enumerate(asked):
            end = (node.end_lineno or 0, node.end_col_offset or 0)
            marks.setdefault(subject, []).extend(
                [
                    (node.lineno, node.col_offset, -end[1], f"reveal_type(({number}, "),
                    (*end, 0, "))[1]"),
                ]
            )
        texts = dict(self._texts)
        for subject, inserts in marks.items():
            lines = [line.encode() for line in subject.lines]
            for line, column, _, text in sorted(inserts, reverse=True):
                lines[line - 1] = text.encode().join(
                    [lines[line - 1][:column], lines[line - 1][column:]]
                )
            texts[subject.file] = b"\n".join(lines).decode()
        revealed = revealed_types(
            LazyTexts(texts, _text_of), [subject.file for subject in marks], self.version
        )
        types = {int(it[1]): it[2] for it in map(_REVEALED.fullmatch, revealed) if it}
        return [types.get(number, "Unknown") for number in range(len(asked))]

    def _named(self, name: str) -> list[Definition]:
        """The classes, functions and methods of this name, in the modules that ty is given."""
        return [
            Definition(module, section.owner, name, section)
            for module in self._definers.get(name, ())
            for section in module.outline.definitions[name]
        ]

    def _is_decorated_with(self, name: str, words: frozenset[str]) -> bool:
        """Whether some given definition of this name has one of these words in a decorator."""
        named = (
            it for each in self._definers.get(name, ()) for it in each.outline.definitions[name]
        )
        return any(word in each.decorators for each in named if each.start for word in words)

    def given_with(self, word: str) -> Iterator[Module]:
        """The modules that ty is given whose source has this word."""
        return (self.given[name] for name in self._given_words.by_index(word))

    def is_assigned(self, member: str) -> bool:
        """Whether some code sets an attribute of this name from outside its object."""
        near = (each.source.encode() for each in self.given_with(member))
        is_near = any(sets_from_outside(text, member) for text in near)
        return is_near or self.definitions.sources.is_set_from_outside(member)

    def declaration(self, said: Diagnostic) -> tuple[Module, int] | None:
        """The module and line of the function that a bad call is held against, if ty tells."""
        found = _DECLARED_AT.search(said.notes)
        file = found[1].replace(_RUN_TIME, ".py") if found else ""
        if found and file in self.subjects:
            return self.definitions.whole(self.subjects[file].module), int(found[2])
        module = self.given.get(dotted_name(f"/{file}", "/"))
        return (module, int(found[2])) if found and module else None

    def class_named(self, name: str, user: Module) -> Definition | None:
        """The class that ty means by a bare name."""
        near = self.definitions.resolve(self.definitions.whole(user), name)
        if isinstance(near, Definition) and near.is_class:
            return near
        found = [each for each in self.named(name) if each.is_class and not each.owner]
        return found[0] if len(found) == 1 else None

    def class_around(self, said: Diagnostic) -> Definition | None:
        """The top-level class whose method holds a diagnostic's line."""
        module = self.definitions.whole(self.subjects[said.file].module)
        holders = (each for each in module.outline.sections if said.line in each.lines)
        return next((defined_in(module, "", each.owner) for each in holders if each.owner), None)

    def around(self, said: Diagnostic) -> Surroundings:
        """Return the conditions, `try` blocks and function around a diagnostic's place."""
        return self.subjects[said.file].guards.around(said.line, said.column)

    def attribute_at(self, said: Diagnostic, name: str) -> tuple[Position, ast.Attribute] | None:
        """The use of the attribute `name` that a diagnostic points at."""
        subject = self.subjects[said.file]
        for at in subject.module.tree.positions({said.line}):
            node = at.node
            if not (isinstance(node, ast.Attribute) and node.attr == name):
                continue
            if (node.lineno, subject.column_of(node)) == (said.line, said.column):
                return at, node
        return None

    def text_at(self, said: Diagnostic) -> str:
        """The source line of a diagnostic, stripped."""
        return "".join(self.subjects[said.file].lines[said.line - 1 : said.line]).strip()

    def _analysis(self, files: Collection[str]) -> tuple[Analysis, dict[str, _RunTimeCopy]]:
        """Start ty on these files, and on the copies that some of them need.

        ty follows TYPE_CHECKING blocks, so a copy without them shows what Python will lack.
        """
        copies = {
            each.file.removesuffix(".py") + _RUN_TIME: _RunTimeCopy(
                each.file, each.guards.at_run_time(), each.guards.run_time_lines
            )
            for each in (self.subjects[file] for file in files)
            if each.module.excerpt is None and each.guards.differs_at_run_time
        }
        texts = {file: self.subjects[file].module for file in files} | self._texts
        texts |= {file: copy.text for file, copy in copies.items()}
        return Analysis(LazyTexts(texts, _text_of), [*files, *copies], self.version), copies

    @cached_property
    def _definers(self) -> dict[str, list[Module]]:
        """For each name, the given modules that have a class, function or method of that name."""
        definers: dict[str, list[Module]] = {}
        for module in self.given.values():
            for name in module.outline.definitions:
                definers.setdefault(name, []).append(module)
        return definers

    @cached_property
    def _given_words(self) -> WordSearch:
        return WordSearch(LazyTexts(self.given, lambda each: each.source.encode()))

    @cached_property
    def _texts(self) -> dict[str, Module | str]:
        """What ty is given for each module, by file name: its source, or a text in its place."""
        texts: dict[str, Module | str] = {}
        for each in (module for module in self.given.values() if module.path):
            texts[file_of(each)] = as_it_runs(each) if each.has_getattr else each
        return texts | {f"{file_of(each)}i": _HAS_EVERY_NAME for each in self._withheld()}

    def _withheld(self) -> Iterator[Module]:
        """The submodules that an `import a.b` names, and whose source ty is not given.

        Without a stub for each, ty would take all of `a` for unknown.
        """
        modules, users = self.definitions.modules, [it.module for it in self.subjects.values()]
        names = {name for each in (*self.given.values(), *users) for name in each.dotted_imports}
        for name in sorted(names):
            is_given = name in self.given and not self.given[name].is_compiled
            if top_of(name) in self.given and not is_given and modules.has(name):
                yield from filter(None, [modules.find(name)])


def _text_of(given: Module | str) -> str:
    return given if isinstance(given, str) else given.source


def _merged(found: list[Diagnostic], copies: Mapping[str, _RunTimeCopy]) -> list[Diagnostic]:
    """The diagnostics of the modules themselves, and those that only their copies show."""
    said = [each for each in found if each.file not in copies]
    places = {(each.file, each.line, each.column) for each in said}
    for each in found:
        copy = copies.get(each.file)
        if copy is None or (copy.original, each.line, each.column) in places:
            continue
        if each.line in copy.own_lines:
            said.append(replace(each, file=copy.original))
        elif each.kind is FindingKind.UNRESOLVED_NAME:
            said.append(replace(each, file=copy.original, notes=ONLY_FOR_TYPE_CHECKERS))
    return said


@lru_cache(1 << 2)
def _lines_of(source: str) -> list[str]:
    return source.split("\n")


def file_of(module: Module) -> str:
    """The path under which ty sees a module. An excerpt lies beside its full module."""
    stem = module.name.replace(".", "/") + ("/__init__" if module.folders else "")
    return f"{stem}.py" if module.excerpt is None else f"{stem}__excerpt.py"

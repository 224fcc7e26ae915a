"""Analyse the code before and after a change, and turn the new diagnostics into findings."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.decorated_calls import bad_decorated_calls
from topstitch.plan.findings.python.doubts import ANY_EXCEPTION, is_known_to_differ, may_be_expected
from topstitch.plan.findings.python.launches import bad_launches
from topstitch.plan.findings.python.modules import is_standard, top_of
from topstitch.plan.findings.python.outcomes import Confirmed, Undecided
from topstitch.plan.findings.python.outline import absolute, has_word
from topstitch.plan.findings.python.reach import (
    Reachability,
    asks_for_a_version,
    expects_import_error,
    is_under_condition,
    is_under_version_test,
)
from topstitch.plan.findings.python.returns import bad_unpackings
from topstitch.plan.findings.python.side import Side, Subject, TypeQuestion
from topstitch.plan.findings.python.tree import Position
from topstitch.plan.findings.python.undefined import undefined_lazy_imports
from topstitch.plan.findings.python.verdicts import Verdicts, is_about_a_name
from topstitch.results.findings import Finding, FindingKind

_ASKS_FOR_PRESENCE = re.compile(r"_available\b(?! *[<>])")
_EXPECTED = {
    "import-not-found": ("ModuleNotFoundError", "ImportError", *ANY_EXCEPTION),
    FindingKind.UNRESOLVED_IMPORT: ("ImportError", *ANY_EXCEPTION),
    FindingKind.UNRESOLVED_NAME: ("NameError",),
    FindingKind.MISSING_ATTRIBUTE: ("AttributeError",),
    FindingKind.BAD_CALL: ("TypeError",),
}

Check = Callable[[Subject, Sequence[Position]], Iterable[Diagnostic | TypeQuestion | Finding]]


@dataclass
class PythonFit:
    """The findings in changed Python, and what could not be checked."""

    findings: list[Finding] = field(default_factory=list)
    not_judged: list[tuple[str, str]] = field(default_factory=list)  # Pairs of a file and a note.


def compare(
    before: Side,
    after: Side,
    verdicts: Verdicts,
    changed_methods: Collection[str] = (),
    of_new_code: Sequence[Check] = (),
) -> PythonFit:
    """Report the problems that the code has after a change, and did not have before it.

    The checks `of_new_code` look only at what is new, so their results need no comparison.
    """
    runs = _Runs(before, after, verdicts)
    own, newly = _checked(after, runs.subjects(), changed_methods, of_new_code)
    also_new = after.concluded([each for each in newly if not isinstance(each, Finding)])
    ours = after.concluded(own)
    now = [*runs.now(), *ours]
    ours_before = before.concluded(_checked(before, _may_have(before, ours), changed_methods)[0])
    was = [*runs.was(), *ours_before]
    new = [*_new(before, was, after, now), *(it for it in also_new if not _is_guarded(after, it))]
    if new:
        after.definitions.modules.require_all_layers()

    fit = PythonFit([each for each in newly if isinstance(each, Finding)])
    sources = after.definitions.sources
    versioned = Reachability(sources, is_under_version_test)
    caught = Reachability(sources, expects_import_error, covers_functions=False)
    reported = set()
    for said in new:
        path = after.subjects[said.file].module.path or ""
        verdict = None if _is_unused_fallback(after, said, now, verdicts) else verdicts.on(said)
        reaches = [versioned, caught] if said.kind is FindingKind.UNRESOLVED_IMPORT else [versioned]
        if isinstance(verdict, Confirmed) and (
            _may_never_run(after, said, verdict, reaches) or _is_optional_import(after, said)
        ):
            verdict = Undecided(f"line {said.line}, which may not run here: {verdict.message}")
        # ty and a check of our own may both report one name.
        place = path, said.line, said.kind, *said.names[-1:]
        if verdict is None or (said.severity and place in reported):
            continue
        if isinstance(verdict, Undecided):
            fit.not_judged.append((path, verdict.what))
        else:
            reported.add(place)
            finding = Finding(verdict.severity, said.kind, path, said.line, verdict.message)
            is_own = verdict.package == after.subjects[said.file].module.top
            is_doubtful = finding.is_error and (
                may_be_expected(after, said, verdict)
                or (not is_own and is_known_to_differ(after, said, now))
            )
            fit.findings.append(finding.as_warning() if is_doubtful else finding)
    return fit


class _Runs:
    """ty's runs on both sides. The earlier is analysed only if there is something to compare."""

    def __init__(self, before: Side, after: Side, verdicts: Verdicts):
        self._before, self._after, self._verdicts = before, after, verdicts
        self._now: list[Diagnostic] | None = None
        after.start(after.subjects)
        if _will_compare_all(before, after):
            before.start(sorted(before.subjects))

    def subjects(self) -> Iterator[Subject]:
        """Yield the modules for our own checks, and start the second run once the first ends."""
        for subject in self._after.subjects.values():
            if self._after.is_idle:
                self.now()
            yield subject

    def now(self) -> list[Diagnostic]:
        """ty's diagnostics after the change that may be faults. This starts the second run."""
        if self._now is None:
            said = _diagnostics(self._after, self._after.subjects)
            self._now = [each for each in said if not self._verdicts.is_never_a_fault(each)]
            self._before.start(_compared_files(self._before, self._now))
        return self._now

    def was(self) -> list[Diagnostic]:
        """ty's diagnostics before the change, in the files that may have had the same."""
        return _diagnostics(self._before, _compared_files(self._before, self.now()))


def _will_compare_all(before: Side, after: Side) -> bool:
    """Whether all of the earlier side will be analysed, so that both runs of ty can overlap.

    It will if it has only patched modules, and one imports what the layers in view lack.
    """
    imported = (
        origin.module
        for subject in after.subjects.values()
        for origins in subject.module.outline.imports.values()
        for origin in origins
    )
    has = after.definitions.modules.has
    is_all_patched = all(each.module.excerpt is None for each in before.subjects.values())
    return is_all_patched and not all(is_standard(name) or has(name) for name in imported)


def _checked(
    side: Side, subjects: Iterable[Subject], changed: Collection[str], further: Sequence[Check] = ()
) -> tuple[list[Diagnostic | TypeQuestion], list[Diagnostic | TypeQuestion | Finding]]:
    """What our checks of interfaces find in these modules, and what the `further` checks find.

    All of them see a module before the next is parsed, since its tree is sixty times its source.
    """
    own: list[Diagnostic | TypeQuestion] = []
    others: list[Diagnostic | TypeQuestion | Finding] = []
    for subject in subjects:
        positions = subject.positions()
        others += (found for check in further for found in check(subject, positions))
        own += bad_unpackings(side, subject, positions, changed)
        for own_check in (bad_launches, bad_decorated_calls, undefined_lazy_imports):
            own += own_check(side, subject, positions)
    return own, others


def _diagnostics(side: Side, files: Collection[str]) -> list[Diagnostic]:
    """ty's diagnostics for these files, as far as they are about what the image has."""
    said = (each for each in side.diagnostics(files) if is_about_a_name(each))
    return [each for each in said if not _is_only_withheld(side, each)]


def _compared_files(before: Side, now: list[Diagnostic]) -> list[str]:
    """The files of these diagnostics, and the patched ones, from which a line may have moved."""
    files = {each.file for each in now}
    files |= {file for file, it in before.subjects.items() if now and it.module.excerpt is None}
    return sorted(files & before.subjects.keys())


def _may_have(before: Side, ours: list[Diagnostic]) -> list[Subject]:
    """The earlier modules in which our own checks may find one of these diagnostics."""
    names = {each.names[0].rpartition(".")[2] for each in ours}
    places = {each.file for each in ours}
    subjects = (before.subjects[file] for file in _compared_files(before, ours))
    return [
        each
        for each in subjects
        if each.file in places or any(name in each.module.source for name in names)
    ]


def _is_only_withheld(side: Side, said: Diagnostic) -> bool:
    """Whether an import fails only because ty was not given a module that the image has."""
    if said.rule != "import-not-found":
        return False
    name = absolute(next(iter(said.names), "."), side.subjects[said.file].module.package)
    return side.definitions.modules.has(name)


def _new(
    before: Side, was: list[Diagnostic], after: Side, now: list[Diagnostic]
) -> Iterator[Diagnostic]:
    """The unguarded diagnostics that the base did not have, wherever their lines have moved."""
    # Finding guards takes a parse, so first drop identical diagnostics in untouched files.
    same = {
        each
        for each in set(was) & set(now)
        if before.subjects[each.file] is after.subjects[each.file]
    }
    now = [each for each in now if each not in same and not _is_guarded(after, each)]
    messages = {each.message for each in now}
    was = [each for each in was if each.message in messages and each not in same]
    was = [each for each in was if not _is_guarded(before, each)]
    earlier = Counter((each.file, each.message, before.text_at(each)) for each in was)
    moved = []
    for each in now:
        key = (each.file, each.message, after.text_at(each))
        earlier[key] -= 1
        moved += [each] if earlier[key] < 0 else []
    # What is left may be a line that was reworded, or that went to another file.
    left = Counter[str]()
    for (_, message, _), count in earlier.items():
        left[message] += max(count, 0)
    for each in moved:
        left[each.message] -= 1
        if left[each.message] < 0:
            yield each


def _is_guarded(side: Side, said: Diagnostic) -> bool:
    """Whether the code never runs, or expects this failure."""
    if said.kind is FindingKind.SYNTAX:
        return False
    around = side.around(said)
    if said.line in side.subjects[said.file].guards.type_checking_lines:
        return True
    if around.is_unevaluated_annotation(side.version):
        return True
    # An optional package that is missing is often reported by raising anew.
    expected = _EXPECTED.get(said.rule) or _EXPECTED[said.kind]
    package = top_of(said.names[0]) if said.rule == "import-not-found" and said.names else ""
    is_foreign = package not in ("", side.subjects[said.file].module.top)
    if around.is_caught(*expected, may_reraise=is_foreign):
        return True
    if said.kind is FindingKind.UNRESOLVED_NAME:
        return False
    # An object that has one attribute is taken to have those that go with it.
    is_attribute = said.kind is FindingKind.MISSING_ATTRIBUTE
    uses = (f"{it}.{name}" for it in around.probed for name in said.names if is_attribute)
    if any(has_word(side.text_at(said), each) for each in uses):
        return True
    return around.asks_for([*said.names[-1:], *([package] if is_foreign else [])])


def _is_unused_fallback(
    side: Side, said: Diagnostic, everything: list[Diagnostic], verdicts: Verdicts
) -> bool:
    """Whether an import is in the `except` of a `try` that does not fail."""
    tried = side.around(said).tried_first if said.kind is FindingKind.UNRESOLVED_IMPORT else None
    if tried is None:
        return False
    first = [each for each in everything if each.file == said.file and each.line in tried]
    return not any(isinstance(verdicts.on(each), Confirmed) for each in first)


def _may_never_run(
    side: Side, said: Diagnostic, fault: Confirmed, reaches: list[Reachability]
) -> bool:
    """Whether the faulty code runs only with another version of a package, or an optional one."""
    if said.kind in (FindingKind.SYNTAX, FindingKind.UNRESOLVED_NAME):
        return False
    module, around = side.subjects[said.file].module, side.around(said)
    is_own = fault.package == module.top
    asks_for_presence = any(map(_ASKS_FOR_PRESENCE.search, around.conditions))
    # A package's own names are there or not, whatever else is.
    may_be_absent = not (fault.is_universal or (is_own and said.rule != "import-not-found"))
    if said.kind is FindingKind.UNRESOLVED_IMPORT and asks_for_presence and may_be_absent:
        return True
    if asks_for_a_version(module, around.conditions):
        return True
    # A distant test or `except` says nothing about a misfit within the module's own package.
    whole = side.definitions.whole(module)
    return not is_own and any(each.is_behind_test(whole, around) for each in reaches)


def _is_optional_import(side: Side, said: Diagnostic) -> bool:
    """Whether a missing package is looked for with `find_spec`, and loaded under a condition."""
    if said.rule != "import-not-found" or not (said.names and said.names[0].isidentifier()):
        return False
    package, sources = said.names[0], side.definitions.sources
    if not sources.matching(package, rf"""find_spec\(["']{package}["']"""):
        return False
    conditional = Reachability(sources, is_under_condition, covers_functions=False)
    module = side.definitions.whole(side.subjects[said.file].module)
    return conditional.is_behind_test(module, side.around(said))

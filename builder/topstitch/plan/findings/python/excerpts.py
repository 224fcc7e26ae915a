"""The part of a module that some of its sections need, with every line in its place.

A changed signature can have a thousand users. Analysing an excerpt of each costs a small share of
analysing the whole files.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.outline import ModuleOutline, SourceSection

# In characters, for one analysis. It is about a fifth of vLLM.
MOST_EXCERPTS = 6 << 20
_CONTINUES = re.compile(r"(?:else|elif|except|finally)\b")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")


def excerpt_of(module: Module, sections: Sequence[SourceSection]) -> Module:
    """Cut a module down to these sections and the top-level statements that bind their names."""
    outline, starts = module.outline, {section.lines.start for section in sections}
    statements = _statements(outline)
    binders = defaultdict(list)
    for number, statement in enumerate(statements):
        for name in _bound_by(statement, outline):
            binders[name].append(number)
    kept = [
        number
        for number, statement in enumerate(statements)
        if any(section.lines.start in starts for section in statement)
    ]
    kept += [*binders["*"], *binders["annotations"]]
    seen = set(kept)
    for number in kept:
        names = {name for each in statements[number] for name in _NAME.findall(each.text)}
        for binder in {
            binder for name in names & binders.keys() for binder in binders[name]
        } - seen:
            seen.add(binder)
            kept.append(binder)
    source, lines = module.source.split("\n"), list[str]()
    for number in sorted(seen):
        first, end = statements[number][0].lines.start, statements[number][-1].lines.stop
        lines += [*[""] * (first - 1 - len(lines)), *source[first - 1 : end - 1]]
    return replace(module, excerpt="\n".join(lines) + "\n")


def _statements(outline: ModuleOutline) -> list[list[SourceSection]]:
    """Group a module's sections into whole top-level statements."""
    statements: list[list[SourceSection]] = []
    for section in outline.sections:
        if statements and (section.indent or _CONTINUES.match(section.text)):
            statements[-1].append(section)
        else:
            statements.append([section])
    return statements


def _bound_by(statement: list[SourceSection], outline: ModuleOutline) -> Iterator[str]:
    """The names that a top-level statement defines, imports or assigns."""
    if statement[0].name:
        yield statement[0].name
        return
    for section in statement:
        yield section.name
        if "import" in section.text:
            yield from (name for name, _ in outline.imports_in(section.text))
        yield from (name for name, _ in section.assignments())

"""Merge a file's top-level imports by the names that they bind, and not by their lines."""

import ast
import posixpath
import symtable
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from topstitch.authoring.python_merge.source import Source, parse, span_of


@dataclass(frozen=True)
class ImportedName:
    """One name of an import statement, with its module and alias."""

    module: str | None  # With its leading dots. None for a plain `import`.
    name: str
    alias: str | None

    @property
    def bound(self) -> str:
        """The name that the import binds in the module."""
        return self.alias or self.name.partition(".")[0]

    def __str__(self) -> str:
        start = "import" if self.module is None else f"from {self.module} import"
        return f"{start} {self.name}" + (f" as {self.alias}" if self.alias else "")


def with_import_changes(before: Source, after: Source, onto: Source) -> Source | None:
    """Make `after`'s changes to the imports in `onto`. None if a name would get two meanings."""
    old, new = _imports(before), _imports(after)
    added = [each for each in new if each not in old]
    result = onto
    for gone in (each for each in old if each not in new):
        without = _without(result, gone)
        is_replaced = any(each.bound == gone.bound for each in added)
        if without and (is_replaced or gone.bound not in unbound_names(without)):
            result = without
    for each in added:
        present = _imports(result)
        if each in present:
            continue
        rivals = (it for it in present if it.bound == each.bound and it not in new)
        # `import a.b` and `import a.c` both bind `a`, to the same module.
        is_taken = any(it.module or it.alias or each.module or each.alias for it in rivals)
        extended = _with(result, each, list(new))
        if is_taken or each.bound in result.definitions or extended is None:
            return None
        result = extended
    return _reordered(result, list(old), list(new))


def _reordered(
    source: Source, old: Sequence[ImportedName], new: Sequence[ImportedName]
) -> Source | None:
    """The file with each two imports that a change swaps in their new order, or else None.

    An import runs its module, so the order may be the very fix. No other two may change places.
    """
    pairs = _ordered_pairs([each for each in new if each in old])
    swapped = [pair for pair in pairs if old.index(pair[0]) > old.index(pair[1])]
    result = source
    for first, second in reversed(swapped):
        if _precedes(second, first, result):
            without = _without(result, second)
            moved = without and _with(without, second, [first, second])
            if not moved or _changes_sides(second, source, moved):
                return None
            result = moved
    if result is source:
        return source
    was, now = (set(_ordered_pairs(list(_imports(each)))) for each in (source, result))
    return result if was - now == was & {(second, first) for first, second in swapped} else None


def _ordered_pairs(imports: Sequence[ImportedName]) -> list[tuple[ImportedName, ImportedName]]:
    """Each two of these imports in their order, unless both take names from one module."""
    pairs = combinations(imports, 2)
    return [(one, other) for one, other in pairs if not one.module or one.module != other.module]


def _precedes(one: ImportedName, other: ImportedName, source: Source) -> bool:
    """Whether a file has both imports, in this order."""
    return [each for each in _imports(source) if each in (one, other)] == [one, other]


def misplaces_imports(before: Source, side: Source, result: Source) -> bool:
    """Whether a merge left an import that one side added or moved on the wrong side of code."""
    old = _imports(before)
    placed = (it for it in _imports(side) if it not in old or _changes_sides(it, before, side))
    return any(_changes_sides(each, side, result) for each in placed)


def _changes_sides(imported: ImportedName, one: Source, other: Source) -> bool:
    """Whether two files have an import on different sides of a statement that both have."""
    sides = []
    for source in (one, other):
        if not (own := _imports(source).get(imported)):
            return False
        code = (it for it in source.tree.body if not isinstance(it, ast.Import | ast.ImportFrom))
        sides.append({source.text(span_of(it)): it.lineno < own.lineno for it in code})
    return any(sides[1].get(text, is_above) != is_above for text, is_above in sides[0].items())


def imports_by_name(source: Source, name: str, seen_from: str) -> dict[str, set[ImportedName]]:
    """The imports of the file `name` by the name that they bind, written for another file."""
    found: dict[str, set[ImportedName]] = {}
    for each in _imports(source):
        found.setdefault(each.bound, set()).add(_as_seen_from(seen_from, each, name))
    return found


def with_needed_imports(
    name: str, merged: Source, onto: Source, origins: Sequence[tuple[str, Source]]
) -> tuple[Source, list[ImportedName]]:
    """Add the imports from `origins` that a merged file's new code needs. Returns both."""
    lacking = unbound_names(merged)
    if not any(each.bound in lacking for _, origin in origins for each in _imports(origin)):
        return merged, []
    lacking -= unbound_names(onto)
    brought = []
    for origin_name, origin in origins:
        order = list(_imports(origin))
        for each in [each for each in order if each.bound in lacking]:
            wanted = _as_seen_from(name, each, origin_name)
            if extended := _with(merged, wanted, order):
                merged = extended
                brought.append(wanted)
        lacking -= {each.bound for each in brought}
    return merged, brought


def unbound_names(source: Source) -> set[str]:
    """The global names that a file reads and never binds, builtins included."""
    if any(each.name == "*" for each in _imports(source)):
        return set()
    try:
        with warnings.catch_warnings(action="ignore"):
            top = symtable.symtable(source.data.decode("utf-8-sig", "replace"), "merged", "exec")
    except SyntaxError:
        return set()
    read, bound, tables = set(), set(), [top]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_assigned() or symbol.is_imported():
                if table is top or symbol.is_declared_global():
                    bound.add(symbol.get_name())
            elif symbol.is_referenced() and (table is top or symbol.is_global()):
                read.add(symbol.get_name())
    return read - bound


def _imports(source: Source) -> dict[ImportedName, ast.stmt]:
    """Map each name that a module imports at its top level to the statement that does so."""
    return {each: node for node in source.tree.body for each in _names_in(node)}


def _names_in(node: ast.stmt) -> Iterator[ImportedName]:
    """Yield the names that a statement imports, if it is an import."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        module = None if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        yield from (ImportedName(module, each.name, each.asname) for each in node.names)


def _as_seen_from(name: str, imported: ImportedName, origin: str) -> ImportedName:
    """Rewrite an import of the file `origin` for the file `name`.

    A relative import becomes absolute if the two files are in different folders.
    """
    module = imported.module or ""
    level = len(module) - len(module.lstrip("."))
    if not level or posixpath.dirname(name) == posixpath.dirname(origin):
        return imported
    parts = [*origin.split("/")[:-level], module[level:]]
    return replace(imported, module=".".join(filter(None, parts)))


def _with(source: Source, new: ImportedName, order: Sequence[ImportedName]) -> Source | None:
    """The file with one more import, below the nearest one that precedes it in `order`."""
    present = _imports(source)
    earlier = order[: order.index(new)] if new in order else order
    above = next((present[each] for each in reversed(earlier) if each in present), None)
    code = [line.index for line in source.lines if line.code]
    at = span_of(above).stop if above else next(iter(code), len(source.texts))
    futures = (span_of(node).stop for it, node in present.items() if it.module == "__future__")
    at = max([at, *futures])
    return _spliced(source, range(at, at), [new])


def _without(source: Source, gone: ImportedName) -> Source | None:
    """The file without one imported name. None if that import cannot be removed by lines."""
    node = _imports(source).get(gone)
    if node is None or not source.lines[node.lineno - 1].is_import:
        return None
    return _spliced(source, span_of(node), [each for each in _names_in(node) if each != gone])


def _spliced(source: Source, span: range, names: Sequence[ImportedName]) -> Source | None:
    """The file with the lines of `span` replaced by these imports. None if that does not parse."""
    end = b"\r\n" if b"\r\n" in source.data else b"\n"
    lines = [str(each).encode() + end for each in names]
    return parse(b"".join([*source.texts[: span.start], *lines, *source.texts[span.stop :]]))

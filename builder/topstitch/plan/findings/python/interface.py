"""The names of a module whose users a change may break."""

from collections.abc import Iterable
from dataclasses import dataclass

from topstitch.plan.findings.python.lazy_names import lazy_names
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.outline import ModuleOutline, SourceSection
from topstitch.plan.findings.python.signatures import Signature


@dataclass(frozen=True)
class ChangedNames:
    """The names in one module that a change removes, or whose interface it alters."""

    of_module: frozenset[str] = frozenset()  # "" stands for the module itself.
    of_classes: frozenset[str] = frozenset()  # Methods and attributes.
    removed: frozenset[tuple[str, str]] = frozenset()  # Removed members, as (class, name).

    def __bool__(self) -> bool:
        return bool(self.of_module or self.of_classes)


def changed_names(old: Module, new: Module) -> ChangedNames:
    """The names that are gone, take other arguments, or return another number of values."""
    before, after = old.outline, new.outline
    was, now = before.sections_not_in(after), after.sections_not_in(before)
    removed = _defined(before, was) - _defined(after, after.sections)
    changed = set(removed)
    successors = {(section.owner, section.name): section for section in now}
    for section in was:
        successor = successors.get((section.owner, section.name))
        if section.name and successor and not _serves_the_same(old, section, new, successor):
            changed.add((section.owner, section.name))
    # A new method can hide an inherited one, and a name can now be imported from elsewhere.
    if constructors := {(each.owner, each.name) for each in now if each.name == "__init__"}:
        changed |= constructors - _defined(before, before.sections)
    changed |= {
        ("", name)
        for name in before.imports.keys() & after.imports.keys()
        if not set(before.imports[name]) & set(after.imports[name])
    }
    changed |= {("", name) for name in before.definitions.keys() - after.definitions.keys()}
    if (table := lazy_names(old)) and (new_table := lazy_names(new)):
        changed |= {("", name) for name in table.names - new_table.names}
    constructed = {owner for owner, name in changed if name in ("__init__", "__new__")}
    return ChangedNames(
        frozenset({name for owner, name in changed if not owner} | constructed),
        frozenset(name for owner, name in changed if owner and not name.startswith("__")),
        frozenset((owner, name) for owner, name in removed if owner),
    )


def _defined(outline: ModuleOutline, sections: Iterable[SourceSection]) -> set[tuple[str, str]]:
    """The names that these sections define, as (class, name), with "" for the top level."""
    names: set[tuple[str, str]] = set()
    for section in sections:
        if section.name:
            names.add((section.owner, section.name))
        else:
            bound = outline.imports_in(section.text)
            names.update(("", f"*{it.module}" if name == "*" else name) for name, it in bound)
        owner = section.name if section.keyword == "class" else section.owner
        names.update((owner, name) for name, _ in section.assignments())
    return names


def _serves_the_same(old: Module, was: SourceSection, new: Module, now: SourceSection) -> bool:
    """Whether a changed class or function still accepts every use that the old one did."""
    if was.decorators.split() != now.decorators.split():
        return False
    if was.keyword == "class":
        fields = [[(n, "=" in value) for n, value in each.assignments()] for each in (was, now)]
        kept, added = fields[1][: len(fields[0])], fields[1][len(fields[0]) :]
        return was.heading == now.heading and kept == fields[0] and all(d for _, d in added)
    place = was.owner, was.name
    namesakes = (it for each in (old, new) for it in each.outline.definitions[was.name])
    headings = {each.heading for each in namesakes if each.owner == was.owner}
    shape = new.return_shape(*place)
    if shape is None and len(headings) == 1:
        return True
    first, second = old.function(*place), new.function(*place)
    if first is None or second is None:
        return was.heading == now.heading
    earlier = old.return_shape(*place) if shape else None
    is_reshaped = shape is not None and (earlier is None or earlier.counts != shape.counts)
    return not is_reshaped and Signature.of(second).takes_all_of(Signature.of(first))

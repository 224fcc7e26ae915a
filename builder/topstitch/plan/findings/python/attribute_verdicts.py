"""How certain it is that an object lacks an attribute, where ty says that its class does."""

import re
from collections.abc import Mapping

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.built_names import is_built
from topstitch.plan.findings.python.definitions import Definition, base_nodes
from topstitch.plan.findings.python.interface import ChangedNames
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.monkey_patches import is_lent, sets_own_names
from topstitch.plan.findings.python.outcomes import Confirmed, Verdict
from topstitch.plan.findings.python.receivers import constructed_classes
from topstitch.plan.findings.python.side import Side
from topstitch.plan.findings.python.tree import last_name
from topstitch.plan.findings.python.typos import meant_method
from topstitch.results.findings import Severity


class AttributeVerdicts:
    """Decides on missing attributes, by looking for other code that may give an object one."""

    def __init__(self, side: Side, changes: Mapping[str, ChangedNames], tops: frozenset[str]):
        """`changes` has an entry for each patched module, and `tops` the changed packages."""
        self._side, self._changes, self._tops = side, changes, tops
        self._definitions, self._sources = side.definitions, side.definitions.sources

    def on(self, said: Diagnostic, kind: str, member: str, user: Module) -> Verdict:
        """The verdict on an attribute that ty could not find on a class or its instance.

        Any code may give an object an attribute, so only a removed one or a typo is an error.
        """
        is_own = kind in ("Self@", "<super")
        owner = self._side.class_around(said) if is_own else self._side.class_named(kind, user)
        if owner is None:
            return None
        lineage = [each for each in self._definitions.lineage(owner) if each]
        is_removed = any(self._has_lost(each, member) for each in lineage)
        is_elsewhere = self._side.is_assigned(member) or self._subclass_has(owner, member, kind)
        is_elsewhere = is_elsewhere or is_built(member, user, lineage)
        if is_removed:
            is_likely = is_elsewhere or self._may_have(said, lineage, member, is_own)
            message = f"`{member}` is used here, but its class no longer has it"
            severity = Severity.WARNING if is_likely else Severity.ERROR
            return Confirmed(severity, message, owner.module.top)
        # An object that fits a protocol usually has more than the protocol lists.
        if not is_own and "Protocol" in map(last_name, base_nodes(owner)):
            is_elsewhere |= self._some_class_has(member, owner.module.top)
        if is_elsewhere or re.search(rf"""["']{member}["']""", user.source):
            return None
        what = f"the bases of `{owner}` have" if kind == "<super" else f"`{owner}` has"
        message = f"{what} no attribute `{member}`"
        if meant := self._meant(said, lineage, member, is_own, user):
            message += f"; did you mean `{meant}`?"
        return Confirmed(Severity.ERROR if meant else Severity.WARNING, message, owner.module.top)

    def _meant(
        self, said: Diagnostic, lineage: list[Definition], member: str, is_own: bool, user: Module
    ) -> str | None:
        """The method for which a member is a typo, if the object's class is certain."""
        sections = ((it.name, s) for it in lineage for s in it.module.outline.sections)
        methods = {each.name for owner, each in sections if each.owner == owner}
        packages = {each.module.top for each in lineage}
        meant = meant_method(member, methods, user, self._sources, packages)
        is_certain = (
            meant
            and None not in self._definitions.lineage(lineage[0])
            and (is_own or self._constructed(said, member))
            and not self._may_have(said, lineage, member, is_own)
        )
        return meant if is_certain else None

    def _constructed(self, said: Diagnostic, member: str) -> list[Definition]:
        """All classes of the object that lacks a member, or an empty list if they are unknown."""
        found, module = self._side.attribute_at(said, member), self._side.subjects[said.file].module
        if found is None:
            return []
        return constructed_classes(self._definitions, module, found[0], found[1].value)

    def _may_have(
        self, said: Diagnostic, lineage: list[Definition], member: str, is_own: bool
    ) -> bool:
        """Whether an object may have a member that its class lacks.

        A base may set it unseen by ty, its class may set computed names, or
        it may be of another class than ty infers.
        """
        owner, made = lineage[0], [] if is_own else self._constructed(said, member)
        lineage = [*lineage, *(it for each in made for it in self._definitions.lineage(each) if it)]
        if any({member, "__getattr__"} & each.members for each in lineage):
            return True
        if any(sets_own_names(each) for each in lineage if each.module.top in self._tops):
            return True
        method = self._side.around(said).function or ""
        is_inferred = is_lent(self._sources, owner.name, method) if is_own else not made
        return is_inferred and self._some_class_has(member, owner.module.top)

    def _some_class_has(self, member: str, package: str) -> bool:
        """Whether any class in the searched packages, or in `package`, defines this member."""
        modules = self._sources.matching(member, rf"{member} *[(:=,]", package)
        classes = (it for module in modules for it in module.outline.members.items())
        return any(owner and member in members for owner, members in classes)

    def _has_lost(self, owner: Definition, member: str) -> bool:
        """Whether the patches removed this member from the class."""
        return (owner.name, member) in self._changes.get(owner.module.name, ChangedNames()).removed

    def _subclass_has(self, owner: Definition, member: str, kind: str) -> bool:
        """Whether a subclass defines the member, or takes it from another base."""
        subclasses = self._definitions.subclasses(owner)
        relatives = {each for it in subclasses for each in self._definitions.lineage(it)}
        if kind == "<super":
            relatives -= {owner, *subclasses}
        return any(each is None or member in each.members for each in relatives)

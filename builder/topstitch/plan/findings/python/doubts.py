"""Signs in the code around a fault that its authors expect it, which make it only likely."""

import re

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.modules import top_of
from topstitch.plan.findings.python.outline import chains
from topstitch.plan.findings.python.reach import (
    Reachability,
    is_under_condition,
    is_under_version_test,
)
from topstitch.plan.findings.python.side import Side
from topstitch.results.findings import FindingKind

ANY_EXCEPTION = ("", "Exception", "BaseException")
_SAID_TO_BE_DEFINED = re.compile(r"#.*(?:\bF821\b|name-defined|undefined-variable)")
# ty follows the first two itself, and the last asks only how the module was started.
_NOT_THE_ENVIRONMENT = re.compile(r"sys\.version_info|TYPE_CHECKING|__name__")


def may_be_expected(side: Side, said: Diagnostic, is_own: bool) -> bool:
    """Whether the code around a fault may avoid it or cope with it.

    `is_own` says that the code misuses its own package, which no other environment would mend.
    """
    if said.kind is FindingKind.SYNTAX:
        return False
    if side.around(said).is_caught(*ANY_EXCEPTION):
        return True
    if said.kind is FindingKind.UNRESOLVED_NAME:
        return bool(_SAID_TO_BE_DEFINED.search(side.text_at(said)))
    # A package's compiled and generated modules differ from one platform to the next.
    may_differ = not is_own or said.rule == "import-not-found"
    return _is_probed(side, said) or (may_differ and _depends_on_environment(side, said))


def is_known_to_differ(side: Side, said: Diagnostic, others: list[Diagnostic]) -> bool:
    """Whether a fault runs only under conditions, in a module that has it under a version test too.

    Its authors know that versions differ here, so their conditions may rule this one out.
    """
    module = side.definitions.whole(side.subjects[said.file].module)
    twins = (it for it in others if (it.file, it.message) == (said.file, said.message))
    if not any(is_under_version_test(module, side.around(each)) for each in twins):
        return False
    conditional = Reachability(side.definitions.sources, is_under_condition, covers_functions=False)
    return conditional.is_behind_test(module, side.around(said))


def _is_probed(side: Side, said: Diagnostic) -> bool:
    """Whether a place is under a condition, in a module that asks if the missing name is there."""
    if not side.around(said).is_conditional:
        return False
    source = side.definitions.whole(side.subjects[said.file].module).source
    names = "|".join(re.escape(name.rpartition(".")[2]) for name in said.names)
    quoted = rf"""["'](?:{names})["']"""
    asks = rf"(?:hasattr|getattr|supports\w*)\([^()]*{quoted}|{quoted} (?:not )?in "
    return bool(names and re.search(asks, source))


def _depends_on_environment(side: Side, said: Diagnostic) -> bool:
    """Whether a place runs only after a test that uses none of its function's variables.

    Such a test asks about the platform, a setting or what is installed, whatever it is called.
    """
    around = side.around(said)
    tests = (
        part
        for condition in (*around.conditions, *around.early_exits)
        for part in re.split(r"\b(?:and|or)\b", condition)
        if chains(part) and not _NOT_THE_ENVIRONMENT.search(part)
    )
    positions = side.subjects[said.file].module.tree.positions({said.line})
    at = max(positions, key=lambda each: len(each.functions), default=None)
    return any(not (at and any(at.is_local(top_of(it)) for it in chains(test))) for test in tests)

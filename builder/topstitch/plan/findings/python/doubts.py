"""Signs in the code around a fault that its authors expect it, which make it only likely."""

import re

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.guards import UNKNOWN_EXCEPTIONS
from topstitch.plan.findings.python.modules import top_of
from topstitch.plan.findings.python.outcomes import Confirmed
from topstitch.plan.findings.python.outline import chains, has_word
from topstitch.plan.findings.python.reach import (
    Reachability,
    is_under_condition,
    is_under_version_test,
)
from topstitch.plan.findings.python.side import Side
from topstitch.results.findings import FindingKind

ANY_EXCEPTION = ("", "Exception", "BaseException")
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
_SAID_TO_BE_DEFINED = re.compile(r"#.*(?:\bF821\b|name-defined|undefined-variable)")
_DECIDES = re.compile(r"\b(?:if|elif|while|return|and|not)\b")
# ty follows the first two itself, and the last asks only how the module was started.
_NOT_THE_ENVIRONMENT = re.compile(r"sys\.version_info|TYPE_CHECKING|__name__")


def may_be_expected(side: Side, said: Diagnostic, fault: Confirmed) -> bool:
    """Whether the code around a fault may avoid it or cope with it."""
    if said.kind is FindingKind.SYNTAX:
        return False
    around = side.around(said)
    if around.is_caught(*ANY_EXCEPTION, UNKNOWN_EXCEPTIONS):
        return True
    if said.kind is FindingKind.UNRESOLVED_NAME:
        return bool(_SAID_TO_BE_DEFINED.search(side.text_at(said)))
    if _is_probed(side, said):
        return True
    if fault.is_universal:
        return False
    # A package's compiled and generated modules differ from one platform to the next.
    if said.rule == "import-not-found":
        if around.is_caught(*_IMPORT_ERRORS, *ANY_EXCEPTION, may_reraise=True):
            return True
    elif fault.package == side.subjects[said.file].module.top:
        # No other environment mends a misuse of its own package, but another object may.
        return any(it != "self" and has_word(side.text_at(said), it) for it in around.probed if it)
    return bool(around.probed) or _depends_on_environment(side, said)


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
    around = side.around(said)
    if not (around.is_conditional and said.names):
        return False
    source = side.definitions.whole(side.subjects[said.file].module).source
    names = "|".join(re.escape(name.rpartition(".")[2]) for name in said.names)
    quoted = rf"""["'](?:{names})["']"""
    if re.search(rf"(?:hasattr|supports\w*)\([^()]*{quoted}|{quoted} (?:not )?in ", source):
        return True
    # `getattr` mostly fetches a value. It asks only if a test or a function's result depends on it.
    tests = " ".join([*around.conditions, *around.early_exits])
    for found in re.finditer(rf"getattr\([^()]*{quoted}", source):
        start = source[source.rfind("\n", 0, found.start()) + 1 : found.start()]
        variable = re.match(r"\s*(?:\w+\.)*(\w+)(?:: [^=]*)? = ", start)
        if (
            found[0] in tests
            or _DECIDES.search(start)
            or (variable and has_word(tests, variable[1]))
        ):
            return True
    return False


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

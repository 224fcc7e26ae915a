"""Find the part of a Python file that an edit's `within` names."""

import difflib

from ast_grep_py import SgNode

from topstitch.edits.outcome import Outcome, State
from topstitch.syntax.python import scopes
from topstitch.syntax.tree import span


def regions_named(root: SgNode, within: str | None) -> list[SgNode] | Outcome:
    """Find the definitions whose dotted name is `within`, or else ends in it.

    Without `within`, return the whole file. If nothing has that name, return a MISSING outcome.
    """
    if within is None:
        return [root]
    defined = list(scopes(root))
    found = [node for name, node in defined if name == within] or [
        node for name, node in defined if name.endswith(f".{within}")
    ]
    regions: list[SgNode] = []
    for node in found:
        if not regions or span(node)[0] >= span(regions[-1])[1]:
            regions.append(node)
    if regions:
        return regions
    names = [name for name, _ in defined]
    close = difflib.get_close_matches(within, names + [n.rpartition(".")[2] for n in names], 1)
    hint = f"; did you mean {close[0]}?" if close else ""
    return Outcome(State.MISSING, (f"{within} is not defined there{hint}",))

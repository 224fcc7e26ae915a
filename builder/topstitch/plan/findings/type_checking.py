"""Find edits that change only what type checkers read."""

from topstitch.edits.outline import differs_only_for_type_checkers
from topstitch.results.findings import Finding, FindingKind, Severity


def type_checking_finding(path: str, before: str, after: str, is_alone: bool) -> Finding | None:
    """A warning if a patch changes a file only inside `if TYPE_CHECKING:` blocks.

    `is_alone` says that the patch changes no other file.
    """
    if not differs_only_for_type_checkers(before.encode(), after.encode()):
        return None
    known = set(before.split("\n"))
    added = [(at, line) for at, line in enumerate(after.split("\n"), 1) if line not in known]
    # A patch that changes other files too may well need just a new import in such a block.
    if not is_alone and not any(":" in line or "=" in line for _, line in added):
        return None
    message = "the change is only in a `TYPE_CHECKING` block, which never runs"
    line = added[0][0] if added else None
    return Finding(Severity.WARNING, FindingKind.TYPE_CHECKING_ONLY, path, line, message)

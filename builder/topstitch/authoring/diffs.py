"""Write diffs that are proven to give the files that were asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from topstitch.authoring.snapshot import LiveFiles, Snapshot, changed_names, only
from topstitch.authoring.work_tree import scratch_tree
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff.parser import parse_diff
from topstitch.edits.outcome import Edit, State
from topstitch.errors import CheckError

# Among repeated lines, Git's usual three do not tell where a hunk belongs.
_CONTEXT_LINES = (3, 10, 50, 1 << 30)

_Options = tuple[str | None, tuple[str, ...]]


class UnwritableError(CheckError):
    """No diff can make this change, for instance because it breaks a file's syntax."""


@dataclass(frozen=True)
class NewDiff:
    text: bytes
    root: str | None = None
    exclude: tuple[str, ...] = ()

    @cached_property
    def edit(self) -> Diff:
        return Diff(parse_diff(self.text, Path("the new diff")), self.root, self.exclude)


def diffs_between(
    live: LiveFiles, wanted: Snapshot, names: Sequence[str], replaced: Edit | None = None
) -> tuple[NewDiff, ...]:
    """What turns these files into `wanted`: one diff for each package, and one for the rest.

    The `root` and `exclude` of a `replaced` diff are kept where they still work.
    """
    changed = changed_names(live.snapshot(names), only(wanted, names))
    kept = [(replaced.root, replaced.exclude)] if isinstance(replaced, Diff) else []
    diffs = []
    for top, group in groupby(sorted(changed, key=_top), _top):
        usual = [(None, ()), (top, ())] if top else [("/", ())]
        diffs.append(_proven_diff(live, wanted, list(group), [*kept, *usual]))
    return tuple(diffs)


def _top(name: str) -> str:
    return name.partition("/")[0]


def _proven_diff(
    live: LiveFiles, wanted: Snapshot, names: list[str], options: Sequence[_Options]
) -> NewDiff:
    with scratch_tree() as tree:
        for side, files in (("before", live.snapshot(names)), ("after", only(wanted, names))):
            paths = {name.lstrip("/"): file for name, file in files.items()}
            tree.commit(f"refs/heads/{side}", paths, side)
        for lines in _CONTEXT_LINES:
            text = tree.git("diff", "--binary", "--patience", f"-U{lines}", "before", "after", "--")
            for root, exclude in dict.fromkeys(options):
                diff = NewDiff(text, root, exclude)
                outcome, after = live.apply([diff.edit])
                if outcome.state is State.APPLIED and after.snapshot(names) == only(wanted, names):
                    return diff
    reasons = "; ".join(outcome.notes) or f"a diff cannot make the change to {', '.join(names)}"
    raise UnwritableError(reasons, "Correct the work tree, and run the command again.")

"""Which earlier patches a patch cannot apply without."""

from topstitch.edits.outcome import Locate, State
from topstitch.edits.stack import Patches, apply_stack
from topstitch.files.view import FileView


def needed_by_last(patches: Patches, files: FileView, locate: Locate) -> list[int] | None:
    """Return the indexes of the earlier patches that the last patch needs in order to apply.

    Return None if the last patch does not apply even after all of them.
    """
    outcomes, _ = apply_stack(patches, files, locate)
    if outcomes[-1].state is not State.APPLIED:
        return None
    paths, needed = {target.path for target in outcomes[-1].targets}, list[int]()
    for number in reversed(range(len(patches) - 1)):
        own = {target.path for target in outcomes[number].targets}
        if outcomes[number].state is State.APPLIED and own & paths:
            paths |= own
            needed.insert(0, number)
    for number in needed[::-1]:
        others = [each for each in needed if each != number]
        tried, _ = apply_stack([*(patches[each] for each in others), patches[-1]], files, locate)
        if all(outcome.state is State.APPLIED for outcome in tried):
            needed = others
    return needed

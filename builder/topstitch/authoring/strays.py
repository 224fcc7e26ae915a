"""Notice that a merge changed another Python definition than its change did."""

from dataclasses import replace

from topstitch.authoring.merge import Merge, MergeResult, with_renames_followed
from topstitch.authoring.python_merge.source import Source, changed_definitions, python_source
from topstitch.authoring.snapshot import Snapshot, only


def with_review_of_strays(wanted: Merge, trial: MergeResult, author: str) -> Merge:
    """The same merge, which a person must accept if its clean result `trial` has strays."""
    files = only(trial.files, trial.files.keys() - trial.new_homes)
    if trial.unresolved or not (found := strays(with_renames_followed(wanted), files)):
        return wanted
    review = f"the merge changes {', '.join(found)}, which {author} does not"
    return replace(wanted, review=f"{review}; check where it belongs")


def strays(wanted: Merge, files: Snapshot) -> list[str]:
    """The definitions that the result changes although the change does not.

    This happens when another definition has the same lines as the intended one.
    """
    found = []
    for before, after, onto, result in python_versions(wanted, files).values():
        meant = changed_definitions(before, after)
        may_be_renamed = any(each not in onto.definitions for each in meant)
        for each in changed_definitions(onto, result):
            if each not in meant and (each in before.definitions or not may_be_renamed):
                found.append(f"`{each}`")
    return found


def python_versions(wanted: Merge, files: Snapshot) -> dict[str, list[Source]]:
    """The three sides and the result, for each Python file that both sides changed."""
    found = {}
    for name, file in files.items():
        if file in (wanted.after.get(name), wanted.onto.get(name)):
            continue
        sources = [python_source(name, side) for side in (*wanted.versions(name), file)]
        if all(sources):
            found[name] = [source for source in sources if source]
    return found

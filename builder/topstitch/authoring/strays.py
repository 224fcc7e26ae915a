"""Notice that a merge changed another Python definition or branch than its change did."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from topstitch.authoring.merge import Merge, MergeResult, with_renames_followed
from topstitch.authoring.python_merge.source import (
    TELLING_LENGTH,
    Source,
    changed_definitions,
    python_source,
)
from topstitch.authoring.snapshot import Snapshot, only


def with_review_of_strays(wanted: Merge, trial: MergeResult, author: str) -> Merge:
    """The same merge, which a person must accept if its clean result `trial` has strays."""
    files = only(trial.files, trial.files.keys() - trial.new_homes)
    if trial.unresolved or not (found := strays(with_renames_followed(wanted), files)):
        return wanted
    review = f"the merge changes {', '.join(found)}, which {author} does not"
    return replace(wanted, review=f"{review}; check where it belongs")


def strays(wanted: Merge, files: Snapshot) -> list[str]:
    """The definitions and branches that the result changes although the change does not.

    This happens when another one has the same lines as the intended one.
    """
    found = []
    for before, after, onto, result in python_versions(wanted, files).values():
        meant = changed_definitions(before, after)
        may_be_renamed = any(each not in onto.definitions for each in meant)
        for each in changed_definitions(onto, result):
            if each not in meant and (each in before.definitions or not may_be_renamed):
                found.append(f"`{each}`")
        branches = dict.fromkeys(_with_stray_branches(before, after, onto, result))
        found += [f"a branch of `{each}`" for each in branches if each in meant]
    return found


def _with_stray_branches(
    before: Source, after: Source, onto: Source, result: Source
) -> Iterator[str]:
    """The definitions in which the result edits a block that the change has too, and leaves alone.

    A condition that only the base has proves nothing, since it may have been reworded.
    """
    old, new, base, merged = map(_code_by_block, (before, after, onto, result))
    for blocks, lines in base.items():
        if blocks in old and old[blocks] == new[blocks] and lines != merged[blocks]:
            kept = "".join(f"\n{line}" for line in old[blocks]) + "\n"
            edits = SequenceMatcher(None, lines, merged[blocks], autojunk=False).get_opcodes()
            for kind, start, stop, _, _ in edits:
                around = "\n".join(lines[max(start - 1, 0) : stop + 1])
                if kind != "equal" and len(around) >= TELLING_LENGTH and f"\n{around}\n" in kept:
                    names = [each for each in blocks if each.isidentifier()]
                    yield from (".".join(names[: at + 1]) for at in range(len(names)))


def _code_by_block(source: Source) -> defaultdict[tuple[str, ...], list[str]]:
    """The lines of code that stand directly in each block."""
    found = defaultdict(list)
    for line in source.lines:
        if line.code:
            found[line.blocks].append(line.code.strip())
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

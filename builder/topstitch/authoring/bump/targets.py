"""Decide which base of a recipe moves where."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, did_you_mean
from topstitch.oci.reference import (
    TAG,
    ArchiveReference,
    ImageReference,
    LayoutReference,
    parse_argument,
    parse_reference,
)
from topstitch.plan.plan import open_base
from topstitch.recipe.lock import Lock, read_lock
from topstitch.recipe.recipe import Recipe
from topstitch.tracking.releases import later_releases
from topstitch.tracking.tags import parse_tag


@dataclass(frozen=True)
class BaseMove:
    """The old and the new reference of one of a recipe's bases. They may be the same."""

    old: ImageReference  # With its digest, if the lock or the recipe holds one.
    written: str  # The new base as the recipe will write it.
    named: ImageReference  # `written`, parsed.
    digest: str

    @property
    def new(self) -> ImageReference:
        """The new base's reference, pinned to its digest."""
        return self.named.at(self.digest)


def require_patches(recipes: Sequence[Recipe], names: Sequence[str]) -> None:
    """Raise an error unless each of these names is a patch of some recipe."""
    known = sorted({patch.name for recipe in recipes for patch in recipe.patches})
    for name in (name for name in names if name not in known):
        remedy = did_you_mean(name, known) or f"There are: {', '.join(known) or 'none'}."
        raise InputError(f"there is no patch {name} to drop", remedy)


def plan_all_moves(
    recipes: Sequence[Recipe],
    to: str | None,
    base: str | None,
    reader: BaseReader,
) -> list[list[BaseMove]]:
    """Plan each recipe's moves. Recipes that `to` and `base` do not select keep their bases."""
    meant, moves = _selected_recipes(recipes, to, base), []
    for recipe in recipes:
        targets = _targets(recipe, to, base, reader) if recipe.file in meant else {}
        moves.append(_plan_moves(recipe, read_lock(recipe.lock_file), targets, to, reader))
    return moves


def _selected_recipes(recipes: Sequence[Recipe], to: str | None, base: str | None) -> set[Path]:
    """The files of the recipes that `--to` and `--base` select. Raises an error if ambiguous."""
    if base is not None:
        recipes = [each for each in recipes if each.has_base(base)] or recipes[:1]
    if to is None or len(recipes) == 1:
        return {recipe.file for recipe in recipes}
    pairs = [(r, r.bases[r.base_index(base) if base else _index_to_move(r, to)]) for r in recipes]
    pairs = [(r, named) for r, named in pairs if named.name == _repository(r, to)] or pairs
    pairs = [(r, named) for r, named in pairs if _is_in_family(named, to)] or pairs
    # A tag of one project, such as v0.5.2, may by chance be an old release of another.
    if len({Path(named.name).name for _, named in pairs}) > 1 and not (
        TAG.fullmatch(to) and len({named.tag for _, named in pairs}) == 1
    ):
        choices = ", ".join(dict.fromkeys(str(named.at(None)) for _, named in pairs))
        raise InputError(f"several bases could move to {to}", f"Choose with --base: {choices}.")
    return {recipe.file for recipe, _ in pairs}


def _targets(
    recipe: Recipe, to: str | None, base: str | None, reader: BaseReader
) -> dict[int, str]:
    """The new text of each base that moves, by its index in the recipe."""
    chosen = None if base is None else recipe.base_index(base)
    if to is None:
        return _newest(recipe, chosen, reader)
    chosen = _index_to_move(recipe, to) if chosen is None else chosen
    return {chosen: _as_written(recipe, chosen, to)}


def _plan_moves(
    recipe: Recipe, lock: Lock, targets: dict[int, str], to: str | None, reader: BaseReader
) -> list[BaseMove]:
    """One move for each of the recipe's bases, with the digest of its target resolved."""
    moves = []
    for index, named in enumerate(recipe.bases):
        old = _pinned(recipe, lock, named)
        written = targets.get(index, recipe.keys.base[index])
        target = parse_reference(written, recipe.file.parent)
        wanted = old if index not in targets and old.at(None) == named.at(None) else target
        digest = open_base(recipe, lock, wanted, reader).images.digest
        if named.digest and not target.digest:
            written, target = f"{written}@{digest}", target.at(digest)
        moves.append(BaseMove(old, written, target, digest))
    if len({str(move.named) for move in moves}) < len(set(map(str, recipe.bases))):
        raise InputError(
            f"{to or 'the newest release'} is already another base of the recipe",
            "Remove the old base from the list instead.",
            recipe.document.place(["base"]),
        )
    return moves


def _pinned(recipe: Recipe, lock: Lock, named: ImageReference) -> ImageReference:
    """The base that the patches were written for, with its digest if the lock holds one."""
    if entry := lock.base(named):
        return named.at(entry.digest)
    # Someone changed `base` by hand, and the lock still tells what the patches were written for.
    left = [entry for entry in lock.bases if entry.base not in map(str, recipe.bases)]
    if len(left) == 1:
        return parse_reference(left[0].base, recipe.file.parent).at(left[0].digest)
    return named


def _newest(recipe: Recipe, chosen: int | None, reader: BaseReader) -> dict[int, str]:
    """The text of each base, or only of the `chosen` one, at its newest release.

    Of several bases in one release series, only the newest moves: the others are there on purpose.
    """
    later = {
        index: _later(recipe, named, reader)
        for index, named in enumerate(recipe.bases)
        if chosen in (None, index)
    }
    targets, taken = {}, set()
    for index in sorted(later, key=lambda index: len(later[index])):
        named = recipe.bases[index].at(None)
        newest = later[index][-1] if later[index] else named
        targets[index] = _with_tag(recipe, index, named.tag if newest in taken else newest.tag)
        taken.add(newest)
    return targets


def _later(recipe: Recipe, named: ImageReference, reader: BaseReader) -> list[ImageReference]:
    """List the releases after a base. Raise if it has a digest and no tag to follow."""
    if named.digest and not named.tag:
        raise InputError(
            f"{named} has no tag to follow",
            "Name the new base with --to.",
            recipe.document.place(["base"]),
        )
    try:
        return later_releases(recipe, named, reader)
    except InputError:
        return []  # A tag such as `latest` has no version, but it may have moved.


def _index_to_move(recipe: Recipe, to: str) -> int:
    """The index of the base that `--to` should replace, chosen by repository, series and tag."""
    bases = dict(enumerate(recipe.bases))
    name, tag = _repository(recipe, to), _tag(to)
    for fits in (
        lambda named: named.name == name,
        lambda named: _is_in_family(named, to),
        lambda named: named.tag == tag,
    ):
        bases = {index: named for index, named in bases.items() if fits(named)} or bases
    if len(bases) > 1:
        choices = ", ".join(recipe.keys.base[index] for index in bases)
        raise InputError(f"several bases could move to {to}", f"Choose with --base: {choices}.")
    return next(iter(bases))


def _tag(to: str) -> str | None:
    """Return the tag in `--to`, which is a bare tag or a whole reference."""
    return to if TAG.fullmatch(to) else parse_argument(to).tag


def _repository(recipe: Recipe, to: str) -> str | None:
    """Return the repository that `--to` names, or None if it is a bare tag."""
    return None if TAG.fullmatch(to) else _seen_from(recipe, parse_argument(to)).name


def _is_in_family(named: ImageReference, to: str) -> bool:
    """Whether the tag of `to` is in the same release series as a base's tag."""
    own, version = parse_tag(named.tag or ""), parse_tag(_tag(to) or "")
    return bool(own and version and own.has_in_family(version))


def _as_written(recipe: Recipe, index: int, to: str) -> str:
    """The text to write in the recipe for the base at `index` when it moves to `to`."""
    if TAG.fullmatch(to):
        return _with_tag(recipe, index, to)
    target = _seen_from(recipe, parse_argument(to))
    if target.name == recipe.bases[index].name:
        return _with_tag(recipe, index, target.tag) + (f"@{target.digest}" if target.digest else "")
    return str(target) if isinstance(target, LayoutReference | ArchiveReference) else to


def _with_tag(recipe: Recipe, index: int, tag: str | None) -> str:
    """The text of a base with another tag. Its name stays as the recipe spells it."""
    named, written = recipe.bases[index], recipe.keys.base[index]
    name = written.removesuffix(f"@{named.digest}").removesuffix(f":{named.tag}")
    return f"{name}:{tag}" if tag else name


def _seen_from(recipe: Recipe, target: ImageReference) -> ImageReference:
    """Rewrite a local image's path, given from the working folder, to start at the recipe's."""
    if not isinstance(target, LayoutReference | ArchiveReference):
        return target
    place = _place_of(target)
    for named in recipe.bases:
        if isinstance(named, LayoutReference | ArchiveReference) and _place_of(named) == place:
            return replace(target, written=named.written)
    if target.written.startswith(("/", "~")):
        return target
    return replace(target, written=os.path.relpath(place, recipe.file.parent.resolve()))


def _place_of(local: LayoutReference | ArchiveReference) -> Path:
    """Return the absolute path of a layout's folder or an archive's file."""
    return (local.folder if isinstance(local, LayoutReference) else local.file).resolve()

"""Decide what a bump does to each patch's files and entries, from its verdicts in all recipes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from topstitch.authoring.bump.patch_reports import RETIRED, patch_report
from topstitch.authoring.bump.results import BumpAction, BumpedPatch
from topstitch.authoring.bump.verdicts import CarriedResult, MovedRecipe
from topstitch.authoring.patch_files import numbered, shown
from topstitch.authoring.rebase_result import RebaseState, Rewrite
from topstitch.recipe.entries import ListedPatch
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, tag_version
from topstitch.recipe.sharing import Neighbours

_INSEPARABLE = "bases or platforms of the same version need different forms of it"
_SEPARATE = "Give each its own recipe, or correct the patch so that it fits all."


@dataclass(frozen=True)
class Variant:
    """One form of a patch, for the bases that need it. It becomes one entry of the new recipe."""

    path: Path  # Resolved. It is the patch's own path, or that of a copy.
    versions: str = ""  # A range that narrows the entry's own `versions`.


@dataclass(frozen=True)
class PatchListing:
    """One recipe's entry for a patch, and the entries that take its place."""

    recipe: Recipe
    entry: ListedPatch
    carried: Sequence[CarriedResult]
    variants: tuple[Variant, ...] = ()

    @property
    def item(self) -> tuple[Path, int]:
        """The file and index of the item that lists the patch. Recipes share it by `extends`."""
        return self.entry.place.file.resolve(), self.entry.index

    @property
    def stays(self) -> bool:
        """Whether the entry remains as it is: the same path, for the same versions."""
        return self.variants == (Variant(self.entry.patch.path.resolve()),)


@dataclass(frozen=True)
class Decision:
    """What a bump does with one patch: its report, its new entries and the files to write."""

    patch: Patch
    report: BumpedPatch
    listings: Sequence[PatchListing]
    # Each path at which to write the patch, with the edits to replace there.
    rewrites: Sequence[tuple[Path, Rewrite]] = ()
    has_other_users: bool = False  # Whether a recipe outside the bump uses the patch.

    @property
    def carried(self) -> list[CarriedResult]:
        """The results of carrying the patch to each new base, over all recipes."""
        return [each for listing in self.listings for each in listing.carried]


def decide_all(
    moved: Sequence[MovedRecipe], drop: Collection[str], neighbours: Neighbours
) -> list[Decision]:
    """One decision for each patch, however many recipes list it."""
    by_path: defaultdict[Path, list[PatchListing]] = defaultdict(list)
    for each in moved:
        for entry in each.recipe.entries:
            path = entry.patch.path.resolve()
            listing = PatchListing(
                each.recipe, entry, each.patches[entry.patch.name], (Variant(path),)
            )
            by_path[path].append(listing)
    moves = {each.recipe.file: each.moves for each in moved}
    decisions = []
    for listings in by_path.values():
        uses = [(each.recipe, each.entry.patch, moves[each.recipe.file]) for each in listings]
        carried = [each for listing in listings for each in listing.carried]
        report = patch_report(uses, carried, listings[0].entry.patch.name in drop)
        decision = Decision(listings[0].entry.patch, report, listings)
        is_changed = report.action in (BumpAction.DROPPED, BumpAction.REBASED, BumpAction.LIMITED)
        decisions.append(_with_variants(decision, neighbours) if is_changed else decision)
    return decisions


def _with_variants(decision: Decision, neighbours: Neighbours) -> Decision:
    """Complete the decision for a changed patch with the files to write and each recipe's entries.

    The patch is rewritten in place unless a base or another recipe still needs its old text. Bases
    that need other text get a copy, and those that do not need the patch lose the entry.
    """
    patch, report = decision.patch, decision.report
    own, users = patch.path.resolve(), neighbours.users_of(patch.path, patch.name)
    wanted = [_text_wanted(each, decision.carried) for each in decision.carried]
    rewrites = [each for at, each in enumerate(wanted) if each and each not in wanted[:at]]
    rewrites.sort(key=wanted.count, reverse=True)
    paths: list[tuple[Path, Rewrite]] = []
    for rewrite in rewrites:
        is_in_place = not (paths or users or {} in wanted)
        first = decision.carried[wanted.index(rewrite)]
        taken = [path for path, _ in paths]
        copy = own if is_in_place else _copy_path(decision, first, taken, neighbours)
        paths.append((copy, rewrite))
    listings = _listings(decision, [(own, {}), *paths], neighbours)
    if listings is None:
        report = replace(report, action=BumpAction.CONFLICT, reason=_INSEPARABLE)
        return replace(decision, report=replace(report, notes=(_SEPARATE,)))
    notes = [f"its files stay as they are, for {', '.join(u.name for u in users)}"] if users else []
    notes += _variant_notes(listings, own)
    report = replace(report, notes=(*report.notes, *notes))
    return Decision(patch, report, listings, paths, bool(users))


def _listings(
    decision: Decision, texts: Sequence[tuple[Path, Rewrite]], neighbours: Neighbours
) -> list[PatchListing] | None:
    """Work out each recipe's new entries for a patch. None if `versions` cannot tell bases
    apart.
    """
    by_item: defaultdict[tuple[Path, int], list[PatchListing]] = defaultdict(list)
    for listing in decision.listings:
        by_item[listing.item].append(listing)
    listings = []
    for sharing in by_item.values():
        carried = [each for listing in sharing for each in listing.carried]
        joint = _variants(carried, decision, texts) if _can_be_joint(sharing, neighbours) else None
        for listing in sharing:
            variants = _variants(listing.carried, decision, texts) if joint is None else joint
            if variants is None:
                return None
            is_untried = not listing.carried and not (carried and joint is not None)
            keeps = is_untried and decision.report.reason != RETIRED
            listings.append(listing if keeps else replace(listing, variants=variants))
    return listings


def _can_be_joint(sharing: Sequence[PatchListing], neighbours: Neighbours) -> bool:
    """Whether `versions` in the shared item can serve all these recipes."""
    entry, (file, _) = sharing[0].entry, sharing[0].item
    repositories = {Path(each.move.named.name).name for one in sharing for each in one.carried}
    is_seen_by_others = neighbours.extending_files(file, entry.patch.name) or any(
        neighbours.skipping_and_replacing(file, entry.patch.name)
    )
    return len(repositories) == 1 and not entry.is_globbed and not is_seen_by_others


def _variants(
    carried: Sequence[CarriedResult], decision: Decision, texts: Sequence[tuple[Path, Rewrite]]
) -> tuple[Variant, ...] | None:
    """The entries that give each base the text it needs. None if `versions` cannot do that."""
    wanted = [(tag_version(e.move.named), _text_wanted(e, decision.carried)) for e in carried]
    variants = []
    for path, rewrite in texts:
        inside = [version for version, its in wanted if its == rewrite]
        outside = [version for version, its in wanted if its != rewrite]
        if inside:
            versions = separating_range(inside, outside) if outside else ""
            if versions is None:
                return None
            variants.append(Variant(path, versions))
    return tuple(variants)


def _text_wanted(each: CarriedResult, carried: Sequence[CarriedResult]) -> Rewrite | None:
    """The rewrite that a base needs: empty for the unchanged patch, None to leave the patch out.

    A base that already holds the change keeps the unchanged patch if another base still needs that.
    """
    state = each.verdict.state
    is_kept = any(other.verdict.state is RebaseState.APPLIES for other in carried)
    if state is RebaseState.APPLIES or (state is RebaseState.PRESENT and is_kept):
        return {}
    return each.verdict.rewrite


def _variant_notes(listings: Sequence[PatchListing], own: Path) -> list[str]:
    """Notes on which recipes now list a copy, limit the patch to some versions, or drop it."""
    recipes: defaultdict[str, list[str]] = defaultdict(list)
    is_used = any(listing.variants for listing in listings)
    for listing in listings:
        said = [
            f"{each.path.name}{each.versions and f' for {each.versions}'}"
            for each in listing.variants
            if each != Variant(own)
        ]
        for what in said if listing.variants or not is_used else ["it no more"]:
            recipes[what].append(shown(listing.recipe.file))
    return [
        f"{', '.join(files)} {'lists' if len(files) == 1 else 'list'} {what}"
        for what, files in recipes.items()
    ]


def _copy_path(
    decision: Decision, wanted_on: CarriedResult, taken: Sequence[Path], neighbours: Neighbours
) -> Path:
    """Choose a free path for a copy of a patch, named after the base's version.

    The copy lies beside the patch, or in a subfolder if a glob would otherwise list it too.
    """
    patch = decision.patch
    recipe = next(each.recipe for each in decision.listings if wanted_on in each.carried)
    version = tag_version(wanted_on.move.named) or recipe.name
    extension = "" if patch.path.is_dir() else patch.path.suffix
    stem, _, ending = patch.name.rpartition("-")
    is_copy = stem and ending in map(tag_version, recipe.bases)
    name, folder = f"{stem if is_copy else patch.name}-{version}", patch.path.parent.resolve()
    if is_copy and folder.name == ending:
        folder = folder.with_name(version)
    while neighbours.is_globbed(folder / f"{name}{extension}"):
        folder /= version
    paths = (folder / f"{each}{extension}" for each in numbered(name))
    return next(path for path in paths if not path.exists() and path not in taken)


def separating_range(wanted: Iterable[str | None], others: Iterable[str | None]) -> str | None:
    """A range that holds `wanted` and none of `others`; None if versions cannot tell them apart.

    It is open above the newest base, so the next release inherits that base's patches.
    """
    sides = [list(wanted), list(others)]
    if None in sides[0] + sides[1]:
        return None
    inside, outside = (sorted({Version(text) for text in side if text}) for side in sides)
    if set(inside) & set(outside):
        return None
    lowest, highest = inside[0], inside[-1]
    clauses = [f">={lowest}"] if any(other < lowest for other in outside) else []
    clauses += [f"!={other}" for other in outside if lowest < other < highest]
    clauses += [f"<{other}" for other in outside if other > highest][:1]
    return ",".join(clauses)

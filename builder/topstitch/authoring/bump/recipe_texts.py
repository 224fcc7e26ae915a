"""Write a bump into the recipes, and into the files that they extend.

A change goes into a shared file if all recipes that extend the file agree on it. A recipe that
needs something else, or that shares the file with a recipe outside the bump, overrides it with
`base`, `skip` and `replaces`.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from topstitch.authoring.bump.decisions import Decision, PatchListing, Variant
from topstitch.authoring.bump.verdicts import MovedRecipe
from topstitch.authoring.patch_files import recipe_text
from topstitch.authoring.yaml_text import Item, YamlText
from topstitch.errors import InputError, Place
from topstitch.recipe.entries import glob_matches
from topstitch.recipe.extending import moved_reference
from topstitch.recipe.local_files import written_path
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.sharing import Neighbours

_Where = tuple[Path, int]  # A resolved file, and an index in one of its lists.


class RecipeTexts:
    """The new texts of the recipes' files, and the patches that nothing lists any more."""

    def __init__(
        self, moved: Sequence[MovedRecipe], decisions: Sequence[Decision], neighbours: Neighbours
    ):
        self._neighbours = neighbours
        self._recipes = {each.recipe.file.resolve(): each.recipe for each in moved}
        self._texts = {file: recipe_text(recipe) for file, recipe in self._recipes.items()}
        self._listings = [listing for decision in decisions for listing in decision.listings]
        # Items change last, and from the end of each list, so that all indexes hold until then.
        self._items: dict[_Where, PatchListing] = {}
        self._removed: set[_Where] = set()
        self.unlisted: list[Decision] = []
        self._move_bases(moved)
        for decision in decisions:
            self._relist(decision)
        self._remove_empty_globs()
        self._settle_skips()
        self._change_items()

    @property
    def changed(self) -> list[YamlText]:
        """The texts that differ from their files on disk."""
        return [text for text in self._texts.values() if text != YamlText.read(text.file)]

    def _move_bases(self, moved: Sequence[MovedRecipe]) -> None:
        """Write each recipe's new bases into the file that names the old ones."""
        by_item: defaultdict[_Where, dict[Path, str]] = defaultdict(dict)
        for each in moved:
            for index, move in enumerate(each.moves):
                place, own_index = each.recipe.document.item_origin("base", index)
                written = moved_reference(move.written, each.recipe.file.parent, place.file.parent)
                is_same = move.written == each.recipe.keys.base[index]
                item = (place.file.resolve(), own_index)
                by_item[item][each.recipe.file.resolve()] = "" if is_same else written
        for (file, index), wanted in by_item.items():
            if any(wanted.values()):
                self._move_base(file, index, wanted)

    def _move_base(self, file: Path, index: int, wanted: dict[Path, str]) -> None:
        """Change one `base` item of a file, and override it in the recipes that need another.

        `wanted` has each recipe's new text for this base, or an empty string if the base stays.
        """
        old = str(self._text(file).items("base")[index])
        wanted = {recipe: written or old for recipe, written in wanted.items()}
        others = [] if file in wanted else self._neighbours.inheriting_base(file)
        is_agreed = len(set(wanted.values())) == 1 and not others
        shared = wanted.get(file) or (next(iter(wanted.values())) if is_agreed else old)
        self._texts[file] = self._text(file).with_text("base", index, shared)
        for recipe in (each for each, written in wanted.items() if written != shared):
            if len(self._recipes[recipe].bases) > 1:
                other = (others or [each for each in wanted if each != recipe])[0]
                remedy = "Give each recipe its own `base`, and run the command again."
                raise InputError(f"{other} takes this base too", remedy, Place(file))
            written = moved_reference(wanted[recipe], file.parent, recipe.parent)
            self._texts[recipe] = self._text(recipe).with_value("base", written)

    def _relist(self, decision: Decision) -> None:
        """Update one patch's entries: change or remove its items, or override them by recipe."""
        by_item: defaultdict[_Where, list[PatchListing]] = defaultdict(list)
        for listing in decision.listings:
            by_item[listing.item].append(listing)
            if decision.rewrites or not listing.stays:
                self._require_not_inherited(listing)
        is_unused = not any(listing.variants for listing in decision.listings)
        is_unused = is_unused and not decision.has_other_users and not _holds_a_recipe(decision)
        is_listed = False
        for item, sharing in by_item.items():
            first = sharing[0]
            if self._can_change_item(sharing):
                self._items.update({item: first} if first.variants else {})
                self._removed.update(() if first.variants else [item])
            elif not (first.entry.is_globbed and is_unused and not self._is_replaced(first)):
                is_listed = True
                self._override(sharing)
        self.unlisted += [decision] if is_unused and not is_listed else []

    def _can_change_item(self, sharing: Sequence[PatchListing]) -> bool:
        """Whether the item that these recipes share can be edited in place, with no override."""
        first, (file, _) = sharing[0], sharing[0].item
        name = first.entry.patch.name
        if first.stays or first.entry.is_globbed or len({each.variants for each in sharing}) > 1:
            return False
        # `skip` and `replaces` go by name, and a copy has another one.
        is_named = first.variants and self._neighbours.skipping_and_replacing(file, name)[0]
        return not (
            self._neighbours.extending_files(file, name) or is_named or self._is_replaced(first)
        )

    def _is_replaced(self, listing: PatchListing) -> bool:
        """Whether some recipe still has an entry that `replaces` this patch after the bump."""
        name = listing.entry.patch.name
        _, replacing = self._neighbours.skipping_and_replacing(listing.item[0], name)
        own = (
            [each for each in self._listings if each.entry.keys.replaces == name]
            if replacing
            else []
        )
        return any(each.variants for each in own) or bool(replacing - {e.item[0] for e in own})

    def _override(self, sharing: Sequence[PatchListing]) -> None:
        """Give each recipe that needs something else its own `skip` or `replaces`."""
        changed = {each.recipe.file.resolve(): each for each in sharing if not each.stays}
        for listing in sharing:
            name, file = listing.entry.patch.name, listing.recipe.file.resolve()
            parents = (document.file.resolve() for document in listing.recipe.documents[:-1])
            inherited = [changed[parent] for parent in parents if parent in changed]
            if any(parent.variants != listing.variants for parent in inherited):
                raise _inherited_error(listing.recipe.file, inherited[-1].recipe, name)
            if inherited or listing.stays:
                continue
            for number, variant in enumerate(listing.variants):
                item = _item(listing, variant, file, is_first=not number)
                self._append(file, "patches", {**item, "replaces": name})
            if not listing.variants:
                self._append(file, "skip", name)

    def _require_not_inherited(self, listing: PatchListing) -> None:
        """Raise an error if a recipe outside the bump inherits the patch from this recipe."""
        name = listing.entry.patch.name
        if extending_files := self._neighbours.extending_files(listing.recipe.file, name):
            raise _inherited_error(extending_files[0], listing.recipe, name)

    def _remove_empty_globs(self) -> None:
        """Mark for removal the globs with no patch left, since an empty glob is an error."""
        gone = {decision.patch.path.resolve() for decision in self.unlisted}
        globs = {each.item: each for each in self._listings if each.entry.is_globbed}
        for item, listing in globs.items():
            pattern = written_path(listing.entry.keys.patch)
            found = map(Path.resolve, glob_matches(listing.recipe.file.parent, pattern))
            if all(path in gone or path.parent in gone for path in found):
                self._removed.add(item)

    def _settle_skips(self) -> None:
        """Add `skip` for a patch whose replacement is dropped. Remove it for unlisted patches."""
        gone = {listing.entry.patch.name for each in self.unlisted for listing in each.listings}
        paths = {decision.patch.path.resolve() for decision in self.unlisted}
        replacing = [each for each in self._listings if each.entry.keys.replaces]
        still = {
            (each.recipe.file, each.entry.keys.replaces) for each in replacing if each.variants
        }
        for listing in replacing:
            name = listing.entry.keys.replaces
            if name and name not in gone and (listing.recipe.file, name) not in still:
                self._append(listing.recipe.file.resolve(), "skip", name)
        for file, recipe in self._recipes.items():
            names = {e.patch.name for e in recipe.listed if e.patch.path.resolve() in paths}
            stale = [at for at, name in enumerate(self._text(file).items("skip")) if name in names]
            self._texts[file] = self._text(file).without_all("skip", stale)

    def _change_items(self) -> None:
        """Apply the collected removals and changes to each file's `patches` list."""
        for file in sorted({file for file, _ in (*self._items, *self._removed)}):
            removed = sorted(index for where, index in self._removed if where == file)
            text = self._text(file).without_all("patches", removed)
            for index in sorted((i for where, i in self._items if where == file), reverse=True):
                position = index - sum(each < index for each in removed)
                text = _with_variants(text, position, self._items[file, index])
            self._texts[file] = text

    def _append(self, file: Path, key: str, item: Item) -> None:
        """Add an item to the end of a list in a file's text, unless it is listed already."""
        text = self._text(file)
        if item not in (items := text.items(key)):
            self._texts[file] = text.with_inserted(key, len(items), item)

    def _text(self, file: Path) -> YamlText:
        """Return a file's text with the edits made so far."""
        return self._texts.get(file) or YamlText.read(file)


def _with_variants(text: YamlText, index: int, listing: PatchListing) -> YamlText:
    """Rewrite the item at `index` to list the variants, keeping as much of its text as possible."""
    file, (first, *others) = listing.item[0], listing.variants
    item = _item(listing, first, file, is_first=True)
    is_plain = isinstance(written := text.items("patches")[index], str)
    if first.path == listing.entry.patch.path.resolve():
        item["patch"] = written if is_plain else written["patch"]
    if first.versions and is_plain:
        text = text.with_item("patches", index, item)
    else:
        text = text.with_text("patches", index, str(item["patch"]), "patch")
        if first.versions:
            text = text.with_text("patches", index, str(item["versions"]), "versions")
    for number, variant in enumerate(others, 1):
        item = _item(listing, variant, file, is_first=False)
        text = text.with_inserted("patches", index + number, item)
    return text


def _item(
    listing: PatchListing, variant: Variant, file: Path, *, is_first: bool
) -> dict[str, str | Sequence[str]]:
    """The keys of the `patches` item that lists a variant in `file`."""
    keys = listing.entry.keys
    fields = {
        "patch": Path(os.path.relpath(variant.path, file.parent)).as_posix(),
        "name": keys.name if is_first else None,
        "versions": ",".join(filter(None, [keys.versions, variant.versions])),
        "allow": keys.allow,
        "replaces": keys.replaces,
    }
    return {key: value for key, value in fields.items() if value}


def _holds_a_recipe(decision: Decision) -> bool:
    """Whether one of the recipes that list a patch lies inside the patch's folder."""
    folder = decision.patch.path.resolve()
    return any(each.recipe.file.resolve().is_relative_to(folder) for each in decision.listings)


def _inherited_error(child: Path, recipe: Recipe, patch: str) -> InputError:
    """Make the error for a patch that would also change in a recipe which extends this one."""
    return InputError(
        f"{child} extends this recipe with another base, and {patch} would change there too",
        "Move what the two share into a file of its own, which both extend.",
        Place(recipe.file),
    )

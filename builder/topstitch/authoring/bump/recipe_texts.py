"""Write a bump into the recipe, or into the files that it extends.

A file that other recipes extend too stays as it is. The recipe then overrides it, with a `base`
of its own, `skip` and `replaces`.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from topstitch.authoring.bump.decisions import Decision, Form
from topstitch.authoring.bump.targets import Move
from topstitch.authoring.patch_files import entry_for, recipe_text
from topstitch.authoring.yaml_text import Item, YamlText
from topstitch.errors import InputError, Place
from topstitch.recipe.entries import ListedPatch, glob_matches
from topstitch.recipe.extending import moved_path, moved_reference
from topstitch.recipe.local_files import written_path
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.sharing import Neighbours


def new_texts(
    recipe: Recipe, moves: Sequence[Move], decisions: Sequence[Decision], neighbours: Neighbours
) -> list[YamlText]:
    """The files that change. There is one decision for each of the recipe's entries."""
    texts = _Texts(recipe, neighbours)
    for index, move in enumerate(moves):
        if move.written != recipe.keys.base[index]:
            texts.move_base(index, move.written)
    pairs = list(zip(recipe.entries, decisions, strict=True))
    # Last item first, so that the indexes of the others hold.
    pairs.sort(key=lambda pair: (str(pair[0].place.file), -pair[0].index))
    for _, of_item in groupby(pairs, lambda pair: (pair[0].place.file, pair[0].index)):
        texts.relist(list(of_item))
    texts.skip_what_would_return(pairs)
    return texts.changed()


class _Texts:
    def __init__(self, recipe: Recipe, neighbours: Neighbours):
        self._recipe, self._neighbours, self._home = recipe, neighbours, recipe.file.parent
        self._texts = {recipe.file: recipe_text(recipe)}

    def changed(self) -> list[YamlText]:
        return [text for text in self._texts.values() if text != YamlText.read(text.file)]

    def move_base(self, index: int, written: str) -> None:
        place, own_index = self._recipe.document.item_origin("base", index)
        file, own = place.file, self._recipe.file
        heirs = [] if file == own else self._neighbours.heirs_of_base(file)
        if not heirs:
            written = moved_reference(written, self._home, file.parent)
            self._texts[file] = self._text(file).with_text("base", own_index, written)
        elif len(self._recipe.bases) == 1:
            self._texts[own] = self._text(own).with_value("base", written)
        else:
            remedy = "Give each recipe its own `base`, and run the command again."
            raise InputError(f"{heirs[0]} takes this base too", remedy, place)

    def relist(self, of_item: Sequence[tuple[ListedPatch, Decision]]) -> None:
        """Carry out the decisions on the patches of one item: one, or those of a glob."""
        for entry, decision in of_item:
            file = entry.place.file
            if decision.changes_nothing:
                continue
            if heirs := self._neighbours.heirs(self._recipe.file, entry.patch.name):
                raise InputError(
                    f"{heirs[0]} extends this recipe with another base, "
                    f"and {entry.patch.name} would change there too",
                    "Move what the two share into a file of its own, which both extend.",
                    Place(self._recipe.file),
                )
            if [(form.path, form.versions) for form in decision.forms] == [(entry.patch.path, "")]:
                continue
            if not (entry.is_globbed or self._neighbours.heirs(file, entry.patch.name)):
                self._rewrite_item(entry, decision.forms)
            elif decision.forms:
                for number, form in enumerate(decision.forms):
                    item = self._item(entry, form, self._recipe.file, is_first=not number)
                    self._append("patches", {**item, "replaces": entry.patch.name})
            elif decision.is_shared or not entry.is_globbed:
                self._append("skip", entry.patch.name)
        if (entry := of_item[0][0]).is_globbed:
            gone = {each.patch.path for _, each in of_item if not (each.forms or each.is_shared)}
            found = glob_matches(self._home, written_path(entry.keys.patch))
            if all(path in gone or path.parent in gone for path in found):
                self._rewrite_item(entry, ())  # A glob that matches nothing is an error.

    def skip_what_would_return(self, pairs: Sequence[tuple[ListedPatch, Decision]]) -> None:
        """A dropped patch may have stood in the place of another."""
        still_replaced = {entry.keys.replaces for entry, decision in pairs if decision.forms}
        for entry, _ in pairs:
            if entry.keys.replaces and entry.keys.replaces not in still_replaced:
                self._append("skip", entry.keys.replaces)

    def _rewrite_item(self, entry: ListedPatch, forms: Sequence[Form]) -> None:
        file, index = entry.place.file, entry.index
        text = self._text(file) if forms else self._text(file).without("patches", index)
        for number, form in enumerate(forms):
            item = self._item(entry, form, file, is_first=not number)
            if number:
                text = text.with_inserted("patches", index + number, item)
                continue
            is_plain = isinstance(written := text.items("patches")[index], str)
            if form.path == entry.patch.path:
                item["patch"] = written if is_plain else written["patch"]
            if form.versions and is_plain:
                text = text.with_item("patches", index, item)
                continue
            text = text.with_text("patches", index, str(item["patch"]), "patch")
            if form.versions:
                text = text.with_text("patches", index, str(item["versions"]), "versions")
        self._texts[file] = text

    def _item(
        self, entry: ListedPatch, form: Form, file: Path, *, is_first: bool
    ) -> dict[str, str | Sequence[str]]:
        keys = entry.keys
        fields = {
            "patch": moved_path(entry_for(self._recipe, form.path), self._home, file.parent),
            "name": keys.name if is_first else None,
            "versions": ",".join(filter(None, [keys.versions, form.versions])),
            "allow": keys.allow,
            "replaces": keys.replaces,
        }
        return {key: value for key, value in fields.items() if value}

    def _append(self, key: str, item: Item) -> None:
        text = self._text(self._recipe.file)
        if item not in (items := text.items(key)):
            self._texts[text.file] = text.with_inserted(key, len(items), item)

    def _text(self, file: Path) -> YamlText:
        return self._texts.get(file) or YamlText.read(file)

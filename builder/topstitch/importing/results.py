"""What `import` returns."""

from dataclasses import dataclass

from topstitch.importing.changes.omissions import Omission


@dataclass(frozen=True)
class ImportedPatch:
    name: str
    path: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class ImportedRecipe:
    path: str
    base: str
    patches: tuple[str, ...]  # Their names.
    profiles: tuple[str, ...]


@dataclass(frozen=True)
class ImportResult:
    """The result of an import. With several recipes, each list holds the items of them all."""

    recipe: str  # The recipe file, or the recipes' folder if a folder was imported.
    source: str
    base: str
    recipes: tuple[ImportedRecipe, ...]
    patches: tuple[ImportedPatch, ...]
    run: tuple[str, ...]
    uninstall: tuple[str, ...]
    install: tuple[str, ...]
    config: tuple[str, ...]  # The keys of the recipe's `config`.
    profiles: tuple[str, ...]
    left_out: tuple[Omission, ...]  # On purpose: bytecode, caches and the like.
    not_expressed: tuple[Omission, ...]  # Settings and attributes that a recipe cannot hold.
    differences: tuple[Omission, ...]  # Where the recipe would run other code than the source.
    held_back: tuple[Omission, ...]  # Secrets. They may be in the three lists above too.
    notes: tuple[str, ...]
    passes_check: bool = True  # Whether the patches' findings hold no error.

    @property
    def exit_code(self) -> int:
        """1 if the recipe builds something else than its source or fails `check`, or else 0."""
        return 1 if self.differences or not self.passes_check else 0

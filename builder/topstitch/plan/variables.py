"""Catch `config.env` values that expect `$NAME` to be expanded, as it is in a Dockerfile."""

import re

from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.progress import Progress
from topstitch.recipe.recipe import Recipe

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_PATH_SUFFIXES = ("PATH", "_HOME", "_DIR", "_ROOT")


def refuse_unexpanded_variables(recipe: Recipe, base: Config, progress: Progress) -> None:
    """Raise where a value extends the base's own, or builds a path from one of its variables."""
    for name, value in recipe.keys.config.env.items():
        used = [
            each
            for each in _VARIABLE.findall(value)
            if each == name or name.endswith(_PATH_SUFFIXES)
        ]
        if lost := [each for each in used if each in base.env]:
            expanded = _VARIABLE.sub(lambda found: base.env.get(found[1], found[0]), value)
            raise InputError(
                f"${lost[0]} in config.env is not expanded, so {name} would lack the base's value",
                f"Write it out: {expanded}",
                recipe.document.place(["config", "env", name]),
            )
        if name in used:
            progress.warn(f"${name} in config.env is not expanded, and the base does not set it")

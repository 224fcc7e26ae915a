"""Find a recipe's profiles by name."""

from topstitch.errors import InputError, Place
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import profile_hint


def profile_named(name: str, recipe: Recipe) -> Profile:
    """Return a recipe's profile by name, or raise with a suggestion."""
    profiles = recipe.keys.profiles
    if name not in profiles:
        hint = profile_hint(name, profiles)
        raise InputError(f"there is no profile {name!r}", hint, Place(recipe.file))
    return profiles[name]


def profile_names(recipe: Recipe) -> list[str]:
    """The names of the recipe's profiles. Raises if it has none."""
    if not recipe.keys.profiles:
        remedy = "Add `profiles`, to say how its server starts."
        raise InputError("the recipe has no profile", remedy, Place(recipe.file))
    return list(recipe.keys.profiles)

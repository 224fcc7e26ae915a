"""Refuse a base that the recipe's signer did not sign."""

from topstitch.errors import InputError
from topstitch.oci.reference import ImageReference, Reference
from topstitch.progress import Progress
from topstitch.recipe.recipe import Recipe


def check_base_signature(recipe: Recipe, base: ImageReference, progress: Progress) -> None:
    """Raise unless the base has the signature that the recipe's `verify_base` asks for.

    `base` carries the digest that will be built on, so its tag cannot move in between.
    """
    if recipe.keys.verify_base is None:
        return
    from topstitch.signatures.cosign import require_signature

    place = recipe.document.place(["verify_base"])
    if not isinstance(base, Reference):
        raise InputError(
            f"the signature of {base.name} cannot be checked, as it is not in a registry",
            "Name the base in its registry, or drop `verify_base`.",
            place,
        )
    progress.step(f"Checking the signature of {base}")
    require_signature(base, recipe.keys.verify_base, place)

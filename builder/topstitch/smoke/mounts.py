"""Mounts that would hide what the recipe changed."""

from topstitch.errors import abridged
from topstitch.files.view import real_path
from topstitch.plan.patching import PatchedImage
from topstitch.recipe.profile_model import Mount, Profile


def covering_mount(profile: Profile, patched: PatchedImage) -> str | None:
    """An error message if a profile's mount hides a patched file or an installed module."""
    for mount in map(Mount.parse, profile.mounts):
        folder = real_path(patched.files, mount.target).rstrip("/")
        paths = [each.path for each in patched.live_targets]
        if hidden := [path for path in paths if f"{path}/".startswith(f"{folder}/")]:
            return (
                f"the mount at {mount.target} hides {abridged(hidden)}; remove it from the profile"
            )
    return None

"""The findings of a recipe's profiles and `config` on one base."""

from collections.abc import Callable, Iterable, Iterator

from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.plan.patching import PreparedImage
from topstitch.plan.server_settings.findings import ContainerSettings, ServerImage, SettingsCheck
from topstitch.recipe.profile_model import Mount
from topstitch.recipe.recipe import Recipe
from topstitch.results.findings import Finding


def profile_findings(
    recipe: Recipe, prepared: PreparedImage, earlier: Callable[[], Iterable[ServerImage]]
) -> Iterator[Finding]:
    """Check the flags and variables of the recipe's `config` and of each of its profiles.

    `prepared` must hold the patched files, since a patch may add a flag.
    """
    keys = recipe.keys.config
    changes = ConfigChanges(keys.env, {}, keys.entrypoint, keys.cmd, keys.user, keys.workdir)
    image = ServerImage(with_config(prepared.image, changes), prepared.files, prepared.python)
    check = SettingsCheck(image, earlier)
    config = ContainerSettings("the recipe's config", keys.entrypoint, keys.cmd or (), keys.env)
    yield from check.findings(config)
    for name, profile in recipe.keys.profiles.items():
        mounts = [Mount.parse(mount).target for mount in profile.mounts]
        given = profile.entrypoint, profile.args, profile.env, mounts, list(profile.grid)
        yield from check.findings(ContainerSettings(f"the profile `{name}`", *given))

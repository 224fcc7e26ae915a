"""Findings that belong to no patch: those of a recipe's packages, `run` steps and profiles."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.plan.patching import PreparedImage
from topstitch.plan.server_settings.findings import ContainerSettings, ServerImage, SettingsCheck
from topstitch.recipe.profile_model import Mount
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import PackageChange, Result
from topstitch.results.findings import Finding, FindingKind, Severity
from topstitch.secrets import masked


def with_package_findings(
    result: Result, recipe: Recipe, images: Sequence[PreparedImage]
) -> Result:
    """Add the package changes, their findings, and the `run` steps that changed no file.

    `images` has each platform's image with the patches applied.
    """
    findings = [*result.findings, *(each for image in images for each in _empty_steps(image))]
    packages, unmet = list[PackageChange](), list[str]()
    for image in images:
        if image.packages or recipe.keys.install:
            # Imported here because the packaging libraries are slow to load.
            from topstitch.plan.package_changes import PackageComparison

            comparison = PackageComparison(recipe, image)
            packages += comparison.changes
            unmet += map(str, comparison.unmet)
            findings += comparison.findings()
    return replace(
        result,
        packages=tuple(dict.fromkeys(packages)),
        unmet=tuple(dict.fromkeys(unmet)),
        findings=tuple(dict.fromkeys(findings)),
    )


def with_profile_findings(
    result: Result,
    recipe: Recipe,
    images: Sequence[PreparedImage],
    earlier: Callable[[], Iterable[ServerImage]],
) -> Result:
    """Add findings for the recipe's flags and variables that the server does not take.

    `earlier` opens the locked bases that this base replaces.
    """
    # A patch that does not apply, or a step that is not built, may bring the flag.
    has_all = all(patch.state.is_fine for patch in result.patches)
    findings = [
        finding if has_all and not image.lacks_run_steps else finding.as_warning()
        for image in images
        for finding in profile_findings(recipe, image, earlier)
    ]
    return replace(result, findings=tuple(dict.fromkeys([*result.findings, *findings])))


def _empty_steps(image: PreparedImage) -> Iterator[Finding]:
    """An error finding for each `run` step that changed no file."""
    for step in image.empty_steps:
        first_line = masked(step.command, ()).strip().partition("\n")[0]
        program = first_line.partition(" ")[0].rpartition("/")[2]
        message = f"the `{program}` step changed no file: {first_line}"
        yield Finding(Severity.ERROR, FindingKind.EMPTY_STEP, None, None, message)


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

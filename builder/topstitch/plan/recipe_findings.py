"""Findings that belong to no patch: those of a recipe's packages and `run` steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from topstitch.plan.patching import PreparedImage
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import PackageChange, Result
from topstitch.results.findings import Finding, FindingKind, Severity
from topstitch.secrets import masked


def with_recipe_findings(result: Result, recipe: Recipe, images: Sequence[PreparedImage]) -> Result:
    """Add them to a result, with the package changes. `images` hold the patched files."""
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


def _empty_steps(image: PreparedImage) -> Iterator[Finding]:
    for step in image.empty_steps:
        first_line = masked(step.command, ()).strip().partition("\n")[0]
        program = first_line.partition(" ")[0].rpartition("/")[2]
        message = f"the `{program}` step changed no file: {first_line}"
        yield Finding(Severity.ERROR, FindingKind.EMPTY_STEP, None, None, message)

"""Add findings to the result of a plan."""

from collections.abc import Sequence

from topstitch.plan.patching import Patched
from topstitch.recipe.patch import Patch
from topstitch.results.build import Result


def with_findings(result: Result, patches: Sequence[Patch], platforms: Sequence[Patched]) -> Result:
    return result

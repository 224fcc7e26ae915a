"""Choose the checks that `compare` runs, and their options."""

from collections.abc import Sequence
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.errors import InputError
from topstitch.recipe.check_model import MOST_PROMPTS, Check, ToolCall, checks_named
from topstitch.recipe.recipe import Recipe
from topstitch.serving.checks.prompts import check_prompt_files
from topstitch.serving.load.workload import Workload

_DEFAULT_CHECKS = (
    *checks_named(["completion", "stream", "degeneration"]),
    Check(tool_call=ToolCall(optional=True)),
)


def checks_to_compare(
    recipe: Recipe | None,
    profile: str,
    names: Sequence[str] | None,
    prompts: int | None,
    prompts_file: StrPath | None,
    workload: Workload,
) -> tuple[Check, ...]:
    """The checks that both sides get: those in `names`, or else the profile's or the defaults."""
    checks = _checks(recipe, profile, names)
    if prompts is not None or prompts_file is not None:
        if names is None and not any(check.degeneration for check in checks):
            checks += checks_named(["degeneration"])
        checks = _sized(checks, prompts, prompts_file)
        if not any(check.degeneration for check in checks):
            raise InputError(
                "the prompts are not sent, since --checks leaves out degeneration",
                "Add degeneration to --checks, or leave out --prompts and --prompts-file.",
            )
    check_prompt_files(checks)
    return tuple(_under_load(check, max(workload.concurrency)) for check in checks)


def _checks(recipe: Recipe | None, profile: str, names: Sequence[str] | None) -> tuple[Check, ...]:
    """Return the checks to run, with the options of the recipe's tests for the profile.

    Without `names`, these are the tests' own checks or else the defaults, and `fidelity`.
    """
    tests = [test for test in (recipe.keys.smoke if recipe else ()) if test.serve == profile]
    own = tuple(dict.fromkeys(check for test in tests for check in test.checks))
    if names is None:
        checks = own or _DEFAULT_CHECKS
        has_fidelity = any(check.fidelity for check in checks)
        return checks if has_fidelity else checks + checks_named(["fidelity"])
    return tuple(
        check
        for name in dict.fromkeys(names)
        if name != "behaviour"
        for check in [each for each in own if each.name == name]
        or checks_named([name], others=["behaviour"])
    )


def _under_load(check: Check, streams: int) -> Check:
    """Raise a degeneration check's concurrency to that of the load, unless it sets its own.

    Some servers break only under load, so answers are checked where speed is measured.
    """
    options = check.degeneration
    if not options or "concurrency" in options.model_fields_set or streams <= options.concurrency:
        return check
    return Check(degeneration=options.model_copy(update={"concurrency": streams}))


def _sized(
    checks: tuple[Check, ...], prompts: int | None, file: StrPath | None
) -> tuple[Check, ...]:
    """Apply --prompts and --prompts-file to the degeneration checks."""
    if prompts is not None and not 1 <= prompts <= MOST_PROMPTS:
        raise InputError(f"prompts cannot be {prompts}", f"Choose from 1 to {MOST_PROMPTS:,}.")
    update = {"prompts": prompts, **({"file": Path(file)} if file else {})}
    return tuple(
        Check(degeneration=check.degeneration.model_copy(update=update))
        if check.degeneration
        else check
        for check in checks
    )

"""How each passed test was run, in words that hold no command, argument or variable."""

from collections.abc import Iterator

from topstitch.plan.plan import Plan
from topstitch.publishing.attest.release import PassedTest
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest, Reproducer
from topstitch.results.build import Result


def passed_tests(plan: Plan, result: Result) -> list[PassedTest]:
    """The gate runs the same tests, in the same order, on each platform."""
    if not result.tests:
        return []
    ways = [_built_in(result), *_trial_descriptions(plan, result)] * len(plan.platforms)
    return [PassedTest(test.name, how) for test, how in zip(result.tests, ways, strict=True)]


def _built_in(result: Result) -> str:
    compared = [
        *(["the patched files' hashes"] if result.patches else []),
        *(["the changed packages' versions"] if result.packages else []),
    ]
    if not compared:
        return "created a container and ran nothing, as no patch or package was there to check"
    return f"compared {' and '.join(compared)} in a container"


def _trial_descriptions(plan: Plan, result: Result) -> Iterator[str]:
    for patch, outcome in zip(plan.patches, result.patches, strict=True):
        if patch.reproducer:
            on_base = "passes on the base too" if outcome.obsolete else "fails on the base"
            yield f"{_describe(patch.reproducer, plan.recipe)}; it {on_base}"
    yield from (_describe(test, plan.recipe) for test in plan.recipe.keys.smoke)


def _describe(trial: ContainerTest, recipe: Recipe) -> str:
    script = trial.script if isinstance(trial, Reproducer) else None
    action = f"ran {script.name if script else 'a command'}"
    hardware = list(trial.devices)
    if trial.serve is not None:
        profile = recipe.keys.profiles[trial.serve]
        checks = ", ".join(check.name for check in trial.checks) or "completion"
        action = f"served the profile {trial.serve} and checked {checks}"
        hardware += [*profile.devices, *([f"GPUs ({profile.gpus})"] if profile.gpus else [])]
    matched = " and matched its output" if trial.stdout else ""
    return action + matched + (f", with {', '.join(dict.fromkeys(hardware))}" if hardware else "")

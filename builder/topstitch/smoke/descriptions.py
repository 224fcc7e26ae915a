"""Describe how a test was run, for the attestation. No command, argument or variable is named."""

from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest, Reproducer


def describe_test(test: ContainerTest, recipe: Recipe) -> str:
    script = test.script if isinstance(test, Reproducer) else None
    action = f"ran {script.name if script else 'a command'}"
    if isinstance(test, Reproducer) and test.pytest:
        action = f"ran {len(test.pytest)} of upstream's tests"
    hardware = list(test.devices)
    if test.serve is not None:
        profile = recipe.keys.profiles[test.serve]
        checks = ", ".join(check.name for check in test.checks) or "completion"
        action = f"served the profile {test.serve} and checked {checks}"
        hardware += [*profile.devices, *([f"GPUs ({profile.gpus})"] if profile.gpus else [])]
    matched = " and matched its output" if test.stdout else ""
    return action + matched + (f", with {', '.join(dict.fromkeys(hardware))}" if hardware else "")

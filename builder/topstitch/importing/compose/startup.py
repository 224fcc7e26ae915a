"""Decide which of a service's start-up commands become patches, from what they did in a trial."""

import posixpath
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from topstitch.importing.changes.omissions import Omission
from topstitch.importing.changes.secret_values import without_secrets
from topstitch.importing.compose.checkpoints import LONGEST_SECONDS
from topstitch.importing.compose.commands import Command, Role, program_words
from topstitch.importing.compose.service import ComposeService
from topstitch.importing.compose.trial import CommandRun, StartupTrial
from topstitch.importing.recipe_text import plain_name
from topstitch.importing.steps import ImportStep, command_name, shortened

# A script with such a name is named after its folder.
_GENERIC = ("install", "apply", "apply-all", "patch", "fix", "run", "setup", "main", "init")
_STAYS = "it stays in the profile"


@dataclass
class StartupResult:
    """What became of a service's start-up commands."""

    steps: list[ImportStep] = field(default_factory=list)
    removed: set[int] = field(default_factory=set)  # The commands that the profile does without.
    scripts: list[str] = field(default_factory=list)  # The paths that those commands name.
    differences: list[Omission] = field(default_factory=list)


def not_run(commands: Sequence[Command], reason: str) -> StartupResult:
    """The result for a start-up that was not run: each command but the server is a difference."""
    named = (each for each in commands if each.role is not Role.SERVER)
    return StartupResult(
        differences=[Omission(_shown(c.text), f"{reason}; {_STAYS}") for c in named]
    )


def tried_startup(
    trial: StartupTrial, service: ComposeService, known: Collection[str]
) -> StartupResult:
    """Run a trial, and turn the commands that changed files into steps.

    `known` are the values of the service's secrets, which stay out of the patches' names.
    """
    runs, failed = _clean_runs(trial)
    startup = StartupResult(differences=[_failure(run) for run in failed.values()])
    for run in runs:
        if run.command.number not in failed:
            _take(run, service, known, startup)
    reached = {*failed, *(run.command.number for run in runs)}
    if trial.ending:
        reason = f"it did not run, since the start-up {trial.ending}"
    else:
        reason = "it did not run with the service's variables"
    rest = (each for each in trial.text.commands() if each.number not in reached)
    missed = [each for each in rest if trial.ending or each.role in (Role.SCRIPT, Role.EDITOR)]
    startup.differences += not_run(missed, reason).differences
    return startup


def _clean_runs(trial: StartupTrial) -> tuple[list[CommandRun], dict[int, CommandRun]]:
    """The runs of a trial that no failure disturbed, and the failed run of each command.

    A failed command may end the start-up or leave half a change, so the rest is tried without it.
    """
    failed: dict[int, CommandRun] = {}
    while True:
        runs = list(trial.runs(set(failed)))
        failures = {run.command.number: run for run in reversed(runs) if run.has_failed}
        has_changed = any(run.changes.paths for run in runs if run.command.number in failures)
        # Skip only the first failure, since it may have caused the later ones.
        first = next((run for run in runs if run.has_failed), None)
        if first is None or not (has_changed or trial.ending):
            return runs, failed | failures
        failed[first.command.number] = first


def _failure(run: CommandRun) -> Omission:
    """Describe a start-up command that failed or hung in the trial, as an omission."""
    if run.checkpoint.status is None:
        what = f"still ran after {LONGEST_SECONDS} s"
    else:
        what = f"exited with code {run.checkpoint.status}{run.last_output}"
    return Omission(_name_of(run), f"without a network or a GPU it {what}; {_STAYS}")


def _take(
    run: CommandRun, service: ComposeService, known: Collection[str], startup: StartupResult
) -> None:
    """Add one command's run to `startup`: as a step if it changed files, with any warnings."""
    role, name = run.command.role, _name_of(run)
    is_script = role is Role.SCRIPT and (
        "-m" in run.checkpoint.words[:3] or any(map(service.local_file, run.paths))
    )
    if not (run.changes.paths if is_script else run.changes.content_paths):
        if is_script or role is Role.EDITOR:
            startup.differences.append(Omission(name, f"it changed nothing; {_STAYS}"))
        return
    paths = frozenset({*run.files.changes, *run.changes.paths})
    if role is Role.SERVER:
        startup.steps.append(
            ImportStep(run.files, paths, "What else the start-up changed", "start-up")
        )
        reason = "it became the patch start-up; take the command that does it out of the profile"
        startup.differences.append(Omission(f"the change to {run.changes.paths[0]}", reason))
        return
    summary = f"What `{shortened(without_secrets(name, known))}` changed at start-up"
    startup.steps.append(ImportStep(run.files, paths, summary, _patch_name(run, service, known)))
    startup.differences += (Omission(name, reason) for reason in _side_effects(run))
    if not (run.checkpoint.exports or run.in_mounts):
        startup.removed.add(run.command.number)
        startup.scripts += run.paths


def _side_effects(run: CommandRun) -> Iterator[str]:
    """What a command did that its patch does not."""
    if run.checkpoint.exports:
        yield f"it became a patch, but it also sets variables, so {_STAYS}"
    if run.in_mounts:
        yield f"it became a patch, but it also changes {run.in_mounts[0]} in a mount, so {_STAYS}"
    if run.rejects:
        yield f"it left {run.rejects[0]}, so a part of it did not apply"


def _name_of(run: CommandRun) -> str:
    """Name a start-up command for a message, on one line."""
    is_script = run.command.role in (Role.SCRIPT, Role.SOURCED)
    return _shown(shlex.join(run.checkpoint.words) if is_script else run.command.text)


def _shown(text: str) -> str:
    """Put text on one line, with single spaces."""
    return " ".join(text.split())


def _patch_name(run: CommandRun, service: ComposeService, known: Collection[str]) -> str:
    """Name a command's patch after the mounted file that it reads, or else after its program."""
    script = next(filter(service.local_file, run.paths), None)
    if script is None:
        words = without_secrets(" ".join(program_words(run.checkpoint.words)), known)
        return command_name(words) or "start-up"
    folder, file = posixpath.split(script)
    stem = plain_name(posixpath.splitext(file)[0])
    return plain_name(folder) if stem in _GENERIC and folder != "/" else stem

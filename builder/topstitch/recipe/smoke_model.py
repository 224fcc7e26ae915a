"""Smoke tests and reproducers, as recipes and patches describe them."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from topstitch.errors import did_you_mean
from topstitch.recipe.check_model import Checks
from topstitch.recipe.fields import Command, LocalPath, Many, Pairs, Regex, Seconds, Section, Text
from topstitch.recipe.local_files import ProjectPath
from topstitch.recipe.profile_model import Profile, Thresholds


class ContainerTest(Section):
    """Something that runs in a container, and passes or fails."""

    run: Command | None = None
    """Text for `sh`, or a list to execute directly. It replaces the entrypoint and must exit 0."""
    serve: Text | None = None
    """The profile to start the image's own entrypoint under."""
    checks: Checks = ()
    """The checks to run against the server; by default `completion`."""
    stdout: Regex | None = None
    """A regular expression that the command's output, or the server's log, must contain."""
    timeout: Seconds = 300
    """The time limit in seconds for the command, or for each request to a server."""
    env: Pairs = Field(default_factory=dict)
    """Variables for the container. With `serve`, they add to the profile's."""
    devices: Many[Text] = ()
    """Devices for the container. With `serve`, they add to the profile's."""
    network: bool | None = None
    """Whether a command can reach the network. By default it can, unless the runner is streamed."""

    @model_validator(mode="after")
    def _checks_have_a_server(self) -> Self:
        """Refuse `checks` without `serve`, and `serve` without a network."""
        if self.checks and self.serve is None:
            raise ValueError("`checks` need `serve`, with the name of a profile")
        if self.network is False and self.serve is not None:
            raise ValueError("a server needs its network; remove `network: false`")
        return self


class SmokeTest(ContainerTest):
    name: Text | None = None
    """The test's name in reports, and for `bisect --test`."""

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        """Require exactly one of `run` and `serve`."""
        if (self.run is None) == (self.serve is None):
            raise ValueError("a test needs exactly one of `run` and `serve`")
        return self


class Reproducer(ContainerTest):
    script: LocalPath | None = None
    """A file beside patch.yaml; the image's Python runs a .py file, and `sh` any other."""
    pytest: Many[Text] = ()
    """Tests to run, such as `test_core.py::test_empty`; by default with no network."""
    files: ProjectPath | None = None
    """For `pytest`, the folder beside patch.yaml in which their paths start."""
    install: Many[Text] = ()
    """For `pytest`, further packages that the tests need. They never reach the published image."""
    fails_with: Annotated[Text, Field(min_length=1)] | None = None
    """Text that the failure on the unpatched base must print. With `serve`, it is looked for in the
    checks' results and in the log.
    """

    @property
    def local_files(self) -> list[Path]:
        """The reproducer's script, or the files of its pytest tests."""
        below = sorted(self.files.rglob("*")) if self.files else []
        tests = (it for it in below if not it.is_symlink() and "__pycache__" not in it.parts)
        return [self.script] if self.script else [each for each in tests if each.is_file()]

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        """Require exactly one of `script`, `run`, `serve` and `pytest`, with the keys it needs."""
        actions = (self.script, self.run, self.serve, self.pytest or None)
        if sum(action is not None for action in actions) != 1:
            raise ValueError(
                "a reproducer needs exactly one of `script`, `run` and `serve`, or else `pytest`"
            )
        if self.pytest and not (self.files and self.files.is_dir()):
            raise ValueError("`pytest` needs `files`, the folder that holds the tests")
        if (self.files or self.install) and not self.pytest:
            raise ValueError("`files` and `install` go with `pytest`")
        if self.script and not self.script.is_file():
            raise ValueError(f"the script {self.script.name} is not a file")
        if any(check.fidelity for check in self.checks):
            raise ValueError("`fidelity` cannot fail on the base; put it in a test under `smoke`")
        return self


class SmokeKeys(Section):
    profiles: dict[Text, Profile] = Field(default_factory=dict)
    """Named ways to start the server."""
    smoke: Many[SmokeTest] = ()
    """Tests that must pass before the image is published."""
    thresholds: Thresholds = Field(default_factory=Thresholds)
    """The figures that `compare` demands of the candidate."""

    @field_validator("profiles", mode="before")
    @classmethod
    def _allow_bare_names(cls, profiles: object) -> object:
        """Treat a profile with nothing under its name as an empty one."""
        if not isinstance(profiles, dict):
            return profiles
        return {name: {} if keys is None else keys for name, keys in profiles.items()}

    @field_validator("smoke")
    @classmethod
    def _profiles_exist(
        cls, tests: tuple[SmokeTest, ...], info: ValidationInfo
    ) -> tuple[SmokeTest, ...]:
        """Refuse a test that serves a profile which the recipe lacks."""
        # Profiles with mistakes of their own are absent here, and are reported by themselves.
        profiles = info.data.get("profiles")
        for test in tests:
            if profiles is not None and test.serve is not None and test.serve not in profiles:
                hint = profile_hint(test.serve, profiles)
                raise ValueError(f"there is no profile {test.serve!r}. {hint}")
        return tests


def profile_hint(name: str, profiles: Collection[str]) -> str:
    """Suggest the profile that a wrong name may mean, or else list them all."""
    if suggestion := did_you_mean(name, profiles):
        return suggestion
    return f"The profiles are: {', '.join(profiles)}." if profiles else "Add it under `profiles`."

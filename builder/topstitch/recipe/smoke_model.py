"""Smoke tests and reproducers, as recipes and patches describe them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from topstitch.recipe.fields import Command, LocalPath, Many, Pairs, Regex, Seconds, Section, Text


class Trial(Section):
    """Something that runs in a container, and passes or fails."""

    run: Command | None = None
    """A string for `sh -c`, or a list to execute directly. It replaces the entrypoint."""
    stdout: Regex | None = None
    """A regular expression that the output must contain."""
    timeout: Seconds = 300
    env: Pairs = Field(default_factory=dict)
    devices: Many[Text] = ()


class SmokeTest(Trial):
    name: Text | None = None

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        if self.run is None:
            raise ValueError("a test needs `run`")
        return self


class Reproducer(Trial):
    script: LocalPath | None = None
    """A file beside patch.yaml; the image's Python runs a .py file, and `sh` any other."""
    fails_with: Annotated[Text, Field(min_length=1)] | None = None
    """Text that the failure on the unpatched base must print."""

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        if (self.run is None) == (self.script is None):
            raise ValueError("a reproducer needs exactly one of `script` and `run`")
        return self


class SmokeKeys(Section):
    smoke: Many[SmokeTest] = ()
    """Tests that must pass before the image is published."""

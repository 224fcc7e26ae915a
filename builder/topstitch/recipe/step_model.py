"""The `run` steps of a recipe."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from topstitch.recipe.fields import Many, Section, Text
from topstitch.recipe.local_files import ProjectPath
from topstitch.recipe.shell import with_failures_checked


class RunStep(Section):
    command: Annotated[Text, Field(min_length=1)]
    """A script for the base's shell, run as root. It stops at the first unhandled failure."""
    files: Many[ProjectPath] = ()
    """Project files and folders to put in the command's working folder, not in the image."""
    after: Literal["patches"] | None = None
    """Run on the patched image, for instance to rebuild a kernel. A diff may then change the C++ or
    CUDA sources that the image holds.
    """

    @field_validator("files")
    @classmethod
    def _have_own_names(cls, files: tuple[Path, ...]) -> tuple[Path, ...]:
        """Refuse two of a step's files that would get the same name."""
        names = [working_name(file) for file in files]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two of them are named {twice}; list their folders instead")
        return files

    @property
    def script(self) -> str:
        """The step's command, rewritten so that a failure within it fails the step."""
        return with_failures_checked(self.command)


def working_name(file: Path) -> str:
    """The name that one of `files` has in the command's working folder."""
    return os.path.basename(os.path.abspath(file))


def _command_alone(value: object) -> object:
    """Turn a step that is written as a bare command into a mapping with `command`.

    YAML reads a command that holds `: ` as a mapping. It is wrapped too, so the error says so.
    """
    is_mapping = isinstance(value, dict) and not any(" " in key for key in value)
    return value if is_mapping else {"command": value}


RunSteps = Many[
    Annotated[RunStep, BeforeValidator(_command_alone, json_schema_input_type=str | RunStep)]
]

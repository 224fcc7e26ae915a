"""A set of files that one tool renders, and rendering it on a copy."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from topstitch.deploy.complaints import without_secrets
from topstitch.deploy.programs import compose_config_arguments, compose_program, last_lines
from topstitch.deploy.rendering.manifests import DeployedContainer, invalid_labels, workloads_in

HELM, KUSTOMIZE, COMPOSE = "helm template", "kustomize build", "docker compose config"

_LONGEST_SECONDS = 60
_LARGEST_COPY = 8 << 20
# The files are named on the command line, and these would lead away from the copy.
_DROPPED_VARIABLES = ("COMPOSE_FILE", "COMPOSE_ENV_FILES")


@dataclass(frozen=True, eq=False)
class Deployment:
    tool: str
    file: Path  # The one that messages name.
    inputs: tuple[Path, ...]  # Absolute. Everything that the tool reads.
    arguments: tuple[str | Path, ...]  # Each path is moved into the copy.
    obstacle: str | None = None  # Why it cannot be rendered offline.
    env_files: tuple[Path, ...] = ()  # Their values are kept out of messages.

    @cached_property
    def real_inputs(self) -> dict[Path, Path]:
        """From each input's real path to the input."""
        return {file.resolve(): file for file in self.inputs}


@dataclass(frozen=True)
class Rendering:
    workloads: tuple[DeployedContainer, ...] = ()
    invalid_labels: frozenset[str] = frozenset()
    failure: str | None = None


def absolute(file: Path) -> Path:
    """A link to a file keeps its place, since its tool looks for other files beside it."""
    return file.resolve() if file.is_dir() else file.parent.resolve() / file.name


def shown(file: Path) -> Path:
    return file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file


@dataclass(frozen=True)
class Program:
    """The words of a tool's command line that stand before and after a deployment's arguments."""

    before: Sequence[str]
    after: Sequence[str] = ()


def program_for(tool: str) -> Program | None:
    if tool == COMPOSE:
        compose = compose_program()
        return Program(compose, compose_config_arguments(compose)) if compose else None
    choices = [["helm", "template"]]
    if tool == KUSTOMIZE:
        choices = [["kustomize", "build"], ["kubectl", "kustomize"]]
    return next((Program(choice) for choice in choices if shutil.which(choice[0])), None)


def render(deployment: Deployment, program: Program, changed: Mapping[Path, bytes]) -> Rendering:
    """Run the tool on a copy, in which `changed` replaces files' bytes by their real path."""
    with tempfile.TemporaryDirectory(prefix="topstitch-render-") as folder:
        copy = Path(folder).resolve()
        _copy_inputs(deployment, copy, changed)
        arguments = [
            f"{copy}{each}" if isinstance(each, Path) else each for each in deployment.arguments
        ]
        try:
            done = subprocess.run(
                [*program.before, *arguments, *program.after],
                cwd=copy,
                env={k: v for k, v in os.environ.items() if k not in _DROPPED_VARIABLES},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_LONGEST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return Rendering(failure=f" it took over {_LONGEST_SECONDS} s")
    if done.returncode:
        lines = without_secrets(
            done.stderr.replace(str(copy), ""), deployment.env_files
        ).splitlines()
        told = [line for line in lines if line.strip() and "--debug" not in line]
        return Rendering(failure=last_lines("\n".join(told), 4) or f" exit code {done.returncode}")
    try:
        documents = list(yaml.load_all(done.stdout, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except yaml.YAMLError:
        return Rendering(failure=" its output is not YAML")
    return Rendering(tuple(workloads_in(documents)), frozenset(invalid_labels(documents)))


def _copy_inputs(deployment: Deployment, copy: Path, changed: Mapping[Path, bytes]) -> None:
    """Each file keeps its whole path below `copy`, so that `../base` still leads there."""
    for file in deployment.inputs:
        target = Path(f"{copy}{file}")
        target.parent.mkdir(parents=True, exist_ok=True)
        if (data := changed.get(file.resolve())) is not None:
            target.write_bytes(data)
        elif file.stat().st_size > _LARGEST_COPY or not os.access(file, os.R_OK):
            target.symlink_to(file)
        else:
            shutil.copyfile(file, target)

"""Render a deployment by running its tool on a temporary copy of its files."""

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
# These variables would point Compose at the original files instead of the copies.
_DROPPED_VARIABLES = ("COMPOSE_FILE", "COMPOSE_ENV_FILES")


@dataclass(frozen=True, eq=False)
class Deployment:
    """A Helm release, kustomization or Compose project: its files, and its tool's arguments."""

    tool: str
    file: Path  # The file that messages name.
    inputs: tuple[Path, ...]  # Absolute. Everything that the tool reads.
    arguments: tuple[str | Path, ...]  # Each path is moved into the copy.
    obstacle: str | None = None  # Why it cannot be rendered offline.
    env_files: tuple[Path, ...] = ()  # Their values are kept out of messages.

    @cached_property
    def real_inputs(self) -> dict[Path, Path]:
        """The inputs, keyed by their paths with symbolic links resolved."""
        return {file.resolve(): file for file in self.inputs}


@dataclass(frozen=True)
class Rendering:
    """What a tool made of a deployment: its containers and invalid labels, or its error."""

    workloads: tuple[DeployedContainer, ...] = ()
    invalid_labels: frozenset[str] = frozenset()
    failure: str | None = None


def absolute(file: Path) -> Path:
    """Make a path absolute, resolving symbolic links to folders but not a link to a file.

    A tool looks for further files beside the link, not beside its target.
    """
    return file.resolve() if file.is_dir() else file.parent.resolve() / file.name


def shown(file: Path) -> Path:
    """The path for messages: relative to the working directory if it lies inside that."""
    return file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file


@dataclass(frozen=True)
class Program:
    """The words of a tool's command line that stand before and after a deployment's arguments."""

    before: Sequence[str]
    after: Sequence[str] = ()


def program_for(tool: str) -> Program | None:
    """The installed command that renders this tool's deployments, or None if there is none."""
    if tool == COMPOSE:
        compose = compose_program()
        return Program(compose, compose_config_arguments(compose)) if compose else None
    choices = [["helm", "template"]]
    if tool == KUSTOMIZE:
        choices = [["kustomize", "build"], ["kubectl", "kustomize"]]
    return next((Program(choice) for choice in choices if shutil.which(choice[0])), None)


def render(deployment: Deployment, program: Program, changed: Mapping[Path, bytes]) -> Rendering:
    """Run the deployment's tool on a temporary copy of its files, and parse the output.

    `changed` maps a file's real path to the bytes that it has in the copy.
    """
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
    """Copy the inputs below `copy` with their whole paths, so that `../base` still resolves."""
    for file in deployment.inputs:
        target = Path(f"{copy}{file}")
        target.parent.mkdir(parents=True, exist_ok=True)
        if (data := changed.get(file.resolve())) is not None:
            target.write_bytes(data)
        elif file.stat().st_size > _LARGEST_COPY or not os.access(file, os.R_OK):
            target.symlink_to(file)
        else:
            shutil.copyfile(file, target)

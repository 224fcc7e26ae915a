"""Compose projects, and the files that each one reads."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from topstitch.deploy.rendering.deployment import COMPOSE, Deployment, shown
from topstitch.deploy.rendering.manifests import load_mapping, mapping, sequence, text_of

# In the order in which Compose looks for them.
_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = (
    *("compose.override.yml", "compose.override.yaml"),
    *("docker-compose.override.yml", "docker-compose.override.yaml"),
)
_TOP_KEY = re.compile(r"""^["']?(?:services|include)["']?[ \t]*:""", re.MULTILINE)
_FILE_LIST = re.compile(r"""^(?:export +)?COMPOSE_FILE *= *["']?([^\s"']+)""", re.MULTILINE)


def compose_projects(files: Iterable[Path], env_files: Sequence[Path]) -> list[Deployment]:
    """The projects that `files` belong to. `env_files` take the place of each one's `.env`."""
    projects: dict[tuple[Path, ...], Deployment] = {}
    others = []
    for file in files:
        is_project = _is_compose_file(file)
        if not is_project and file.name != ".env" and file not in env_files:
            continue
        usual = _usual_files(file.parent, env_files)
        if is_project and file not in usual:
            others.append((file, usual))
        elif usual and usual not in projects:
            projects[usual] = compose_project(usual, usual[0], env_files)
    parts = {file for project in projects.values() for file in project.inputs}
    for file, usual in others:
        if file not in parts:
            stack = (file,) if _stands_alone(file) else (*usual[:1], file)
            projects[stack] = compose_project(stack, file, env_files)
    return list(projects.values())


def files_picked_up(project: Deployment) -> list[Path]:
    """The override and `.env` files that Compose reads without being told."""
    return [file for file in project.inputs if file.name in (*_OVERRIDES, ".env")]


def _is_compose_file(file: Path) -> bool:
    if file.suffix not in (".yaml", ".yml") or not _TOP_KEY.search(text_of(file)):
        return False
    if "compose" in file.name:
        return True
    # Helm values and CI pipelines have these keys too.
    keys = {key for key in load_mapping(file) if not key.startswith("x-")}
    known = {"version", "name", "include", "networks", "volumes", "configs", "secrets", "models"}
    return keys - known == {"services"} and "values" not in file.name


def _usual_files(folder: Path, env_files: Sequence[Path]) -> tuple[Path, ...]:
    """The Compose files that `docker compose up` reads in this folder when given no `--file`."""
    variables = "\n".join(map(text_of, env_files or [folder / ".env"]))
    listed = os.environ.get("COMPOSE_FILE") or "".join(_FILE_LIST.findall(variables)[-1:])
    files = tuple(Path(os.path.normpath(folder / name)) for name in listed.split(":") if name)
    if files and all(file.is_file() for file in files):
        return files
    main, overrides = (
        [folder / name for name in names if (folder / name).is_file()][:1]
        for names in (_NAMES, _OVERRIDES)
    )
    return (*main, *overrides) if main else ()


def _stands_alone(file: Path) -> bool:
    """Whether a Compose file is a whole project: each service has an image, or a way to one."""
    services = mapping(load_mapping(file).get("services")).values()
    return all({"image", "build", "extends"} & set(mapping(service)) for service in services)


def compose_project(stack: Sequence[Path], named: Path, env_files: Sequence[Path]) -> Deployment:
    """Describe the project made of the files in `stack`, where later ones override earlier ones.

    Its inputs include the files that those refer to. `named` is the file that messages show.
    """
    folder = stack[0].parent
    inputs, obstacle = dict.fromkeys([*stack, *(env_files or [folder / ".env"])]), None
    variables = list(env_files or [folder / ".env"])
    pending = [(file, folder) for file in stack]
    while pending:
        file, start = pending.pop()
        # Most files name no other, and are large enough for parsing to show.
        fields = load_mapping(file) if re.search("include|extends|_file", text_of(file)) else {}
        for key, name in _paths(fields):
            path = Path(os.path.normpath(start / name))
            if key == "variables":
                inputs[path] = None
                variables.append(path)
            elif re.search(r"[$:]|^/", name) or not os.path.isfile(path):
                obstacle = f"`{key}` in {shown(file)} is not the relative path of a local file"
            elif path not in inputs:
                inputs[path] = None
                pending.append((path, path.parent))
                if key == "include":
                    inputs[path.parent / ".env"] = None
                    variables.append(path.parent / ".env")
    arguments: list[str | Path] = []
    for flag, files in (("--file", stack), ("--env-file", env_files)):
        arguments += [part for file in files for part in (flag, file)]
    present = tuple(filter(os.path.isfile, inputs))
    return Deployment(COMPOSE, shown(named), present, tuple(arguments), obstacle, tuple(variables))


def _paths(project: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the kind (include, extends or variables) and path of each file a project refers to."""
    for entry in sequence(project.get("include")):
        fields = mapping(entry) or {"path": entry}
        yield from (("include", str(name)) for name in sequence(fields.get("path")))
        yield from (("variables", str(name)) for name in sequence(fields.get("env_file")))
    for service in map(mapping, mapping(project.get("services")).values()):
        if name := mapping(service.get("extends")).get("file"):
            yield "extends", str(name)
        for entry in (*sequence(service.get("env_file")), *sequence(service.get("label_file"))):
            yield "variables", str(mapping(entry).get("path", entry))

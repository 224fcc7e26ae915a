"""Find Compose projects, and ask Compose what their services are."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from topstitch.deploy.complaints import without_secrets
from topstitch.deploy.programs import last_lines
from topstitch.deploy.rendering.compose import compose_project, compose_projects
from topstitch.deploy.rendering.deployment import COMPOSE, Deployment, absolute, program_for
from topstitch.deploy.rendering.manifests import text_of
from topstitch.errors import InputError, OutsideError, Place, did_you_mean
from topstitch.importing.changes.secret_values import is_secret_name
from topstitch.importing.compose.service import ComposeService, read_service

# A service of our own, through which Compose tells the values of the project's variables.
_PROBE = "topstitch-variables"
_PROJECT_NAME = "COMPOSE_PROJECT_NAME"
_LONGEST_SECONDS = 60
_OLDEST = (1, 29)
_UNSET = re.compile(r'The \\?"?(\w+)\\?"? variable is not set')


def project_of(files: Sequence[Path], env_file: Path | None) -> Deployment:
    """The Compose project of these files. A single file gets the override that `up` would read."""
    for file in filter(None, [*files, env_file]):
        if not file.is_file():
            remedy = "Name Compose files, or one folder." if file.is_dir() else "Check the path."
            raise InputError("there is no such file", remedy, Place(file))
    stack, env_files = list(map(absolute, files)), [absolute(env_file)] if env_file else []
    found = compose_projects(stack, env_files) if len(stack) == 1 else []
    return found[0] if found else compose_project(stack, stack[0], env_files)


def projects_below(folder: Path, env_file: Path | None) -> list[Deployment]:
    """Find every Compose project below a folder. Raise if there is none."""
    env_files = [absolute(env_file)] if env_file else []
    found = compose_projects(_yaml_files(folder.resolve()), env_files)
    if not found:
        raise InputError("the folder holds no Compose file", "Name another.", Place(folder))
    return found


def chosen_service(services: Sequence[ComposeService], name: str | None) -> ComposeService:
    """Return the named service, or the only one. Otherwise raise, with the choices."""
    names = [each.name for each in services]
    if name in names or (name is None and len(names) == 1):
        return services[names.index(name or names[0])]
    raise InputError(
        f"there is no service {name!r}" if name else "the file has several services",
        did_you_mean(name or "", names) or f"Choose with --service: {', '.join(names)}.",
        services[0].place,
    )


class ComposeProgram:
    """Runs the Compose program, which alone knows how its files are merged and interpolated."""

    def __init__(self) -> None:
        program = program_for(COMPOSE)
        remedy = "Install Docker Compose 1.29 or later, as `docker compose` or `docker-compose`."
        if program is None:
            raise OutsideError("`import --compose` needs Compose, which is not installed", remedy)
        self._program = program
        said = self._run([*program.before, "version", "--short"], {}).stdout
        version = re.match(r"v?(\d+)\.(\d+)", said)
        if version and (int(version[1]), int(version[2])) < _OLDEST:
            raise OutsideError(f"Compose {version[0]} is too old for `import --compose`", remedy)

    def services(self, project: Deployment) -> list[ComposeService]:
        """Ask Compose for a project's services in all its profiles, sorted by name."""
        text = "\n".join(map(text_of, project.inputs))
        secrets = sorted(set(filter(is_secret_name, re.findall(r"\$\{?([A-Za-z_]\w*)", text))))
        done = self._config(project, secrets, {})
        # Only a secret's name goes into a recipe, so the import need not be given its value.
        required = set(secrets) & set(re.findall(r"\$\{(\w+):?\?", text))
        if done.returncode and required:
            stand_ins = {name: os.environ.get(name) or f"unset-{name}" for name in required}
            done = self._config(project, secrets, stand_ins)
        place = Place(project.file)
        if done.returncode:
            said = without_secrets(done.stderr, project.env_files).splitlines()
            told = last_lines("\n".join(line for line in said if not _UNSET.search(line)), 4)
            remedy = "Correct the file, or set the variable in the environment or in .env."
            raise InputError(f"Compose cannot read it:{told}", remedy, place)
        document = _unescaped(yaml.load(done.stdout, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        variables = document["services"].pop(_PROBE)["environment"]
        project_name = variables.pop(_PROJECT_NAME) or project.inputs[0].parent.name
        document.setdefault("name", project_name)
        unset = sorted(set(_UNSET.findall(done.stderr)) - set(secrets))
        if not document["services"]:
            raise InputError("the file has no `services`", "Name one that has.", place)
        names = sorted(document["services"])
        return [read_service(name, document, place, variables, unset) for name in names]

    def _config(
        self, project: Deployment, secrets: Sequence[str], env: Mapping[str, str]
    ) -> "subprocess.CompletedProcess[str]":
        """Run `compose config`, with an extra service that reveals these variables' values."""
        asked = {name: f"${{{name}-}}" for name in (*secrets, _PROJECT_NAME)}
        probe = {"services": {_PROBE: {"image": "none", "environment": asked}}}
        with TemporaryDirectory(prefix="topstitch-") as folder:
            file = Path(folder, "variables.yaml")
            file.write_text(json.dumps(probe))
            files = [*map(str, project.arguments), "--file", str(file)]
            return self._run([*self._program.before, *files, *self._program.after], env)

    def _run(
        self, command: Sequence[str], env: Mapping[str, str]
    ) -> "subprocess.CompletedProcess[str]":
        """Run a Compose command with extra variables and a time limit, capturing its output."""
        try:
            return subprocess.run(
                command,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_LONGEST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            message = f"Compose did not answer within {_LONGEST_SECONDS} s"
            raise OutsideError(message, "See whether `docker compose config` does.") from None


def _yaml_files(top: Path) -> Iterator[Path]:
    """Yield the YAML files below a folder, except in hidden folders, venvs and node_modules."""
    for folder, subfolders, names in os.walk(top):
        is_installed = "pyvenv.cfg" in names
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not (is_installed or name.startswith(".") or name == "node_modules")
        )
        yield from (Path(folder, n) for n in sorted(names) if n.endswith((".yaml", ".yml")))


def _unescaped(value: Any) -> Any:
    """Turn each `$$` in Compose's output back into `$`."""
    if isinstance(value, dict):
        return {key: _unescaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_unescaped, value))
    return value.replace("$$", "$") if isinstance(value, str) else value

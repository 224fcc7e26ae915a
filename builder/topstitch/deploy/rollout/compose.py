"""A Compose project, through the `docker compose` plugin or the standalone program."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from topstitch.deploy.complaints import without_secrets
from topstitch.deploy.programs import compose_program, last_lines, run_to_its_end
from topstitch.errors import InputError, OutsideError, Place, TopstitchError

ROLLBACK_FILE = "topstitch-rollback.json"


class ComposeProject:
    """Runs Compose commands on one project."""

    def __init__(self, files: Sequence[Path], project: str | None, env_file: Path | None):
        if (program := compose_program()) is None:
            remedy = "Install the `docker compose` plugin or docker-compose."
            raise OutsideError("Docker Compose is not installed", remedy)
        self.files = files
        self._env_files = [env_file or files[0].with_name(".env")]
        self._command = [
            *program,
            *(f"--file={file.absolute()}" for file in files),
            *([f"--project-name={project}"] if project else []),
            *([f"--env-file={env_file.absolute()}"] if env_file else []),
        ]

    def images(self) -> dict[str, str]:
        """Each service's image as Compose reads it, after variables, anchors and overrides."""
        config = yaml.load(self._ask(["config"], "read the project", InputError), yaml.BaseLoader)
        services = config.get("services") or {}
        return {name: service.get("image", "") for name, service in sorted(services.items())}

    def container_ids(self) -> list[str]:
        return self._ask(["ps", "--all", "--quiet"], "list the containers", OutsideError).split()

    def pull(self, services: Sequence[str]) -> None:
        """Pull the images of these services."""
        self._ask(["pull", "--quiet", *services], "pull the image", OutsideError)

    def recreate(self, service: str, image: str | None = None) -> None:
        """Recreate a service's container, keeping its volumes.

        It runs `image` if that is given, or else the image that the Compose files name.
        """
        with tempfile.TemporaryDirectory() as folder:
            command = list(self._command)
            if image:
                override = Path(folder, ROLLBACK_FILE)
                settings = {"image": image, "pull_policy": "never"}
                override.write_text(json.dumps({"services": {service: settings}}))
                command.append(f"--file={override}")
            # Stopped halfway, Compose leaves a renamed container and no running one.
            up = ["up", "--detach", "--no-deps", "--no-build", "--force-recreate", service]
            run_to_its_end([*command, *up], f"recreate {service}", self._env_files)

    def _ask(self, arguments: list[str], action: str, error: type[TopstitchError]) -> str:
        """Run a Compose command and return its output. On failure raise `error`, secrets masked."""
        done = subprocess.run(
            [*self._command, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            said = without_secrets(done.stderr, self._env_files)
            message = f"Compose could not {action}:{last_lines(said)}"
            raise error(message, "Mend that, and run the rollout again.", Place(self.files[0]))
        return done.stdout

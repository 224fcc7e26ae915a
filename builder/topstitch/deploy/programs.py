"""Find and run the external programs that pinning and rollouts use, such as Compose."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from topstitch.deploy.complaints import without_secrets
from topstitch.errors import OutsideError

_SHOWN_LINES = 10


def last_lines(text: str, count: int = _SHOWN_LINES) -> str:
    """The last lines of a program's output, indented for appending to an error message."""
    return "".join(f"\n    {line}" for line in text.strip().splitlines()[-count:])


def compose_program() -> list[str] | None:
    """The command for Compose: the Docker plugin, else `docker-compose`, else None."""
    plugin = ["docker", "compose"]
    if shutil.which("docker") and not (
        subprocess.run([*plugin, "version"], capture_output=True).returncode
    ):
        return plugin
    return ["docker-compose"] if shutil.which("docker-compose") else None


def compose_config_arguments(program: Sequence[str]) -> list[str]:
    """The arguments with which this Compose prints the services of every profile."""
    done = subprocess.run([*program, "version", "--short"], capture_output=True, errors="replace")
    if done.stdout.startswith("1."):
        # It prints every service anyway, and answers an unknown flag with its help and exit code 0.
        return ["config"]
    # An override file need not hold the services that it depends on.
    return ["--profile=*", "config", "--no-consistency"]


def run_to_its_end(command: Sequence[str], action: str, env_files: Sequence[Path]) -> None:
    """Run a command that neither Ctrl-C nor a kill of this process cuts short."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            process.wait()
        finally:
            process.wait()
        if process.returncode:
            log.seek(0)
            said = without_secrets(log.read(), env_files)
            raise OutsideError(f"could not {action}:{last_lines(said)}")

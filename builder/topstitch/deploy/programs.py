"""Other programs that pinning and rolling out run."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence

from topstitch.errors import OutsideError

_SHOWN_LINES = 10


def last_lines(text: str, count: int = _SHOWN_LINES) -> str:
    return "".join(f"\n    {line}" for line in text.strip().splitlines()[-count:])


def compose_program() -> list[str] | None:
    """The `docker compose` plugin, or else the standalone program."""
    plugin = ["docker", "compose"]
    if shutil.which("docker") and not (
        subprocess.run([*plugin, "version"], capture_output=True).returncode
    ):
        return plugin
    return ["docker-compose"] if shutil.which("docker-compose") else None


def run_to_its_end(command: Sequence[str], action: str) -> None:
    """Ctrl-C waits for it, and even a kill of this process does not cut it short."""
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
            raise OutsideError(f"could not {action}:{last_lines(log.read())}")

"""A virtual environment with the lowest version that we allow of each direct dependency."""

import hashlib
import subprocess
import sys
from pathlib import Path

from tests.support.tools import cached

ROOT = Path(__file__).parents[2]


def lowest_python():
    """Its interpreter, which has pytest too. Run it with `source_path()` in its environment."""
    project = ROOT / "pyproject.toml"

    def make(folder):
        uv, python = [sys.executable, "-m", "uv", "--quiet"], f"--python={folder}/bin/python"
        subprocess.run([*uv, "venv", f"--python={sys.executable}", folder], check=True)
        install = [*uv, "pip", "install", python]
        subprocess.run([*install, "--resolution=lowest-direct", ROOT], check=True)
        subprocess.run([*install, "pytest", "pytest-xdist", "trustme"], check=True)

    return (
        cached(f"lowest-{hashlib.sha256(project.read_bytes()).hexdigest()[:16]}", make)
        / "bin/python"
    )


def source_path():
    """The variable that puts today's source before the copy that was installed."""
    return {"PYTHONPATH": str(ROOT / "builder")}

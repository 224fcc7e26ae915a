"""A judge that imports the older release for real, with its dependencies and PyTorch for CPUs."""

import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from email.parser import BytesParser
from pathlib import Path

from benchmarks.backports.material import OLD
from tests.support.tools import cached, conda_environment, wheel

_FOR_GPUS = ("torch", "nvidia", "flashinfer", "tilelang", "quack", "tokenspeed", "humming", "pynv")
_ASK = """
import importlib, json, sys

def has(module, name):
    try:
        found = importlib.import_module(module)
        if not name or hasattr(found, name):
            return True
        if not hasattr(found, "__path__"):
            return False
        return bool(importlib.import_module(f"{module}.{name}"))
    except ModuleNotFoundError as error:
        return False if f"{module}.{name}.".startswith(f"{error.name}.") else None
    except Exception:
        return None

answers = [has(*question) for question in json.load(sys.stdin)]
with open(sys.argv[1], "w") as file:
    json.dump(answers, file)
"""


def ask(questions: Iterable[tuple[str, str]]) -> dict[tuple[str, str], bool | None]:
    """Whether each module has each name; None where the module cannot be imported here."""
    asked = sorted(set(questions))
    python, site = environment()
    settings = {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    with tempfile.TemporaryDirectory() as home:
        subprocess.run(
            [python, "-c", _ASK, "answers"],
            input=json.dumps(asked).encode(),
            env={**settings, "HOME": home},
            cwd=home,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return dict(zip(asked, json.loads(Path(home, "answers").read_text()), strict=True))


def environment() -> tuple[Path, Path]:
    packages = ["python=3.11", "pytorch-cpu", "setuptools"]
    python = Path(conda_environment("pytorch-cpu", packages), "bin/python")

    def install(site: Path) -> None:
        file = wheel(f"vllm=={OLD}")
        with zipfile.ZipFile(file) as archive:
            metadata = BytesParser().parsebytes(archive.read(f"vllm-{OLD}.dist-info/METADATA"))
        needs = [
            need
            for need in metadata.get_all("Requires-Dist", [])
            if "extra ==" not in need and not need.lower().startswith(_FOR_GPUS)
        ]
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", f"--python={python}"]
        with tempfile.NamedTemporaryFile("w") as excluded:
            print("torch\ntriton", file=excluded, flush=True)
            subprocess.run(
                [*uv, f"--target={site}", f"--excludes={excluded.name}", *needs], check=True
            )
        subprocess.run([*uv, f"--target={site}", "--no-deps", file], check=True)

    return python, Path(cached(f"backports-site-{OLD}", install))

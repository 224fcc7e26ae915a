"""A base like a vendor's: Debian with Python, then PyTorch with CUDA, then vLLM."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.registry import Registry, running_registry
from tests.support.tools import cached, run, tool

TORCH = "torch==2.14.1"
VLLM = "vllm==0.25.1"
NAME = "vendor/vllm:0.25.1"
SITE = "/opt/venv/lib/python3.11/site-packages"


@contextmanager
def registry_with_base(folder: Path, stored: Path | None = None) -> Iterator[Registry]:
    """A fresh registry that holds only the base, which is built once and kept."""
    stored = stored or cached(f"benchmark-base-{TORCH}-{VLLM}", _build)
    shutil.copytree(stored / "data", folder / "data", copy_function=_link_large_files)
    with running_registry(folder) as registry:
        yield registry


def _link_large_files(source: str, target: str) -> None:
    if Path(source).stat().st_size > 1 << 20:
        Path(target).hardlink_to(source)
    else:
        shutil.copy(source, target)


def _build(folder: Path) -> None:
    print("Building the base; this takes minutes and 9 GB, once.", file=sys.stderr)
    with running_registry(folder) as registry:
        image = f"{registry.host}/{NAME}"
        append_debian(image)
        for requirement in ([TORCH], [VLLM, "--no-deps"]):
            with tempfile.TemporaryDirectory(dir=folder) as root:
                uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet"]
                target = ["--python-version=3.11", f"--target={root}{SITE}"]
                subprocess.run([*uv, *target, *requirement], check=True)
                tar = ["tar", "--create", "--sort=name", "--hard-dereference", "-C", root, "opt"]
                append(tar, image, "--base", image)
        set_python(image)


def append_debian(image: str) -> None:
    debian = [
        tool("mmdebstrap"),
        "--quiet",
        "--variant=minbase",
        "--include=python3,python3-venv",
        '--customize-hook=chroot "$1" python3 -m venv --without-pip /opt/venv',
        "bookworm",
    ]
    append(debian, image)


def set_python(image: str) -> None:
    settings = ["--env", "PATH=/opt/venv/bin:/usr/bin:/bin", "--env", "VIRTUAL_ENV=/opt/venv"]
    run("crane", "mutate", image, *settings, "--cmd=python3", "--set-platform=linux/amd64")


def append(write_tar: list[str], image: str, *options: str) -> None:
    with subprocess.Popen(write_tar, stdout=subprocess.PIPE) as tar:
        run("crane", "append", "--new_layer=-", "--new_tag", image, *options, stdin=tar.stdout)
    if tar.returncode:
        raise SystemExit(f"{write_tar[0]} failed")

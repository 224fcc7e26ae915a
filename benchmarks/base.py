"""A base of 30 layers, as vendors' images have: Debian, CUDA, PyTorch, vLLM and later additions."""

import csv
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
LAYERS = 30
# From the bottom up, after CUDA's libraries. Each list is one `pip install` of a Dockerfile.
_INSTALLS = [
    ["torch"],
    ["numpy"],
    None,  # The small packages that the others need.
    ["vllm"],
    ["triton"],
    ["transformers", "tokenizers"],
    ["nvidia_cusparselt_cu13"],
]


def stored_base() -> Path:
    """A registry's folder, which is built once and kept."""
    return cached(f"benchmark-{LAYERS}-layers-{TORCH}-{VLLM}", _build)


@contextmanager
def registry_with_base(folder: Path) -> Iterator[Registry]:
    """A fresh registry that holds only the base."""
    shutil.copytree(stored_base() / "data", folder / "data", copy_function=_link_large_files)
    with running_registry(folder) as registry:
        yield registry


def _link_large_files(source: str, target: str) -> None:
    if Path(source).stat().st_size > 1 << 20:
        Path(target).hardlink_to(source)
    else:
        shutil.copy(source, target)


def _build(folder: Path) -> None:
    print(f"Building a base of {LAYERS} layers; this takes minutes, once.", file=sys.stderr)
    with running_registry(folder) as registry, tempfile.TemporaryDirectory(dir=folder) as name:
        image, root = f"{registry.host}/{NAME}", Path(name)
        debian = [tool("mmdebstrap"), "--quiet", "--variant=minbase"]
        venv = '--customize-hook=chroot "$1" python3 -m venv --without-pip /opt/venv'
        _append([*debian, "--include=python3,python3-venv", venv, "bookworm"], image)
        for each in ([TORCH, "numpy", "transformers"], [VLLM, "--no-deps"]):
            uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet"]
            target = ["--python-version=3.11", f"--target={root}{SITE}"]
            subprocess.run([*uv, *target, *each], check=True)
        for files in _layers(root):
            (root / "list").write_text("".join(f"{file}\n" for file in _with_folders(root, files)))
            tar = ["tar", "--create", "--no-recursion", "--hard-dereference", "-C", name]
            _append([*tar, "--verbatim-files-from", "-T", f"{name}/list"], image, "--base", image)
        settings = ["--env", "PATH=/opt/venv/bin:/usr/bin:/bin", "--env", "VIRTUAL_ENV=/opt/venv"]
        run("crane", "mutate", image, *settings, "--cmd=python3", "--set-platform=linux/amd64")


def _append(write_tar: list[str], image: str, *options: str) -> None:
    with subprocess.Popen(write_tar, stdout=subprocess.PIPE) as tar:
        run("crane", "append", "--new_layer=-", "--new_tag", image, *options, stdin=tar.stdout)
    if tar.returncode:
        raise SystemExit(f"{write_tar[0]} failed")


def _layers(root: Path) -> list[list[Path]]:
    """The files of each layer above Debian's."""
    packages = dict(_packages(root))
    named = {name for install in _INSTALLS for name in install or []}
    cuda = sorted(name for name in packages if name.startswith("nvidia") and name not in named)
    others = sorted(packages.keys() - named - {*cuda})
    installs = [*([name] for name in cuda), *(install or others for install in _INSTALLS)]
    layers = [[file for name in each for file in packages.get(name, [])] for each in installs]
    layers = [files for files in layers if files]
    # Vendors end with scripts and settings, a layer for each.
    (root / "opt/vendor").mkdir()
    while len(layers) < LAYERS - 1:
        (script := root / f"opt/vendor/step-{len(layers)}.sh").write_text(f"echo {len(layers)}\n")
        layers.append([script])
    return layers


def _packages(root: Path) -> Iterator[tuple[str, list[Path]]]:
    site = root / SITE[1:]
    for record in site.glob("*.dist-info/RECORD"):
        files = [site / row[0] for row in csv.reader(record.read_text().splitlines())]
        inside = [file for file in files if ".." not in file.parts and file.exists()]
        yield record.parent.name.partition("-")[0].lower(), inside


def _with_folders(root: Path, files: list[Path]) -> list[Path]:
    paths = {file.relative_to(root) for file in files}
    return sorted({*paths, *(folder for path in paths for folder in path.parents[:-1])})

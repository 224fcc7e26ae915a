"""A base of 30 layers, as vendors' images have: Debian, CUDA, PyTorch, vLLM and later additions."""

import csv
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.large_base import NAME, SITE, TORCH, VLLM, append, append_debian, set_python
from tests.support.registry import running_registry
from tests.support.tools import cached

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
_FULL = [[TORCH, "numpy", "transformers"], [VLLM, "--no-deps"]]
_SMALL = [["jinja2", "numpy", "tokenizers", "--no-deps"], ["markupsafe"]]


def stored_base(*, small: bool) -> Path:
    """A registry's folder. The small base has no PyTorch or vLLM, and only shows that cases run."""
    name = f"benchmark-{LAYERS}-layers-{'small' if small else f'{TORCH}-{VLLM}'}"
    return cached(name, lambda folder: _build(folder, _SMALL if small else _FULL))


def _build(folder: Path, requirements: list[list[str]]) -> None:
    print(f"Building a base of {LAYERS} layers; this takes minutes, once.", file=sys.stderr)
    with running_registry(folder) as registry, tempfile.TemporaryDirectory(dir=folder) as name:
        image, root = f"{registry.host}/{NAME}", Path(name)
        append_debian(image)
        for each in requirements:
            uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet"]
            target = ["--python-version=3.11", f"--target={root}{SITE}"]
            subprocess.run([*uv, *target, *each], check=True)
        for files in _layers(root):
            (root / "list").write_text("".join(f"{file}\n" for file in _with_folders(root, files)))
            tar = ["tar", "--create", "--no-recursion", "--hard-dereference", "-C", name]
            append([*tar, "--verbatim-files-from", "-T", f"{name}/list"], image, "--base", image)
        set_python(image)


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

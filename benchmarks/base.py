"""The tests' base with real vLLM, in a registry and in 30 layers, as vendors' images have."""

import csv
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.registry import Registry, running_registry
from tests.support.tools import cached, run
from tests.support.vllm_base import CONFIG, SITE, VERSION, debian_command, install, tar_command

NAME = f"vendor/vllm:{VERSION}"
LAYERS = 30
_CUDA = "cublas cuda_cupti cuda_nvrtc cufft curand cusolver cusparse nccl_cu13 nvjitlink"
# From the bottom up. Each list is one `pip install` of a Dockerfile.
_INSTALLS = [
    *([f"nvidia_{name}"] for name in _CUDA.split()),
    ["torch"],
    ["numpy"],
    None,  # All other dependencies.
    ["vllm"],
    ["triton"],
    ["transformers", "tokenizers"],
    ["nvidia_cusparselt_cu13"],
]


def stored_base() -> Path:
    """A registry's folder, which is built once and kept."""
    return cached(f"benchmark-{LAYERS}-layers-vllm-{VERSION}", _build)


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
        _append(debian_command(), image)
        install(root, root)
        for files in _layers(root):
            (root / "list").write_text("".join(f"{file}\n" for file in _with_folders(root, files)))
            listed = ["--no-recursion", "-C", name, "--verbatim-files-from", "-T", f"{name}/list"]
            _append([*tar_command(), *listed], image, "--base", image)
        settings = [
            *(f"--env={variable}" for variable in CONFIG["Env"]),
            f"--workdir={CONFIG['WorkingDir']}",
            f"--entrypoint={','.join(CONFIG['Entrypoint'])}",
        ]
        run("crane", "mutate", image, *settings, "--set-platform=linux/amd64")


def _append(write_tar: list[str], image: str, *options: str) -> None:
    with subprocess.Popen(write_tar, stdout=subprocess.PIPE) as tar:
        run("crane", "append", "--new_layer=-", "--new_tag", image, *options, stdin=tar.stdout)
    if tar.returncode:
        raise SystemExit(f"{write_tar[0]} failed")


def _layers(root: Path) -> list[list[Path]]:
    """The files of each layer above Debian's."""
    packages = dict(_packages(root))
    packages["vllm"] += [root / "opt/venv/bin/vllm", root / CONFIG["WorkingDir"][1:]]
    others = sorted(packages.keys() - {name for names in _INSTALLS for name in names or []})
    layers = [[file for name in names or others for file in packages[name]] for names in _INSTALLS]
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

"""Bases of this machine's Python and the files of real vLLM, without its dependencies."""

import zipfile
from functools import cache

from tests.support.images import SITE, StoredLayer, layer, python_layer
from tests.support.project import Project
from tests.support.tools import wheel

OLD, NEW = "0.25.1", "0.26.0"
# Only compiled code is larger, and no test here could load that.
_LARGEST = 4 << 20
_CONFIG = {"Entrypoint": ["python3", "-m", "vllm.entrypoints.cli.main"]}


@cache
def vllm_files(version: str) -> dict[str, bytes]:
    """The files of a release's wheel, by their paths from the site folder."""
    with zipfile.ZipFile(wheel(f"vllm=={version}")) as archive:
        small = (it for it in archive.infolist() if it.file_size <= _LARGEST and not it.is_dir())
        return {each.filename: archive.read(each) for each in small}


@cache
def changed_sources() -> list[str]:
    """The Python files that both releases have, and that differ."""
    old, new = vllm_files(OLD), vllm_files(NEW)
    return sorted(it for it in new if it.endswith(".py") and old.get(it, new[it]) != new[it])


@cache
def _vllm_layer(version: str) -> StoredLayer:
    return layer({f"{SITE}/{name}": data for name, data in vllm_files(version).items()})


def write_base(project: Project, tag: str, version: str, *planted: dict) -> None:
    """A base with one release of vLLM, and with the planted entries in a layer above it."""
    above = {path: data for each in planted for path, data in each.items()}
    layers = [python_layer(), _vllm_layer(version), *([above] if above else [])]
    project.base.image(layers, tag, _CONFIG)


def calling(path: str, function: str, statement: str) -> str:
    """A test that runs one function of a file of vLLM, whose imports would need PyTorch."""
    return (
        "import ast, re, sysconfig\n"
        f"tree = ast.parse(open(sysconfig.get_path('purelib') + '/{path}', 'rb').read())\n"
        f"tree.body = [it for it in tree.body if getattr(it, 'name', '') == '{function}']\n"
        f"exec(compile(tree, '{path}', 'exec'))\n{statement}\n"
    )

"""Make an image of each release of a package, for its fixes to be taken to."""

import argparse
import io
import marshal
import subprocess
import sys
import tarfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path

from benchmarks import fix_tests
from benchmarks.dependencies import dependency_layer, python, vllm_layer
from benchmarks.repositories import built_files, files_at, git, vllm_version
from tests.support.images import SITE, StoredLayer, TestLayout, distribution, layer, python_layer
from tests.support.tools import cached

_UNCHECKED = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # A header that fits any source.


def _installed(folder: Path, *requirements: str) -> Path:
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
        subprocess.run([*pip, "--no-compile", "--target", folder, *requirements], check=True)
    return folder


class Bases:
    """Makes an image for each release."""

    def __init__(self, options: argparse.Namespace):
        self._options, self._name = options, Path(options.package).name
        self._lowest = [layer(python())]
        if options.tests:
            libraries = {str(each): each.read_bytes() for each in fix_tests.LIBRARIES}
            self._lowest = [python_layer(), _python_bytecode(), layer(libraries)]
        self._site_layer, self.image = cache(self._site_layer), cache(self.image)

    def sites(self, tag: str) -> list[Path]:
        """The folders with a release's dependencies."""
        release = f"{self._name}=={tag.removeprefix('v')}"
        own = [_installed(self._options.folder / release, release)] if self._options.install else []
        return [*self._options.site, *own]

    def tools(self) -> Path:
        """The folder with pytest and the test tools."""
        wanted = (*fix_tests.TOOLS, *self._options.test_tool)
        return _installed(self._options.folder / "-".join(wanted), *wanted)

    def image(self, tag: str, with_tools: bool = False) -> str | None:
        """None if the release has the package in another folder."""
        repository, name = self._options.repository, self._name
        if not git(repository, "ls-tree", tag, self._options.package):
            return None
        files = files_at(repository, tag, self._options.package)
        if any(b"torch.ops." in each for each in files.values()):
            files |= built_files(name, files)
        layers = [*self._lowest, *([self._tool_layer] if with_tools else [])]
        layers += map(self._site_layer, self.sites(tag))
        needs = "Requires-Dist: vllm\n" if self._options.with_vllm else ""
        if needs:
            version = vllm_version(repository, tag).partition("rc")[0]
            layers += filter(None, [vllm_layer(version, self._options.folder)])
        package = distribution(name, files, tag.removeprefix("v"), metadata=needs)
        layers.append(layer(package, "plain"))
        layout = self._options.folder / (name + "-with-tools" * with_tools)
        TestLayout(layout).image(layers, tag, {"Labels": {fix_tests.LABEL: "1"}})
        return f"oci:{layout}:{tag}"

    @cached_property
    def _tool_layer(self) -> StoredLayer:
        """The tools with their bytecode, which each container would otherwise compile anew.

        They come after the image's packages on Python's path, as do those that `add` brings.
        """
        folder = self.tools()
        paths = (it for it in sorted(folder.rglob("*")) if it.is_file())
        files = {f"opt/tools/{it.relative_to(folder)}": it.read_bytes() for it in paths}
        return layer({**files, **dict(_compiled(files)), f"{SITE}/tools.pth": "/opt/tools\n"})

    def _site_layer(self, site: Path) -> StoredLayer:
        if not self._options.tests:
            return dependency_layer([site])
        paths = (path.relative_to(site) for path in sorted(site.rglob("*")) if path.is_file())
        others = (it for it in paths if it.parts[0].partition("-")[0].lower() != self._name)
        kept = (it for it in others if it.suffix != ".pyc")
        return layer({f"{SITE}/{it}": (site / it).read_bytes() for it in kept}, "zstd")


def _python_bytecode() -> StoredLayer:
    """The standard library's bytecode, which each container would otherwise compile anew."""

    def make(file: Path) -> None:
        with tarfile.open(fileobj=io.BytesIO(python_layer().blob)) as tar:
            files = {it.name: tar.extractfile(it).read() for it in tar if it.isfile()}
        stored = layer(dict(_compiled(files)))
        file.write_bytes(stored.diff_id.encode() + stored.blob)

    saved = cached(f"bytecode-{sys.implementation.cache_tag}.layer", make).read_bytes()
    return StoredLayer(saved[71:], saved[:71].decode(), "gzip")


def _compiled(files: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    for path in (each for each in files if each.endswith(".py")):
        with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            code = compile(files[path], f"/{path}", "exec", dont_inherit=True)
            yield cache_from_source(path), _UNCHECKED + marshal.dumps(code)

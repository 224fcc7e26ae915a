"""The measurements. Tools that are compared take turns, so that a noisy minute hits both."""

import json
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.contenders import TOPSTITCH, Contenders, Edit, result_of, torch_edit, vllm_edit
from benchmarks.large_base import SITE
from benchmarks.timing import Figures, Sample, timed
from tests.support.images import TestLayout
from tests.support.project import image_files
from tests.support.registry import Registry, running_registry
from tests.support.tools import run, tool
from topstitch.bases.reader import BaseReader
from topstitch.files.view import walk
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT
from topstitch.runners.docker.client import Engine
from topstitch.runners.docker.loading import load
from topstitch.store.cache import Cache

COLD = "Topstitch, empty cache"
COLD_TORCH = "Topstitch, empty cache, file in the PyTorch layer"
CRANE = "crane export, tar, sed, crane append"
DOCKER_COLD = "docker build and push, base not pulled"
BUILDAH_COLD = "buildah bud and push, base not pulled"
WARM = "Topstitch, base seen before, new patch"
DOCKER_WARM = "docker build and push, base pulled, new patch"
DOCKER_CACHED = "docker build and push, base pulled, same patch again"
FROM_STORE = "Topstitch, empty cache, base in Docker"
FROM_SAVE = "Topstitch, empty cache, base in Docker, through docker save"
LOAD = "Loading the result into Docker, base pulled"
FIRST_PUSH = "Topstitch, first push to another registry"
CRANE_COPY = "crane copy to another registry"
HELP = "topstitch --help"
ENTRIES = {
    count: f"Topstitch, empty cache, layer of {count:,} files" for count in (20_000, 200_000)
}
PATCHES = {count: f"Topstitch, base seen before, {count} patches" for count in (20, 200)}

# For a user who may talk to the daemon but not read its folders, and insists on reading from it.
_WITHOUT_STORE_ACCESS = """
import os
from topstitch.cli.main import main
from topstitch.runners.docker.held_layers import HeldImage
HeldImage.stored_tar = lambda self, layer: None
os.environ["TOPSTITCH_READ_FROM_DOCKER"] = "always"
main()
"""


class Cases:
    def __init__(self, registry: Registry, tools: Contenders, repeats: int, slow_repeats: int):
        self.figures = Figures()
        self._registry, self._tools, self._engine = registry, tools, Engine()
        self._repeats, self._slow_repeats = range(repeats), range(slow_repeats)
        manifest = json.loads(run("crane", "manifest", tools.base))
        self._layers = [layer["digest"] for layer in manifest["layers"]]
        if self._engine.inspect_image(manifest["config"]["digest"]):
            raise SystemExit(
                f"Docker holds the base; run `docker rmi {manifest['config']['digest']}`."
            )
        # Also compiles Topstitch's bytecode, which no timed run should pay for.
        self._warm_cache, self._first_edit = tools.new_folder(), vllm_edit()
        first = tools.topstitch(tools.recipe([self._first_edit]), self._warm_cache)
        self._first_digest = result_of(first)["digest"]

    def cold(self) -> None:
        for _ in self._repeats:
            with self._counting("lower layers, cold", self._layers[:-1]):
                self._publish(COLD, [vllm_edit()], self._tools.new_folder())
            self.figures.add(CRANE, self._tools.crane(vllm_edit()))
        for _ in self._slow_repeats:
            self._publish(COLD_TORCH, [torch_edit()], self._tools.new_folder())

    def docker(self) -> None:
        try:
            for _ in self._slow_repeats:
                self._remove_docker_images()
                self.figures.add(DOCKER_COLD, self._tools.docker(vllm_edit()))
            self._with_base_in_docker()
        finally:
            self._remove_docker_images()

    def buildah(self) -> None:
        if shutil.which("buildah"):
            self.figures.add(BUILDAH_COLD, self._tools.buildah(vllm_edit()))

    def first_push(self) -> None:
        for _ in self._slow_repeats:
            with self._empty_registry() as host:
                recipe = self._tools.recipe([vllm_edit()], registry=host)
                self.figures.add(FIRST_PUSH, self._tools.topstitch(recipe, self._warm_cache))
            with self._empty_registry() as host:
                copy = [tool("crane"), "copy", self._tools.base, f"{host}/copied/vllm:1"]
                self.figures.add(CRANE_COPY, timed(copy))

    def scale(self) -> None:
        for count, name in ENTRIES.items():
            layout = TestLayout(self._tools.new_folder())
            layout.image([{f"/app/{n // 20}/{n}.py": f"value = {n}\n" for n in range(count)}])
            edit = Edit("/app/0/0.py", "value = 0", "value = -1")
            for _ in self._slow_repeats:
                recipe = self._tools.recipe([edit], base=f"oci:{layout.path}:1.0")
                self.figures.add(name, self._tools.topstitch(recipe, self._tools.new_folder()))
        files, old = (
            next(image_files(self._tools.base).top_views()),
            "logger = init_logger(__name__)",
        )
        edits = [
            Edit(path.removeprefix(f"{SITE}/"), old, "logger = init_logger('patched')")
            for path, _ in walk(files, f"{SITE}/vllm")
            if path.endswith(".py") and files.read(path).count(old.encode()) == 1
        ]
        for count, name in PATCHES.items():
            for _ in self._slow_repeats:
                self._publish(name, edits[:count], self._warm_cache)

    def start(self) -> None:
        timed([*TOPSTITCH, "--help"])
        for _ in self._repeats:
            self.figures.add(HELP, timed([*TOPSTITCH, "--help"]))

    def _with_base_in_docker(self) -> None:
        for _ in self._slow_repeats:
            self.figures.add(DOCKER_WARM, self._tools.docker(seen := vllm_edit()))
        for _ in self._repeats:
            with self._counting("layers, warm", self._layers):
                published = result_of(self._publish(WARM, [vllm_edit()], self._warm_cache))
            self.figures.add(DOCKER_CACHED, self._tools.docker(seen))
            self._load(f"{published['image']}@{published['digest']}")
        through_save = [sys.executable, "-c", _WITHOUT_STORE_ACCESS]
        ways = [*((FROM_STORE, TOPSTITCH) for _ in self._slow_repeats), (FROM_SAVE, through_save)]
        for name, program in ways:
            recipe, cache = self._tools.recipe([self._first_edit]), self._tools.new_folder()
            with self._counting("layers, base in Docker", self._layers):
                sample = self.figures.add(name, self._tools.topstitch(recipe, cache, program))
            if result_of(sample)["digest"] != self._first_digest:
                raise SystemExit(f"{name}: the digest differs from the one read from the registry")
        # The last of them listed every layer, so its cache is as large as this base can make it.
        cached = sum(file.stat().st_size for file in cache.rglob("*") if file.is_file())
        self.figures.amounts["cache"] = cached
        self.figures.amounts["unpacked"] = self._engine.inspect_image(self._tools.base)["Size"]

    def _load(self, name: str) -> None:
        reference = Reference.parse(name)
        (image,) = BaseReader(Cache.default(), SILENT).open(reference).images.images
        start = time.perf_counter()
        identifier = load(self._engine, image, SILENT)
        self.figures.add(LOAD, Sample(time.perf_counter() - start))
        self._engine.tag(identifier, reference.name, "loaded")

    def _publish(self, name: str, edits: list[Edit], cache: object) -> Sample:
        return self.figures.add(name, self._tools.topstitch(self._tools.recipe(edits), cache))

    @contextmanager
    def _counting(self, name: str, layers: list[str]) -> Iterator[None]:
        """Add up the bytes of these layers that the registry's log shows it sent meanwhile."""
        before = len(self._registry.log)
        yield
        sent = re.findall(r'"GET \S+/blobs/(\S+) \S+ 20[06] (\d+)', self._registry.log[before:])
        if not sent:
            raise SystemExit("the registry's log shows no request for the base's config")
        total = sum(int(size) for digest, size in sent if digest in layers)
        self.figures.amounts[name] = self.figures.amounts.get(name, 0) + total

    @contextmanager
    def _empty_registry(self) -> Iterator[str]:
        folder = self._tools.new_folder()
        with running_registry(folder) as registry:
            yield registry.host
        shutil.rmtree(folder)

    def _remove_docker_images(self) -> None:
        names = [name for image in self._engine.api.images() for name in image["RepoTags"] or []]
        for name in sorted(name for name in names if name.startswith(f"{self._tools.registry}/")):
            self._engine.api.remove_image(name)

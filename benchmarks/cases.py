"""The measurements. Tools that are compared take turns, so that a noisy minute hits both."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.base import SITE
from benchmarks.contenders import TOPSTITCH, Contenders, Edit, light_edit, vllm_edit
from benchmarks.promotion import Promotions
from benchmarks.relay import ROUND_TRIP, Relay
from benchmarks.timing import Figures, Sample, timed
from tests.support.engines import PrivateEngine
from tests.support.images import TestLayout
from tests.support.project import image_files
from topstitch.files.view import walk

FIRST_SIGHT = "Topstitch, untested, first sight of the base"
CRANE = "crane export, tar, sed, crane append"
INDEXED = "Topstitch, untested, fresh machine, index published"
UNINDEXED = "Topstitch, streamed, light module, no index yet"
LIGHT = "Topstitch, streamed, light module, fresh machine"
TORCH = "Topstitch, streamed, importing PyTorch, fresh machine"
BUILDKIT_LIGHT = "BuildKit, light module, fresh machine"
BUILDKIT_TORCH = "BuildKit, importing PyTorch, fresh machine"
PRESENT = "Topstitch, tested in Docker, base present"
BUILDKIT_PRESENT = "BuildKit, light module, base present"
WARM = "Topstitch, untested, base seen before"
LINK = "BuildKit, untested, base present, `COPY --link`"
HELP = "topstitch --help"
ENTRIES = {count: f"Topstitch, local layer of {count:,} files" for count in (20_000, 200_000)}
PATCHES = {count: f"Topstitch, base seen before, {count} patches" for count in (20, 200)}

_IMPORT_LIGHT, _IMPORT_TORCH = (
    'python3 -B -c "import jinja2.defaults"',
    'python3 -B -c "import torch"',
)
_UNTESTED, _STREAMED = "--untested", "--runner=streamed"
_LONG_ROUND_TRIP = 1.0


class Cases:
    def __init__(
        self,
        relay: Relay,
        engine: PrivateEngine,
        tools: Contenders,
        repeats: int,
        slow_repeats: int,
    ):
        self.figures = Figures()
        self._relay, self._engine, self._tools = relay, engine, tools
        self._repeats, self._slow_repeats = range(repeats), range(slow_repeats)
        # Also compiles Topstitch's bytecode, which no timed run should pay for.
        self._warm_cache = tools.new_folder()
        self._warm = tools.recipe([vllm_edit()]).parent
        tools.topstitch(self._warm / "vllm.yaml", self._warm_cache, _UNTESTED)

    def untested(self) -> None:
        for _ in self._slow_repeats:
            self._fresh(FIRST_SIGHT, self._tools.recipe([vllm_edit()]), _UNTESTED)
            self._measure(CRANE, lambda: self._tools.crane(vllm_edit()))
        for _ in self._repeats:
            self._fresh(INDEXED, self._tools.recipe([vllm_edit()], self._warm), _UNTESTED)
        # Each round trip in a row adds its own delay once.
        delays = []
        for _ in self._slow_repeats:
            short = self._warm_publish().seconds
            self._relay.round_trip = _LONG_ROUND_TRIP
            delays.append(self._warm_publish().seconds - short)
            self._relay.round_trip = ROUND_TRIP
        self.figures.amounts["round trips"] = round(
            median(delays) / (_LONG_ROUND_TRIP - ROUND_TRIP)
        )

    def streamed(self) -> None:
        for _ in self._slow_repeats:
            self._fresh(UNINDEXED, recipe := self._tools.recipe([light_edit()]), _STREAMED)
        for _ in self._repeats:
            self._fresh(LIGHT, self._tools.recipe([light_edit()], recipe.parent), _STREAMED)
        for number in (-1, *self._repeats):
            recipe = self._tools.recipe([light_edit()], recipe.parent, smoke={"run": _IMPORT_TORCH})
            self._fresh(
                TORCH if number >= 0 else f"{TORCH}, the test's first run", recipe, _STREAMED
            )

    def buildkit(self) -> None:
        for _ in self._slow_repeats:
            for name, test in ((BUILDKIT_LIGHT, _IMPORT_LIGHT), (BUILDKIT_TORCH, _IMPORT_TORCH)):
                self._engine.docker("system", "prune", "--all", "--force")
                data = self._engine.namespaces.folder / "data"
                self._measure(
                    name, lambda test=test: self._tools.buildkit(light_edit(), test), data
                )

    def present(self) -> None:
        self._engine.docker("pull", self._tools.base)

        def publish() -> Sample:
            recipe = self._tools.recipe([light_edit()], self._warm)
            return self._tools.topstitch(recipe, self._warm_cache)

        publish()
        self._tools.buildkit(light_edit(), _IMPORT_LIGHT)
        for _ in self._repeats:
            self._measure(PRESENT, publish)
            self._measure(
                BUILDKIT_PRESENT, lambda: self._tools.buildkit(light_edit(), _IMPORT_LIGHT)
            )
            self._measure(WARM, self._warm_publish)
            self._measure(LINK, lambda: self._tools.buildkit(vllm_edit(), None))

    def promote(self) -> None:
        promotions = Promotions(self._tools, self._warm, self._warm_cache, self.figures)
        promotions.to_registry(self._repeats)
        promotions.to_docker(self._slow_repeats)

    def scale(self) -> None:
        for count, name in ENTRIES.items():
            layout = TestLayout(self._tools.new_folder())
            layout.image([{f"/app/{n // 20}/{n}.py": f"value = {n}\n" for n in range(count)}])
            edit = Edit("/app/0/0.py", "value = 0", "value = -1")
            for _ in self._slow_repeats:
                recipe = self._tools.recipe([edit], base=f"oci:{layout.path}:1.0")
                self._fresh(name, recipe, _UNTESTED)
        files, old = image_files(self._tools.base), "logger = init_logger(__name__)"
        files = next(view for view in files.top_views() if view.entry(f"{SITE}/vllm"))
        edits = [
            Edit(path.removeprefix(f"{SITE}/"), old, "logger = init_logger('patched')")
            for path, _ in walk(files, f"{SITE}/vllm")
            if path.endswith(".py") and files.read(path).count(old.encode()) == 1
        ]
        for count, name in PATCHES.items():
            for _ in self._slow_repeats:
                recipe = self._tools.recipe(edits[:count], layer_index=False)
                self.figures.add(name, self._tools.topstitch(recipe, self._warm_cache, _UNTESTED))

    def start(self) -> None:
        for _ in self._repeats:
            self.figures.add(HELP, timed([*TOPSTITCH, "--help"]))

    def _warm_publish(self) -> Sample:
        recipe = self._tools.recipe([vllm_edit()], self._warm)
        return self._tools.topstitch(recipe, self._warm_cache, _UNTESTED)

    def _fresh(self, name: str, recipe: Path, flag: str) -> None:
        cache = self._tools.new_folder()
        self._measure(name, lambda: self._tools.topstitch(recipe, cache, flag), cache)
        shutil.rmtree(cache)

    def _measure(self, name: str, work: Callable[[], Sample], folder: Path | None = None) -> None:
        """With the bytes that came through the relay, and what `folder` holds afterwards."""
        before = self._relay.received
        sample = replace(work(), fetched_bytes=self._relay.received - before)
        self.figures.add(name, replace(sample, disk_bytes=_disk_bytes(folder) if folder else 0))


def _disk_bytes(folder: Path) -> int:
    # It exits 1 when Docker removes a snapshot meanwhile, and still gives the sum.
    du = subprocess.run(["du", "--summarize", "-xB1", folder], capture_output=True, text=True)
    return int(du.stdout.split()[0])

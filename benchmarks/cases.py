"""The measurements. Tools that are compared take turns, so that a noisy minute hits both."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.contenders import TOPSTITCH, Contenders, Edit, vllm_edit
from benchmarks.promotion import Promotions
from benchmarks.relay import ROUND_TRIP, Relay
from benchmarks.timing import Figures, Sample, timed
from tests.support.engines import PrivateEngine
from tests.support.images import TestLayout
from tests.support.project import image_files
from tests.support.vllm_base import SITE
from topstitch.files.view import walk
from topstitch.smoke.import_bytecode import records

LIMIT = "The limit: the imports alone, in a running container, with bytecode"
TUNED_LIMIT = "The same, collecting garbage as seldom as the built-in test"
FRESH = "Topstitch, streamed, fresh machine, index published"
UNINDEXED = "Topstitch, streamed, fresh machine, no index yet"
BUILDKIT_FRESH = "BuildKit, tested, fresh machine"
PRESENT = "Topstitch, tested in Docker, base present"
FIRST_IN_DOCKER = "Topstitch, tested in Docker, base present, no bytecode yet"
BUILDKIT_PRESENT = "BuildKit, tested, base present"
FIRST_SIGHT = "Topstitch, untested, first sight of the base"
CRANE = "crane export, tar, sed, crane append"
INDEXED = "Topstitch, untested, fresh machine, index published"
WARM = "Topstitch, untested, base seen before"
LINK = "BuildKit, untested, base present, `COPY --link`"
HELP = "topstitch --help"
ENTRIES = {count: f"Topstitch, local layer of {count:,} files" for count in (20_000, 200_000)}
PATCHES = {count: f"Topstitch, base seen before, {count} patches" for count in (20, 200)}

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

    def buildkit(self) -> None:
        for _ in self._slow_repeats:
            self._engine.docker("system", "prune", "--all", "--force")
            self._measure(
                BUILDKIT_FRESH, self._tested_build, self._engine.namespaces.folder / "data"
            )

    def streamed(self) -> None:
        for _ in self._slow_repeats:
            recipe = self._tools.recipe([vllm_edit()])
            compiled = self._fresh(UNINDEXED, recipe, _STREAMED)
        with self._container_with_bytecode() as container:
            _require_same_work(self._tools.imported_sources(container), compiled)
            for _ in self._repeats:
                self._fresh(FRESH, self._tools.recipe([vllm_edit()], recipe.parent), _STREAMED)
                self.figures.add(LIMIT, self._tools.imports_alone(container))
                self.figures.add(TUNED_LIMIT, self._tools.imports_alone(container, tuned=True))

    def present(self) -> None:
        self._engine.docker("pull", self._tools.base)
        self._measure(FIRST_IN_DOCKER, self._warm_publish)
        # BuildKit gets to know the base, which no timed run should pay for.
        self._tools.buildkit(vllm_edit(), tested=False)
        for _ in self._repeats:
            self._measure(PRESENT, self._warm_publish)
            self._measure(BUILDKIT_PRESENT, self._tested_build)

    def warm(self) -> None:
        self._engine.docker("pull", self._tools.base)
        self._tools.buildkit(vllm_edit(), tested=False)
        for _ in self._repeats:
            self._measure(WARM, lambda: self._warm_publish(_UNTESTED))
            self._measure(LINK, lambda: self._tools.buildkit(vllm_edit(), tested=False))
        # Each round trip in a row adds its own delay once.
        delays = []
        for _ in self._slow_repeats:
            short = self._warm_publish(_UNTESTED).seconds
            self._relay.round_trip = _LONG_ROUND_TRIP
            delays.append(self._warm_publish(_UNTESTED).seconds - short)
            self._relay.round_trip = ROUND_TRIP
        self.figures.amounts["round trips"] = round(
            median(delays) / (_LONG_ROUND_TRIP - ROUND_TRIP)
        )

    def untested(self) -> None:
        for _ in self._slow_repeats:
            self._fresh(FIRST_SIGHT, self._tools.recipe([vllm_edit()]), _UNTESTED)
            self._measure(CRANE, lambda: self._tools.crane(vllm_edit()))
        for _ in self._repeats:
            self._fresh(INDEXED, self._tools.recipe([vllm_edit()], self._warm), _UNTESTED)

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

    def _warm_publish(self, *flags: str) -> Sample:
        recipe = self._tools.recipe([vllm_edit()], self._warm)
        return self._tools.topstitch(recipe, self._warm_cache, *flags)

    def _tested_build(self) -> Sample:
        return self._tools.buildkit(vllm_edit(), tested=True)

    @contextmanager
    def _container_with_bytecode(self) -> Iterator[str]:
        """A running container of the base, in which the imports have been done once."""
        options = ("--detach", "--network=none", "--entrypoint=sleep")
        container = self._engine.docker("run", *options, self._tools.base, "infinity").strip()
        try:
            self._tools.imports_alone(container)
            yield container
        finally:
            self._engine.docker("rm", "--force", container)

    def _fresh(self, name: str, recipe: Path, flag: str) -> set[str]:
        """Publish with an empty cache, and return the source files that the test compiled."""
        cache = self._tools.new_folder()
        self._measure(
            name, partial(self._tools.topstitch, recipe, cache, flag, is_fresh=True), cache
        )
        kept = (file.read_bytes() for file in cache.glob("bytecode/[!.]*"))
        compiled = {key.path.decode() for data in kept for key, _ in records(data)}
        shutil.rmtree(cache)
        return compiled

    def _measure(self, name: str, work: Callable[[], Sample], folder: Path | None = None) -> None:
        """With the bytes that came through the relay, and what `folder` holds afterwards."""
        before = self._relay.received
        sample = replace(work(), fetched_bytes=self._relay.received - before)
        self.figures.add(name, replace(sample, disk_bytes=_disk_bytes(folder) if folder else 0))


def _require_same_work(limit: set[str], gate: set[str]) -> None:
    """End the benchmark unless the limit and BuildKit import what the built-in test does."""
    differing = limit ^ {path for path in gate if path.startswith(SITE)}
    print(f"{len(differing)} of {len(limit)} modules differ from the gate's", file=sys.stderr)
    # The test keeps no bytecode of a module that is patched, or at which the compiler warns.
    if len(differing) > len(limit) / 100:
        raise SystemExit(f"the limit's imports are not the gate's: {sorted(differing)}")


def _disk_bytes(folder: Path) -> int:
    # It exits 1 when Docker removes a snapshot meanwhile, and still gives the sum.
    du = subprocess.run(["du", "--summarize", "-xB1", folder], capture_output=True, text=True)
    return int(du.stdout.split()[0])

"""Topstitch beside Docker, buildah and crane on a 6 GB base. Prints Markdown."""

import argparse
import math
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import cases
from benchmarks.contenders import Contenders
from benchmarks.large_base import registry_with_base
from benchmarks.timing import Figures
from tests.support.tools import CACHE, run
from topstitch.runners.docker.client import Engine

GROUPS = ["start", "cold", "scale", "first_push", "docker", "buildah"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="for cases that take seconds")
    parser.add_argument("--slow-repeats", type=int, default=3, help="for those of gigabytes")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    options = parser.parse_args()
    if min(options.repeats, options.slow_repeats) < 1:
        parser.error("each case needs at least one run")
    # Beside the stored base, whose blobs are hard-linked.
    CACHE.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=CACHE, prefix="benchmark-run-") as scratch,
        registry_with_base(Path(scratch, "registry")) as registry,
    ):
        os.environ["TOPSTITCH_CACHE_DIR"] = f"{scratch}/cache"
        # An installed program has its bytecode, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        tools = Contenders(registry.host, Path(scratch))
        measured = cases.Cases(registry, tools, options.repeats, options.slow_repeats)
        try:
            for group in options.only:
                # So that no case pays for the writes of the one before it.
                os.sync()
                getattr(measured, group)()
        finally:
            figures = measured.figures
            print(_machine(), "", *_times(figures), "", *_targets(figures), sep="\n")


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    docker = Engine().info
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{memory / 2**30:.0f} GiB, Python {platform.python_version()}, "
        f"Docker {docker['ServerVersion']} on {docker['Driver']}, "
        f"crane {run('crane', 'version').strip()}"
    )


def _times(figures: Figures) -> Iterator[str]:
    yield "| Case | Median | Range | Runs | Peak memory |\n|---|--:|--:|--:|--:|"
    for name, samples in figures.samples.items():
        seconds = [sample.seconds for sample in samples]
        peak = max(sample.peak_bytes for sample in samples) / 1e6
        memory = f"{peak:.0f} MB" if name.startswith("Topstitch") else ""
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}" if len(seconds) > 1 else ""
        yield f"| {name} | {figures.median(name):.2f} s | {spread} | {len(seconds)} | {memory} |"


def _targets(figures: Figures) -> Iterator[str]:
    def ratio(one: str, other: str) -> float:
        return figures.median(one) / figures.median(other)

    def amount(name: str) -> float:
        return figures.amounts.get(name, math.nan)

    ours = [each for name, each in figures.samples.items() if name.startswith("Topstitch")]
    peak = max((sample.peak_bytes for samples in ours for sample in samples), default=math.nan)
    rows = [
        ("Cold: Docker's time over ours", ratio(cases.DOCKER_COLD, cases.COLD), "≥", 20),
        ("Cold: our time over crane's", ratio(cases.COLD, cases.CRANE), "≤", 1),
        ("Cold: bytes fetched of the lower layers", amount("lower layers, cold"), "≤", 0),
        ("PyTorch: Docker's time over ours", ratio(cases.DOCKER_COLD, cases.COLD_TORCH), "≥", 4),
        ("Warm: our time over Docker's", ratio(cases.WARM, cases.DOCKER_WARM), "≤", 2),
        ("Warm: our time over Docker's rerun", ratio(cases.WARM, cases.DOCKER_CACHED), "≤", 2),
        ("Warm: layer bytes fetched", amount("layers, warm"), "≤", 0),
        ("Base in Docker: layer bytes fetched", amount("layers, base in Docker"), "≤", 0),
        ("Loading into Docker, seconds", figures.median(cases.LOAD), "≤", 1),
        ("Peak memory, MB", peak / 1e6, "≤", 200),
        ("Cache, % of the unpacked base", 100 * amount("cache") / amount("unpacked"), "≤", 3),
        ("Time for ten times the entries", ratio(*reversed(cases.ENTRIES.values())), "≤", 10),
        ("Time for ten times the patches", ratio(*reversed(cases.PATCHES.values())), "≤", 10),
        ("First push: our time over crane's", ratio(cases.FIRST_PUSH, cases.CRANE_COPY), "≤", 1.2),
        ("`--help`, seconds", figures.median(cases.HELP), "≤", 0.25),
    ]
    yield "| Measure | Result | Target | Met |\n|---|--:|--:|---|"
    for name, value, sign, bound in rows:
        if not math.isnan(value):
            met = value >= bound if sign == "≥" else value <= bound
            yield f"| {name} | {value:.3g} | {sign} {bound} | {'yes' if met else 'no'} |"


if __name__ == "__main__":
    main()

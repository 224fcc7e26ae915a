"""Topstitch beside BuildKit and crane, on a base of 30 layers behind a relay. Prints Markdown."""

import argparse
import json
import math
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import cases, promotion
from benchmarks.base import registry_with_base, stored_base
from benchmarks.contenders import Contenders
from benchmarks.relay import relaying
from benchmarks.timing import Figures
from tests.support.docker28 import running_docker28
from tests.support.tools import CACHE, run
from topstitch.engine.client import Engine

GROUPS = ["buildkit", "streamed", "present", "warm", "untested", "scale", "start", "promote"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="for cases that take seconds")
    parser.add_argument("--slow-repeats", type=int, default=1, help="for those of gigabytes")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    options = parser.parse_args()
    if min(options.repeats, options.slow_repeats) < 1:
        parser.error("each case needs at least one run")
    stored_base()
    with (
        # Beside the stored base, whose blobs are hard-linked.
        tempfile.TemporaryDirectory(dir=CACHE, prefix="run-") as scratch,
        running_docker28(Path(scratch, "docker")) as engine,
        engine.entered(),
        registry_with_base(Path(scratch, "registry")) as registry,
        relaying(registry.host) as relay,
    ):
        os.environ["TOPSTITCH_CACHE_DIR"] = f"{scratch}/cache"
        # An installed program has its bytecode, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        tools = Contenders(relay.host, Path(scratch))
        measured = cases.Cases(relay, engine, tools, options.repeats, options.slow_repeats)
        layers = json.loads(run("crane", "manifest", tools.base))["layers"]
        measured.figures.amounts["base"] = sum(layer["size"] for layer in layers)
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
    yield "| Case | Median | Range | Runs | Fetched | Disk | Peak memory |\n|---" + "|--:" * 6 + "|"
    for name, samples in figures.samples.items():
        seconds = [sample.seconds for sample in samples]
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}" if len(seconds) > 1 else ""
        peak = max(sample.peak_bytes for sample in samples) * name.startswith("Topstitch")
        sizes = (figures.median(name, "fetched_bytes"), figures.median(name, "disk_bytes"), peak)
        cells = [f"{size / 1e6:,.0f} MB" if size >= 5e5 else "" for size in sizes]
        row = [name, f"{figures.median(name):.2f} s", spread, str(len(seconds)), *cells]
        yield f"| {' | '.join(row)} |"


def _targets(figures: Figures) -> Iterator[str]:
    def ratio(one: str, other: str, of: str = "seconds") -> float:
        return figures.median(one, of) / figures.median(other, of)

    ours = [each for name, each in figures.samples.items() if name.startswith("Topstitch")]
    peak = max((sample.peak_bytes for samples in ours for sample in samples), default=math.nan)
    fetched = figures.median(cases.INDEXED, "fetched_bytes") / figures.amounts["base"]
    disk = ratio(cases.FRESH, cases.BUILDKIT_FRESH, "disk_bytes")
    fresh = cases.BUILDKIT_FRESH
    rows = [
        ("Fresh machine: our time over the limit", ratio(cases.FRESH, cases.LIMIT), "≤", 1.6),
        ("The same, over the tuned limit", ratio(cases.FRESH, cases.TUNED_LIMIT), "≤", 1.6),
        ("Fresh machine: BuildKit's time over ours", ratio(fresh, cases.FRESH), "≥", 5),
        ("Fresh machine: % of BuildKit's disk", 100 * disk, "≤", 15),
        ("No index yet: BuildKit's time over ours", ratio(fresh, cases.UNINDEXED), "≥", 3),
        ("Present: ours over BuildKit's", ratio(cases.PRESENT, cases.BUILDKIT_PRESENT), "≤", 0.7),
        ("Warm, untested: ours over BuildKit's", ratio(cases.WARM, cases.LINK), "≤", 0.8),
        ("Warm: round trips in a row", figures.amounts.get("round trips", math.nan), "≤", 11),
        ("First sight: our time over crane's", ratio(cases.FIRST_SIGHT, cases.CRANE), "≤", 0.5),
        ("Index, untested: BuildKit's time over ours", ratio(fresh, cases.INDEXED), "≥", 50),
        ("Index, untested: % of the base's bytes", 100 * fetched, "≤", 5),
        ("Promotion: our time over oras's", ratio(promotion.TO_REGISTRY, promotion.ORAS), "≤", 1),
        (
            "Promotion: the time of `docker save` and `load` over ours",
            ratio(promotion.SAVE_AND_LOAD, promotion.TO_DOCKER),
            "≥",
            20,
        ),
        ("Peak memory, MB", peak / 1e6, "≤", 300),
        ("Time for ten times the entries", ratio(*reversed(cases.ENTRIES.values())), "≤", 10),
        ("Time for ten times the patches", ratio(*reversed(cases.PATCHES.values())), "≤", 10),
        ("`--help`, seconds", figures.median(cases.HELP), "≤", 0.25),
    ]
    yield "| Measure | Result | Target | Met |\n|---|--:|--:|---|"
    for name, value, sign, bound in rows:
        if not math.isnan(value):
            met = value >= bound if sign == "≥" else value <= bound
            yield f"| {name} | {value:.3g} | {sign} {bound} | {'yes' if met else 'no'} |"


if __name__ == "__main__":
    main()

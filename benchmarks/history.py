"""Findings on a vLLM plug-in's own commits, each as a patch to its parent.

A merged commit is nearly always sound, so each error is printed, to be read. The base holds the
vLLM that the commit's Dockerfile names, above the packages of the `--site` folders.
"""

import argparse
import gc
import os
import random
import re
import sys
import tempfile
from collections import Counter
from functools import cache
from itertools import islice
from pathlib import Path

from benchmarks.dependencies import dependency_layer, python, vllm_layer
from benchmarks.repositories import built_files, files_at, git, vllm_version
from tests.support.images import SITE, StoredLayer, TestLayout, distribution, layer
from tests.support.project import Project
from topstitch.bases.reader import BaseReader
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT
from topstitch.recipe.recipe import load_recipe
from topstitch.results.build import PatchResult
from topstitch.store.cache import Cache


class _Layout(TestLayout):
    """Hashes and writes each layer once, however many images have it."""

    def put(self, media_type, content):
        is_layer = isinstance(content, bytes) and "zstd" in media_type
        return (
            _put(self.path, media_type, content) if is_layer else super().put(media_type, content)
        )


@cache
def _put(path: Path, media_type: str, content: bytes) -> dict:
    return TestLayout(path).put(media_type, content)


def sample(options: argparse.Namespace) -> list[tuple[str, str]]:
    """Each commit with its vLLM. With one seed, samples that `--skip` each other are disjoint."""
    listing = ["log", "--first-parent", "--format=%H", options.range]
    commits = git(options.repository, *listing, "--", f"{options.package}/*.py").decode().split()
    random.Random(options.seed).shuffle(commits)
    commits = [each for each in commits if not each.startswith(tuple(options.without))]
    versions = ((each, vllm_version(options.repository, each)) for each in commits)
    usable = (each for each in versions if re.fullmatch(r"[\d.]+", each[1]))
    return list(islice(usable, options.skip, options.skip + options.count))


def checked(
    options: argparse.Namespace, commit: str, lower: list[StoredLayer], reader: BaseReader
) -> PatchResult:
    repository, package = options.repository, options.package
    files = files_at(repository, f"{commit}~", package)
    files |= built_files(package, files) | {f"{package}/_version.py": b"globals().update()"}
    top = layer(distribution(package, files, metadata="Requires-Dist: vllm\n"), "plain")
    _Layout(base := options.folder.absolute() / "base").image([*lower, top], commit)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder)
        diff = git(
            repository, "diff", "--no-renames", f"{commit}~", commit, "--", f"{package}/*.py"
        )
        project.write("patches/commit.patch", diff)
        recipe = load_recipe(project.recipe("../patches/commit.patch", base=f"oci:{base}:{commit}"))
        return make_plan(recipe, recipe.bases[0], reader, SILENT).judged.patches[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--package", default="vllm_ascend", help="the plug-in's folder")
    parser.add_argument("--range", default="HEAD", help="the commits to draw from, as for git log")
    parser.add_argument("--site", type=Path, action="append", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--skip", type=int, default=0, help="commits of the drawing to pass over")
    parser.add_argument("--without", nargs="*", default=[], help="commits to leave out")
    parser.add_argument("--folder", type=Path, default=Path("topstitch-reports/history"))
    options = parser.parse_args()
    os.environ["TOPSTITCH_CACHE_DIR"] = str(options.folder / "cache")
    lower, counts = [layer(python()), dependency_layer(options.site)], Counter[str]()
    reader = BaseReader(Cache.default(), SILENT)
    gc.set_threshold(1_000_000)  # Collecting among the kept syntax trees takes much of the time.
    for number, (commit, version) in enumerate(sample(options), 1):
        if not (vllm := vllm_layer(version, options.folder)):
            counts["commits left out, whose vLLM has no wheel"] += 1
            continue
        patch = checked(options, commit, [*lower, vllm], reader)
        print(f"{number}: {commit[:10]} is {patch.state}", file=sys.stderr)
        counts["commits"] += 1
        counts["commits that do not apply"] += not patch.state.is_fine
        # A run of ty that timed out finds nothing, which must not pass for a sound commit.
        counts["commits that ty failed on"] += any("because ty" in it for it in patch.not_judged)
        counts["commits with an error"] += bool(patch.errors)
        counts["commits with only warnings"] += bool(patch.findings and not patch.errors)
        for each in patch.findings:
            counts[f"{each.severity}s"] += 1
            said = str(each).removeprefix(f"{SITE}/")
            print(f"{commit[:10]} on {version}: {each.severity}: {said}", flush=True)
    print("\n| Count | Of |\n|--:|---|", *(f"| {n} | {it} |" for it, n in counts.items()), sep="\n")


if __name__ == "__main__":
    main()

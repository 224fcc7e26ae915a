"""How many of a repository's own fixes `add` takes to a release one to three back.

Each base holds the package as the release has it, above the packages of the `--site` folders.
With one seed, samples that `--skip` each other are disjoint.
"""

import argparse
import io
import os
import random
import re
import statistics
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from packaging.version import Version

import topstitch
from benchmarks.dependencies import dependency_layer, python
from benchmarks.history import git, vllm_layer, vllm_version
from tests.support.images import TestLayout, distribution, layer, python_layer
from tests.support.project import Project
from topstitch.authoring.backport.proof import Evidence
from topstitch.authoring.backport.upstream_tests import upstream_tests
from topstitch.progress import SILENT
from topstitch.store.cache import Cache
from topstitch.tracking.vendoring import fetch_change, parse_source

HELD, WRONG = "the release holds it", "merged, but its tests fail"
ALONE, WITH_OTHERS = "no further commit", "with prerequisites"
_REFUSALS = {
    "holds this change already": HELD,
    "tests still fail": WRONG,
    "does not fit the image": "refused: compiled sources, or no place in the image",
    "does not have code": "refused: the base lacks the code",
    "conflicts in": "refused: conflict",
    "would not work": "refused: findings",
}


def pairs(options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Each commit whose title says that it fixes something, with an earlier release."""
    form = "--format=%(refname:strip=2) %(creatordate:unix)"
    listed = git(options.repository, "for-each-ref", form, "refs/tags").decode()
    dates = dict(re.findall(r"(?m)^(v?\d+(?:\.\d+)+(?:rc\d+)?) (\d+)$", listed))
    log = ["log", "--no-merges", "--format=%H %ct %s", f"--since={options.since}", "HEAD", "--"]
    commits = git(options.repository, *log, f"{options.package}/*.py").decode().splitlines()
    fixes = [each.split()[:2] for each in commits if re.search(options.titles, each, re.IGNORECASE)]
    random.Random(options.seed).shuffle(fixes)
    for commit, date in fixes[options.skip :]:
        earlier = sorted((tag for tag in dates if int(dates[tag]) < int(date)), key=Version)
        if earlier:
            yield commit, random.Random(commit).choice(earlier[-3:])


@cache
def base(repository: Path, package: str, tag: str, layout: Path, lower: "Lower") -> str | None:
    """None if the release has the package in another folder."""
    if not git(repository, "ls-tree", tag, package):
        return None
    name, archive = Path(package).name, git(repository, "archive", f"{tag}:{package}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        files = {f"{name}/{it.name}": tar.extractfile(it).read() for it in tar if it.isfile()}
    if operators := re.findall(rb"torch\.ops\.\w+\.(\w+)", b"".join(files.values())):
        # A plug-in's build makes these two. The binary has the operators that the release calls.
        files[f"{name}/{name}_C.so"] = b" ".join(operators)
        files[f"{name}/_build_info.py"] = b"globals().update()"
    top = layer(distribution(name, files, tag.removeprefix("v")), "plain")
    TestLayout(layout).image([*lower.layers(tag), top], tag=tag)
    return f"oci:{layout}:{tag}"


class Lower:
    """The layers below the package."""

    def __init__(self, options: argparse.Namespace):
        self._options = options
        self._layers = [python_layer() if options.tests else layer(python())]
        self._layers += [dependency_layer(options.site)] if options.site else []

    def layers(self, tag: str) -> list:
        version = self._options.with_vllm and vllm_version(self._options.repository, tag)
        return [*self._layers, *([vllm_layer(version)] if version else [])]


def add(options: argparse.Namespace, commit: str, image: str, tests: bool):
    """The added patch, or the error."""
    with tempfile.TemporaryDirectory() as folder:
        recipe = Project(folder).recipe(base=image)
        source, tools = f"{options.repository}@{commit}", options.test_tool if tests else ()
        try:
            return topstitch.add(
                recipe, source, with_prerequisites=True, tests=tests, test_tools=tools
            )
        except topstitch.TopstitchError as error:
            return error


def refusal(error: Exception) -> str:
    return next((kind for said, kind in _REFUSALS.items() if said in str(error)), "another error")


def judged_by_tests(options: argparse.Namespace, commit: str, image: str) -> str:
    change = fetch_change(parse_source(f"{options.repository}@{commit}"), Cache.default(), SILENT)
    if not upstream_tests(change).ids:
        return "changes no test"
    patch = add(options, commit, image, tests=True)
    if isinstance(patch, Exception):
        print(patch)
        return refusal(patch)
    if any(each.evidence is Evidence.PROVES for each in patch.tests):
        return "gets a reproducer"
    print(*{each.reason for each in patch.tests if each.reason}, sep="\n")
    is_judged = all(each.evidence is Evidence.PASSES_ANYWAY for each in patch.tests)
    return "its tests pass without it too" if is_judged else "its tests cannot judge"


def results(options: argparse.Namespace) -> Iterator[tuple[list[str], float]]:
    """For each pair whose release lacks the fix, what became of it, and the CPU seconds."""
    lower, layout = Lower(options), (options.folder / Path(options.package).name).resolve()
    for commit, tag in pairs(options):
        if image := base(options.repository, options.package, tag, layout, lower):
            started = sum(os.times()[:4]), time.monotonic()
            patch = add(options, commit, image, tests=False)
            cpu, wall = sum(os.times()[:4]) - started[0], time.monotonic() - started[1]
            if isinstance(patch, Exception):
                said = [refusal(patch)]
                if options.verbose or said == ["another error"]:
                    print(patch)
            else:
                kind = WITH_OTHERS if patch.prerequisites else ALONE
                said = [kind, f"{kind}: {patch.step}"]
                if options.tests:
                    said.append(f"{kind}: {judged_by_tests(options, commit, image)}")
            print(
                f"{commit[:10]} on {tag}, {cpu:.1f} CPU s, {wall:.1f} s:",
                *said[1:] or said,
                flush=True,
            )
            if said != [HELD]:
                yield said, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=lambda text: Path(text).resolve())
    parser.add_argument("package", help="its folder in the repository, such as src/click")
    parser.add_argument("--site", type=Path, action="append", help="a folder of dependencies")
    parser.add_argument("--with-vllm", action="store_true", help="the one in the Dockerfile too")
    parser.add_argument("--since", default="2021-01-01", help="the oldest fix")
    parser.add_argument("--titles", default=r"fix|\bbug", help="what a fix's title matches")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="fixes of the drawing to pass over")
    parser.add_argument("--tests", action="store_true", help="judge each result in Docker")
    parser.add_argument("--test-tool", action="append", default=[])
    parser.add_argument("--verbose", action="store_true", help="print each refusal")
    parser.add_argument("--folder", type=Path, default=Path("topstitch-reports/fixes"))
    options = parser.parse_args()
    os.environ["TOPSTITCH_CACHE_DIR"] = str((options.folder / "cache").resolve())
    found = list(islice(results(options), options.count))
    counts = Counter(each for said, _ in found for each in said)
    print(f"\n| Of {len(found)} pairs | Result |\n|--:|---|")
    print(*(f"| {count} | {said} |" for said, count in sorted(counts.items())), sep="\n")
    print(f"\nThe median `add` took {statistics.median(cpu for _, cpu in found):.1f} CPU seconds.")


if __name__ == "__main__":
    main()

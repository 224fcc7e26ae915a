"""How many of a repository's own fixes `add` takes to a release one to three back.

Each base holds the package as the release has it, above the packages of the `--site` folders.
With `--tests`, each result is judged twice: by `add --tests`, and by plain pytest.
With one seed, samples that `--skip` each other are disjoint. So are those with and without
`--messages`.
"""

import argparse
import gc
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import topstitch
from benchmarks import fix_pairs, fix_results, fix_tests
from benchmarks.fix_bases import Bases
from benchmarks.fix_pairs import Pair, changed_test_files, pairs
from benchmarks.fix_results import ALONE, HELD, WITH_OTHERS, FixResult
from benchmarks.repositories import files_at, git
from tests.support.images import distribution
from tests.support.project import Project
from topstitch.authoring.backport.proof import Evidence
from topstitch.authoring.steps import live_files, whole_plan
from topstitch.bases.reader import BaseReader
from topstitch.cli.main import OBJECTS_PER_COLLECTION
from topstitch.progress import SILENT
from topstitch.recipe.recipe import load_recipe
from topstitch.store.cache import Cache

_OTHER_ERROR = "another error"
_REFUSALS = {
    "holds this change already": HELD,
    "tests still fail": fix_results.FAILS,
    "breaks tests that passed": fix_results.BREAKS,
    "does not fit the image": "refused: compiled sources, or no place in the image",
    "does not have code": fix_results.LACKS,
    "conflicts in": "refused: conflict",
    "would not work": "refused: findings",
}


def served(repository: Path, folder: Path) -> Path:
    """A copy that shares a repository's objects, and serves partial clones as GitHub does."""
    if not folder.exists():
        git(repository, "clone", "--quiet", "--bare", "--shared", ".", str(folder))
        git(folder, "config", "uploadpack.allowFilter", "true")
        git(folder, "config", "uploadpack.allowAnySHA1InWant", "true")
    return folder


def add(options: argparse.Namespace, commit: str, recipe: Path, tests: bool):
    """The added patch, or the error."""
    source, tools = f"{options.repository}@{commit}", options.test_tool if tests else ()
    try:
        return topstitch.add(recipe, source, with_prerequisites=True, tests=tests, test_tools=tools)
    except topstitch.TopstitchError as error:
        return error


def refusal(error: Exception) -> str:
    return next((kind for said, kind in _REFUSALS.items() if said in str(error)), _OTHER_ERROR)


def judged_by_add(options: argparse.Namespace, commit: str, image: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        patch = add(options, commit, Project(folder).recipe(base=image), tests=True)
    if isinstance(patch, Exception):
        print(*str(patch).splitlines()[:12], sep="\n")
        return refusal(patch)
    for reason in {each.reason for each in patch.tests if each.reason}:
        print(reason)
    kinds = {each.evidence for each in patch.tests}
    if Evidence.PROVES in kinds:
        return fix_results.REPRODUCER
    if Evidence.PROVES_PREREQUISITE in kinds:
        return fix_results.OF_PREREQUISITE
    if not kinds:
        return fix_results.NO_TEST_CODE
    if any(each.evidence is Evidence.PASSES_ANYWAY and each.reason for each in patch.tests):
        return fix_results.NO_BUG
    return fix_results.CANNOT_JUDGE if Evidence.NOT_JUDGED in kinds else fix_results.PASSES_ANYWAY


def judged_by_pytest(
    options: argparse.Namespace, pair: Pair, bases: Bases, recipe: Path, box: fix_tests.Sandbox
) -> str:
    """What plain pytest says of the backport in a recipe. Empty if the fix changes no test file."""
    commit, tag = pair.commit, pair.tag
    repository, package = options.repository, Path(options.package).name
    if not (changed := changed_test_files(repository, commit)):
        return ""
    commits = {"fix": commit, "parent": f"{commit}~", "base": tag}
    versions = {key: files_at(repository, it, options.package) for key, it in commits.items()}
    loaded = load_recipe(recipe)
    plan = whole_plan(loaded, loaded.bases[0], BaseReader(Cache.default(), SILENT), SILENT)
    live = live_files(plan, plan.patches)
    patched = live.snapshot(live.names_below(package))
    versions["backport"] = {name: file.data for name, file in patched.items()}
    metadata = distribution(package, {}, tag.removeprefix("v"), site=".")
    tests = files_at(repository, commit, "tests") | metadata
    return box.verdict(tests, changed, versions, [*bases.sites(tag), bases.tools()])


def added(options: argparse.Namespace, commit: str, recipe: Path) -> FixResult:
    """Add a fix without its tests, and time that."""
    started = sum(os.times()[:4])
    patch = add(options, commit, recipe, tests=False)
    cpu = sum(os.times()[:4]) - started
    if isinstance(patch, Exception):
        if options.verbose or refusal(patch) == _OTHER_ERROR:
            print(patch)
        return FixResult(refusal(patch), cpu, at_limit="its limit" in str(patch))
    for each in patch.prerequisites if options.verbose else ():
        print(f"It took {each.commit[:10]} {each.title} ({each.size})")
    return FixResult(WITH_OTHERS if patch.prerequisites else ALONE, cpu, str(patch.step))


def results(options: argparse.Namespace, box: fix_tests.Sandbox | None) -> Iterator[FixResult]:
    """What became of each pair whose release lacks the fix."""
    bases, with_tests = Bases(options), count()
    for pair in pairs(options):
        if not (image := bases.image(pair.tag)):
            continue
        with tempfile.TemporaryDirectory() as folder:
            recipe, started = Project(folder).recipe(base=image), time.monotonic()
            result = added(options, pair.commit, recipe)
            wall = time.monotonic() - started
            if box and pair.is_fix and result.step:
                result = replace(result, plain=judged_by_pytest(options, pair, bases, recipe, box))
        if result.plain and (next(with_tests) < options.plain or result.plain == "wrong"):
            image = bases.image(pair.tag, with_tools=True)
            result = replace(result, proof=judged_by_add(options, pair.commit, image))
        what = " | ".join(result.labels[1:] or result.labels)
        what += "" if pair.is_fix else " | no fix, so not counted"
        times = f"{result.cpu:.1f} CPU s, {wall:.1f} s"
        print(f"{pair.position}: {pair.commit[:10]} on {pair.tag}, {times}: {what}", flush=True)
        if result.kind != HELD and pair.is_fix:
            yield result


def absolute(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=absolute)
    parser.add_argument("package", help="its folder in the repository, such as src/click")
    parser.add_argument("--site", type=absolute, action="append", default=[], help="dependencies")
    parser.add_argument("--install", action="store_true", help="each release's own, with pip")
    parser.add_argument("--with-vllm", action="store_true", help="the one in the Dockerfile too")
    parser.add_argument("--tests", action="store_true", help="judge each result in Docker")
    parser.add_argument(
        "--plain",
        type=int,
        nargs="?",
        const=0,
        default=sys.maxsize,
        help="after so many results with tests, run `add --tests` only on wrong ones",
    )
    parser.add_argument("--test-tool", action="append", default=[])
    parser.add_argument("--verbose", action="store_true", help="print each refusal")
    parser.add_argument("--folder", type=absolute, default="topstitch-reports/fixes")
    fix_pairs.add_options(parser)
    options = parser.parse_args()
    if options.list:
        for pair in islice(pairs(options), options.count):
            tests = len(changed_test_files(options.repository, pair.commit))
            print(f"{pair.position}: {pair.commit[:10]} on {pair.tag}, test files: {tests}")
        return
    os.environ["TOPSTITCH_CACHE_DIR"] = str(options.folder / "cache")
    copy = options.folder / f"{Path(options.package).name}.git"
    options.repository = served(options.repository, copy)
    gc.set_threshold(OBJECTS_PER_COLLECTION)  # As the command does.
    with fix_tests.sandbox(options.folder, options.site) if options.tests else nullcontext() as box:
        found = list(islice(results(options, box), options.count))
    print(*fix_results.totals(found), sep="\n")


if __name__ == "__main__":
    main()

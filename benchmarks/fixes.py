"""How many of a repository's own fixes `add` takes to a release one to three back.

Each base holds the package as the release has it, above the packages of the `--site` folders.
With `--tests`, each result is judged twice: by `add --tests`, and by plain pytest.
With one seed, samples that `--skip` each other are disjoint.
"""

import argparse
import gc
import io
import os
import random
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from pathlib import Path

from packaging.version import Version

import topstitch
from benchmarks import fix_tests
from benchmarks.dependencies import dependency_layer, python
from benchmarks.history import git
from tests.support.images import SITE, StoredLayer, TestLayout, distribution, layer, python_layer
from tests.support.project import Project
from topstitch.authoring.backport.proof import Evidence
from topstitch.authoring.steps import live_files, whole_plan
from topstitch.bases.reader import BaseReader
from topstitch.cli.main import OBJECTS_PER_COLLECTION
from topstitch.progress import SILENT
from topstitch.recipe.recipe import load_recipe
from topstitch.store.cache import Cache

HELD, WRONG = "the release holds it", "its tests fail"
ALONE, WITH_OTHERS = "no further commit", "with prerequisites"
LACKS = "refused: the base lacks the code"
_OTHER_WORDS = re.compile(r"(pre|suf|post|in|af)fix|fixture", re.IGNORECASE)
_REFUSALS = {
    "holds this change already": HELD,
    "tests still fail": WRONG,
    "breaks tests that passed": "it breaks other tests",
    "does not fit the image": "refused: compiled sources, or no place in the image",
    "does not have code": LACKS,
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


@dataclass(frozen=True)
class Pair:
    position: int  # In the drawing.
    commit: str
    tag: str
    is_fix: bool  # False if the title matches only by a word such as "prefix".


def pairs(options: argparse.Namespace) -> Iterator[Pair]:
    """Each commit whose title says that it fixes something, with an earlier release."""
    form = "--format=%(refname:strip=2) %(creatordate:unix)"
    listed = git(options.repository, "for-each-ref", form, "refs/tags").decode()
    dates = dict(re.findall(r"(?m)^(v?\d+(?:\.\d+)+(?:rc\d+)?) (\d+)$", listed))
    log = ["log", "--no-merges", "--format=%H %ct %s", f"--since={options.since}", "HEAD", "--"]
    commits = git(options.repository, *log, f"{options.package}/*.py").decode().splitlines()
    says_fix = re.compile(options.titles, re.IGNORECASE).search
    fixes = [each.split(maxsplit=2) for each in commits if says_fix(each)]
    random.Random(options.seed).shuffle(fixes)
    for position, (commit, date, title) in islice(enumerate(fixes), options.skip, None):
        earlier = sorted((tag for tag in dates if int(dates[tag]) < int(date)), key=Version)
        if earlier and commit.startswith(tuple(options.only) or ""):
            tag = random.Random(commit).choice(earlier[-3:])
            yield Pair(position, commit, tag, bool(says_fix(_OTHER_WORDS.sub("", title))))


def files_at(repository: Path, commit: str, folder: str) -> dict[str, bytes]:
    """A folder's files, by paths that start with its name."""
    name, archive = Path(folder).name, git(repository, "archive", f"{commit}:{folder}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {f"{name}/{it.name}": tar.extractfile(it).read() for it in tar if it.isfile()}


def installed(folder: Path, *requirements: str) -> Path:
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
        subprocess.run([*pip, "--no-compile", "--target", folder, *requirements], check=True)
    return folder


def vllm_layer(repository: Path, tag: str, folder: Path) -> StoredLayer | None:
    """The Python of the vLLM that a release's Dockerfile names. None if that has no wheel.

    Only the layer is kept: the wheels of all releases take ten gigabytes.
    """
    dockerfile = git(repository, "show", f"{tag}:Dockerfile").decode()
    version = re.findall(r"(?m)^ARG VLLM_TAG=v([\d.]+(?:post\d+)?)", dockerfile)[0]
    if not (file := folder / f"vllm-{version}.layer").exists():
        with tempfile.TemporaryDirectory(dir=folder) as wheels:
            pip = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "--quiet",
                "--no-deps",
                "--no-cache-dir",
            ]
            if subprocess.call([*pip, "--only-binary=:all:", "-d", wheels, f"vllm=={version}"]):
                print(f"{tag} gets no vLLM")
                return None
            with zipfile.ZipFile(next(Path(wheels).iterdir())) as wheel:
                names = [it for it in wheel.namelist() if re.match(r"vllm/.*\.(py|so)$", it)]
                files = {it: wheel.read(it) if it.endswith(".py") else b"" for it in names}
        stored = layer(distribution("vllm", files, version), "zstd")
        file.write_bytes(stored.diff_id.encode() + b"\n" + stored.blob)
    diff_id, _, blob = file.read_bytes().partition(b"\n")
    return StoredLayer(blob, diff_id.decode(), "zstd")


class Bases:
    """Makes an image for each release."""

    def __init__(self, options: argparse.Namespace):
        self._options, self._name = options, Path(options.package).name
        self._lowest = [layer(python())]
        if options.tests:
            libraries = {str(each): each.read_bytes() for each in fix_tests.LIBRARIES}
            self._lowest = [python_layer(), layer(libraries)]
        self._site_layer, self.image = cache(self._site_layer), cache(self.image)

    def sites(self, tag: str) -> list[Path]:
        """The folders with a release's dependencies."""
        release = f"{self._name}=={tag.removeprefix('v')}"
        own = [installed(self._options.folder / release, release)] if self._options.install else []
        return [*self._options.site, *own]

    def image(self, tag: str) -> str | None:
        """None if the release has the package in another folder."""
        repository, name = self._options.repository, self._name
        if not git(repository, "ls-tree", tag, self._options.package):
            return None
        files = files_at(repository, tag, self._options.package)
        if operators := re.findall(rb"torch\.ops\.\w+\.(\w+)", b"".join(files.values())):
            # A plug-in's build makes these two. The binary has the operators of the release.
            files[f"{name}/{name}_C.so"] = b" ".join(operators)
            files[f"{name}/_build_info.py"] = b"globals().update()"
        layers = [*self._lowest, *map(self._site_layer, self.sites(tag))]
        needs = "Requires-Dist: vllm\n" if self._options.with_vllm else ""
        if needs and (vllm := vllm_layer(repository, tag, self._options.folder)):
            layers.append(vllm)
        package = distribution(name, files, tag.removeprefix("v"), metadata=needs)
        layers.append(layer(package, "plain"))
        layout = self._options.folder / name
        TestLayout(layout).image(layers, tag, {"Labels": {fix_tests.LABEL: "1"}})
        return f"oci:{layout}:{tag}"

    def _site_layer(self, site: Path):
        if not self._options.tests:
            return dependency_layer([site])
        paths = (path.relative_to(site) for path in sorted(site.rglob("*")) if path.is_file())
        others = (it for it in paths if it.parts[0].partition("-")[0].lower() != self._name)
        kept = (it for it in others if it.suffix != ".pyc")
        return layer({f"{SITE}/{it}": (site / it).read_bytes() for it in kept}, "zstd")


def add(options: argparse.Namespace, commit: str, recipe: Path, tests: bool):
    """The added patch, or the error."""
    source, tools = f"{options.repository}@{commit}", options.test_tool if tests else ()
    try:
        return topstitch.add(recipe, source, with_prerequisites=True, tests=tests, test_tools=tools)
    except topstitch.TopstitchError as error:
        return error


def refusal(error: Exception) -> str:
    return next((kind for said, kind in _REFUSALS.items() if said in str(error)), "another error")


def judged_by_add(options: argparse.Namespace, commit: str, image: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        patch = add(options, commit, Project(folder).recipe(base=image), tests=True)
    if isinstance(patch, Exception):
        print(patch)
        return refusal(patch)
    for reason in {each.reason for each in patch.tests if each.reason}:
        print(reason)
    kinds = {each.evidence for each in patch.tests}
    if Evidence.PROVES in kinds:
        return "gets a reproducer"
    if not kinds:
        return "changes no test's code"
    return "its tests cannot judge" if Evidence.NOT_JUDGED in kinds else "passes without it too"


def judged(
    options: argparse.Namespace,
    pair: Pair,
    bases: Bases,
    recipe: Path,
    box: fix_tests.Sandbox,
    with_tests: Iterator[int],
) -> str:
    """What `add --tests` and plain pytest say of the backport in a recipe.

    `with_tests` counts the results whose fix changes a test file.
    """
    commit, tag = pair.commit, pair.tag
    repository, package = options.repository, Path(options.package).name
    listing = ("diff", "--name-only", "--diff-filter=d", f"{commit}~", commit)
    changed = git(repository, *listing, "--", "tests/*test_*.py").decode().split()
    if not changed:
        return "changes no test file"
    commits = {"fix": commit, "parent": f"{commit}~", "base": tag}
    versions = {key: files_at(repository, it, options.package) for key, it in commits.items()}
    loaded = load_recipe(recipe)
    plan = whole_plan(loaded, loaded.bases[0], BaseReader(Cache.default(), SILENT), SILENT)
    live = live_files(plan, plan.patches)
    patched = live.snapshot(live.names_below(package))
    versions["backport"] = {name: file.data for name, file in patched.items()}
    metadata = distribution(package, {}, tag.removeprefix("v"), site=".")
    tests = files_at(repository, commit, "tests") | metadata
    wanted = (*fix_tests.TOOLS, *options.test_tool)
    tools = installed(options.folder / "-".join(wanted), *wanted)
    plain = box.verdict(tests, changed, versions, [*bases.sites(tag), tools])
    if next(with_tests) >= options.plain and plain != "wrong":
        return f"by plain pytest {plain}"
    return f"{judged_by_add(options, commit, bases.image(tag))}; by plain pytest {plain}"


def results(
    options: argparse.Namespace, box: fix_tests.Sandbox | None
) -> Iterator[tuple[list[str], float]]:
    """For each pair whose release lacks the fix, what became of it, and the CPU seconds."""
    bases, with_tests = Bases(options), count()
    for pair in pairs(options):
        if not (image := bases.image(pair.tag)):
            continue
        with tempfile.TemporaryDirectory() as folder:
            recipe = Project(folder).recipe(base=image)
            started = sum(os.times()[:4]), time.monotonic()
            patch = add(options, pair.commit, recipe, tests=False)
            cpu, wall = sum(os.times()[:4]) - started[0], time.monotonic() - started[1]
            if isinstance(patch, Exception):
                said = [refusal(patch)]
                said += [f"{said[0]}, at the search's limit"] * ("its limit" in str(patch))
                if options.verbose or said == ["another error"]:
                    print(patch)
            else:
                kind = WITH_OTHERS if patch.prerequisites else ALONE
                said = [kind, f"{kind}: {patch.step}"]
                for each in patch.prerequisites if options.verbose else ():
                    print(f"It took {each.commit[:10]} {each.title} ({each.size})")
                if box and pair.is_fix:
                    verdict = judged(options, pair, bases, recipe, box, with_tests)
                    said.append(f"{kind}: {verdict}")
        what = " | ".join(said[1:] or said) + ("" if pair.is_fix else " | no fix, so not counted")
        times = f"{cpu:.1f} CPU s, {wall:.1f} s"
        print(f"{pair.position}: {pair.commit[:10]} on {pair.tag}, {times}: {what}", flush=True)
        if said != [HELD] and pair.is_fix:
            yield said, cpu


def absolute(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=absolute)
    parser.add_argument("package", help="its folder in the repository, such as src/click")
    parser.add_argument("--site", type=absolute, action="append", default=[], help="dependencies")
    parser.add_argument("--install", action="store_true", help="each release's own, with pip")
    parser.add_argument("--with-vllm", action="store_true", help="the one in the Dockerfile too")
    parser.add_argument("--since", default="2021-01-01", help="the oldest fix")
    parser.add_argument("--titles", default=r"fix|\bbug", help="what a fix's title matches")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="fixes of the drawing to pass over")
    parser.add_argument("--tests", action="store_true", help="judge each result in Docker")
    parser.add_argument(
        "--plain",
        type=int,
        nargs="?",
        const=0,
        default=sys.maxsize,
        help="after so many results with tests, run `add --tests` only on wrong ones",
    )
    parser.add_argument("--only", nargs="+", default=[], help="these commits of the drawing")
    parser.add_argument("--test-tool", action="append", default=[])
    parser.add_argument("--verbose", action="store_true", help="print each refusal")
    parser.add_argument("--folder", type=absolute, default="topstitch-reports/fixes")
    options = parser.parse_args()
    os.environ["TOPSTITCH_CACHE_DIR"] = str(options.folder / "cache")
    copy = options.folder / f"{Path(options.package).name}.git"
    options.repository = served(options.repository, copy)
    gc.set_threshold(OBJECTS_PER_COLLECTION)  # As the command does.
    with fix_tests.sandbox(options.folder, options.site) if options.tests else nullcontext() as box:
        found = list(islice(results(options, box), options.count))
    counts = Counter(each for said, _ in found for each in said)
    print(f"\n| Of {len(found)} pairs | Result |\n|--:|---|")
    print(*(f"| {count} | {said} |" for said, count in sorted(counts.items())), sep="\n")
    with_code = len(found) - counts[LACKS]
    print(f"\n{counts[ALONE]} merged with no further commit, and {counts[WITH_OTHERS]} more with")
    print(f"prerequisites, of {len(found)}; of {with_code} without those refused for absent code.")
    print(f"The median `add` took {statistics.median(cpu for _, cpu in found):.1f} CPU seconds.")


if __name__ == "__main__":
    main()

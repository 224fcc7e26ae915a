"""`check` of a signature that much of vLLM calls, and `import` of a whole release. Prints Markdown.

The base is vLLM 0.25.1 above its dependencies, in a local layout that was read before.
"""

import argparse
import json
import os
import resource
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.backports.material import NEW, OLD, files_of
from benchmarks.backports.recipes import base
from benchmarks.contenders import TOPSTITCH
from benchmarks.timing import Figures, timed
from tests.support.images import SITE, StoredLayer, TestLayout
from tests.support.project import Project

CHECK = "`check` of a new parameter of `init_logger`"
IMPORT = "`import` of a whole release"
_SIGNATURE = {
    "file": "vllm/logger.py",
    "replace": "def init_logger(name: str)",
    "with": "def init_logger(name: str, level: int)",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = range(max(parser.parse_args().repeats, 1))
    figures = Figures()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TOPSTITCH_CACHE_DIR"] = f"{scratch}/cache"
        # An installed program has its bytecode, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        _check(Project(Path(scratch, "check")), repeats, figures)
        _import(Path(scratch, "import"), repeats, figures)
    print(*_table(figures), sep="\n")


def _check(project: Project, repeats: range, figures: Figures) -> None:
    project.recipe(project.patch("level", _SIGNATURE), base=f"oci:{base()}:1.0")
    command = [*TOPSTITCH, "check", project.file]
    # This first run also reads the base.
    (result,) = json.loads(timed([*command, "--json"], code=1).output)["results"]
    findings = result["patches"][0]["findings"]
    figures.amounts["callers"] = sum(each["kind"] == "bad-call" for each in findings)
    for _ in repeats:
        output = figures.add(CHECK, timed(command, code=1)).output
    figures.amounts["lines"] = len(output.splitlines())


def _import(folder: Path, repeats: range, figures: Figures) -> None:
    old, new = files_of(OLD), files_of(NEW)
    release = {
        path: new[path] for path in new if path.endswith(".py") and old.get(path) != new[path]
    }
    image = _base_with(folder / "image", {f"{SITE}/{path}": release[path] for path in release})
    recipe = folder / "project/recipes/vllm.yaml"
    for _ in repeats:
        command = [*TOPSTITCH, "import", image, "--base", f"oci:{base()}:1.0", "-o", recipe]
        # The release has true errors, such as an import that needs a later Transformers.
        result = json.loads(figures.add(IMPORT, timed([*command, "--json"], code=1)).output)
        shutil.rmtree(folder / "project")
    files = {file for patch in result["patches"] for file in patch["files"]}
    if result["differences"] or len(files) != len(release):
        raise SystemExit(f"the import has {len(files)} of {len(release)} files: {result}")
    figures.amounts["files"] = len(files)
    figures.amounts["errors"] = sum("will stop at" in note for note in result["notes"])


def _base_with(folder: Path, files: dict[str, bytes]) -> str:
    """Write an image that adds one layer to the base, and return its reference."""
    source = TestLayout(shutil.copytree(base(), folder))
    manifest = source.json(source.tags()["1.0"]["digest"])
    diff_ids = source.json(manifest["config"]["digest"])["rootfs"]["diff_ids"]
    layers = [
        StoredLayer(source.blob_path(each["digest"]).read_bytes(), diff_id, each["mediaType"][-4:])
        for each, diff_id in zip(manifest["layers"], diff_ids, strict=True)
    ]
    source.image([*layers, files], "release")
    return f"oci:{folder}:release"


def _table(figures: Figures) -> Iterator[str]:
    amounts, peak = figures.amounts, max(each.peak_bytes for each in figures.samples[IMPORT])
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    rows = [
        (f"{CHECK}, {amounts['callers']} bad calls: seconds", figures.median(CHECK), 6),
        ("Its lines of output", amounts["lines"], 24),
        (
            f"{IMPORT}, {amounts['files']} files, {amounts['errors']} errors: seconds",
            figures.median(IMPORT),
            25,
        ),
        ("Its peak memory without child processes, MB", peak / 1e6, 500),
        ("The peak of the largest process, ty included, MB", largest / 1e6, 500),
    ]
    yield "| Measure | Result | Target | Met |\n|---|--:|--:|---|"
    for name, value, bound in rows:
        yield f"| {name} | {value:.3g} | ≤ {bound} | {'yes' if value <= bound else 'no'} |"


if __name__ == "__main__":
    main()

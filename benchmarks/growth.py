"""How the cost of edits, pins and bumps grows: CPU time at one size and at ten times that size."""

import argparse
import os
import resource
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import topstitch
from benchmarks.bump_growth import project_to_bump
from tests.support.deployments import record
from tests.support.project import Project
from tests.support.tools import CACHE
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff.parser import parse_diff
from topstitch.edits.outcome import Edit, State
from topstitch.edits.remove_call import RemoveCall
from topstitch.edits.replace import Replace
from topstitch.edits.stack import apply_patch
from topstitch.files.changes import Overlay
from topstitch.layers.view import LayeredView

SITE = "/usr/lib/python3/site-packages"

Case = tuple[dict[str, str], Callable[[], Edit]]


def removed_calls(size: int) -> Case:
    body = "".join(f"    log.info({n})\n    x += {n}\n" for n in range(size))
    return {"app/a.py": f"def f(x):\n{body}"}, partial(
        RemoveCall, "app/a.py", "log.info", count=size
    )


def replacements(size: int) -> Case:
    text = "".join(f"size = 1\nmax_size = {n}\n" for n in range(size))
    return {"app/a.py": text}, partial(Replace, "app/a.py", "size = 1", "size = 2", size)


def files_in_a_diff(size: int) -> Case:
    names = [f"app/part{n % 20}/m{n}.py" for n in range(size)]
    hunk = "@@ -1,2 +1,2 @@\n def f():\n-    return 1\n+    return 2\n"
    diff = "".join(f"--- a/{name}\n+++ b/{name}\n{hunk}" for name in names)
    return dict.fromkeys(names, "def f():\n    return 1\n"), partial(_diff, diff)


def hunks_in_a_file(size: int) -> Case:
    text = "".join(f"def f{n}():\n    return {n}\n" for n in range(size))
    hunks = "".join(
        f"@@ -{2 * n + 1},2 +{2 * n + 1},2 @@\n def f{n}():\n-    return {n}\n+    return ~{n}\n"
        for n in range(size)
    )
    return {"app/a.py": text}, partial(_diff, f"--- a/app/a.py\n+++ b/app/a.py\n{hunks}")


CASES = {
    "Calls in one `remove_call`": removed_calls,
    "Matches of one `replace`": replacements,
    "Files in one diff": files_in_a_diff,
    "Hunks in one file": hunks_in_a_file,
}


def _diff(text: str) -> Edit:
    return Diff(parse_diff(text.encode(), Path("growth.diff")))


def _cpu_seconds() -> float:
    """Git's time counts too."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def seconds(case: Case) -> float:
    sources, make_edit = case
    files = Overlay(LayeredView([]))
    for name, text in {"app/__init__.py": "", **sources}.items():
        files.write(f"{SITE}/{name}", text.encode())
    start = _cpu_seconds()
    outcome = apply_patch([make_edit()], files, lambda name: f"{SITE}/{name}")
    if outcome.state is not State.APPLIED:
        raise SystemExit(f"the edit did not apply: {outcome.notes}")
    return _cpu_seconds() - start


def pin_seconds(size: int) -> float:
    """One Compose file, with its rendering where Compose is installed."""
    with tempfile.TemporaryDirectory() as folder:
        project, repository = Project(folder), "registry.example.com/serving/vllm"
        record(project, repository, "v1-abc")
        services = {f"s{n}": {"image": f"{repository}:old"} for n in range(size)}
        file = project.write("compose.yaml", {"services": services})
        start = _cpu_seconds()
        pins = topstitch.pin(project.file, file, write=False, offline=True).pins
        if len(pins) != size:
            raise SystemExit(f"only {len(pins)} of {size} references were found")
        return _cpu_seconds() - start


def bump_seconds(size: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TOPSTITCH_CACHE_DIR"] = f"{folder}/cache"
        project, expected = project_to_bump(folder, size)
        start = _cpu_seconds()
        actions = Counter(patch.action for patch in topstitch.bump(project.file).patches)
        if actions != expected:
            raise SystemExit(f"the bump gave {dict(actions)}, not {expected}")
        return _cpu_seconds() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="Run the rows whose title holds this text.")
    options = parser.parse_args()
    os.environ["PATH"] += f"{os.pathsep}{CACHE / 'tools/bin'}"
    edits = {title: lambda n, case=case: seconds(case(n)) for title, case in CASES.items()}
    rows = [(title, measure, options.size) for title, measure in edits.items()]
    rows += [("References that `pin` rewrites", pin_seconds, 500)]
    rows += [("Patches that `bump` moves", bump_seconds, 10)]
    print("| Work | Size | Time | At ten times the size | Ratio |\n|---|--:|--:|--:|--:|")
    for title, measure, size in (row for row in rows if options.only in row[0]):
        small, large = (min(measure(n) for _ in range(options.repeats)) for n in (size, 10 * size))
        cells = f"{size} | {small:.3f} s | {large:.3f} s | {large / small:.1f}"
        print(f"| {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

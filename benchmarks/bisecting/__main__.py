"""How often `bisect` finds a planted fault, how often it blames nothing real, and its cost."""

import argparse
import random
import tempfile
from pathlib import Path
from statistics import median

import topstitch
from benchmarks.bisecting.bases import NEW, OLD, calling, write_base
from benchmarks.bisecting.faults import FAULTS, NO_FAULTS, Plant
from tests.support.project import Project
from tests.support.regressions import smoke
from topstitch.bisecting.results import Culprit
from topstitch.report.bisection import bisect_text

_KEEPS_PATHS = """\
message = 'The model `/models/qwen/model.gguf` does not exist.'
assert sanitize_message(message) == message, sanitize_message(message)"""


def _blamed(culprit: Culprit | None) -> tuple[str, set[str]] | None:
    if culprit is None:
        return None
    names = {"package": {each.name for each in culprit.packages}, "files": set(culprit.files)}
    return culprit.kind, names.get(culprit.kind, {culprit.name})


def run_cases(cases: list[tuple[str, Plant]], folder: Path, runner: str, seed: int) -> None:
    right, wrong, costs = 0, 0, list[float]()
    print(f"{'case':24}{'candidates':>11}{'images':>8}{'skipped':>8}{'runs':>6}  result")
    for number, (name, plant) in enumerate(cases):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            project = Project(own)
            planted = plant(project, random.Random(f"{seed} {number}"))
            found = topstitch.bisect(
                project.file, good="1.0", bad="2.0", test="answer", runner=runner, **planted.options
            )
        blamed, steps = _blamed(found.culprit), found.steps
        right += blamed == planted.blamed
        wrong += blamed not in (None, planted.blamed)
        own_costs = [each.seconds - each.test_seconds for each in steps[2:]]
        costs += own_costs
        result = "right" if blamed == planted.blamed else f"WRONG: {blamed or found.reason}"
        cost = f", {median(own_costs):.2f} s a step" if own_costs else ""
        skipped, runs = sum(it.outcome == "skipped" for it in steps), sum(it.runs for it in steps)
        counts = f"{planted.candidates:11}{len(steps):8}{skipped:8}{runs:6}"
        print(f"{name:24}{counts}  {result}{cost}", flush=True)
    print(f"Right in {right} of {len(cases)}; something was blamed wrongly in {wrong}.")
    if costs:
        print(f"A step beside its test: median {median(costs):.2f} s, most {max(costs):.2f} s.")


def run_real_case(folder: Path, runner: str) -> None:
    """vLLM 0.26.0 cuts a model's path out of error messages."""
    project = Project(folder / "real")
    for version in (OLD, NEW):
        write_base(project, f"v{version}", version)
    test = calling("vllm/entrypoints/serve/utils/api_utils.py", "sanitize_message", _KEEPS_PATHS)
    project.recipe(base=f"oci:../base:v{NEW}", smoke=smoke(test, "errors"))
    ends = {"good": f"v{OLD}", "bad": f"v{NEW}"}
    found = topstitch.bisect(
        project.file, **ends, test="errors", capture="keep-paths", runner=runner
    )
    print(bisect_text(found))
    for step in found.steps:
        print(f"{step.outcome:8}{step.seconds - step.test_seconds:6.2f} s  {step.tried}")
    (result,) = topstitch.publish(project.file, runner=runner)
    for each in result.tests:
        print(f"{each.outcome:8}{each.name}: {each.reason}")
    print(f"Published: {result.published}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["real", "faults", "no-faults"])
    parser.add_argument("--runner", default="streamed")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="topstitch-bisect-") as name:
        if options.only in (None, "real"):
            run_real_case(Path(name), options.runner)
        for part, cases in (("faults", FAULTS), ("no-faults", NO_FAULTS)):
            if options.only in (None, part):
                run_cases(cases, Path(name), options.runner, options.seed)


if __name__ == "__main__":
    main()

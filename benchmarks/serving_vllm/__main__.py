"""Real vLLM on the CPU: patch, gate, publish, sweep, compare and diagnose it, and check the load.

Name stages to run only those. It exits 1 if any of them does not show what it should.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.serving_vllm.agreement import agrees_with_vllm_bench
from benchmarks.serving_vllm.base import vllm_base
from benchmarks.serving_vllm.diagnosis import finds_the_planted_function
from tests.support.project import TOPSTITCH
from tests.support.registry import running_registry
from tests.support.tools import run

REPORTS = Path("topstitch-reports/vllm-cpu")
_LOAD = ["--requests=8", "--input-tokens=32", "--output-tokens=16", "--repeats=2"]


def is_published(recipe):
    with running_registry(recipe.parent / "registry") as registry:
        image = f"{registry.host}/vllm-cpu"
        recipe.write_text(recipe.read_text().replace("oci:../published", image))
        (result,) = _topstitch("publish", recipe)["results"]
        for test in result["tests"]:
            print(f"{test['outcome']}: {test['name']}: {test['reason']}")
        if not registry.tags("vllm-cpu"):
            return False
        tagged = f"{image}:{result['tags'][0]}"
        confirmed = run("crane", "digest", tagged).strip()
        run("docker", "tag", tagged, "localhost/vllm-cpu:latest")
        run("docker", "rmi", tagged)
    print(f"The registry holds {confirmed}")
    return confirmed == result["digest"]


def finds_the_bottleneck(recipe):
    swept = _measured("sweep", recipe, "1,4,8")
    limited = {point["profile"] for point in swept["points"] if point["limit"] == "scheduler"}
    return (
        swept["passed"]
        and limited == {"cpu --max-num-seqs 1"}
        and swept["recommended"]["profile"] == "cpu --max-num-seqs 8"
    )


def compares_base_and_patched(recipe):
    compared = _measured("compare", recipe, "1,4")
    sides = compared["baseline"], compared["candidate"]
    costs = "first_startup_seconds", "second_startup_seconds", "kv_cache_tokens"
    return (
        compared["passed"]
        and len({side["image_digest"] for side in sides}) == len(sides)
        and all(side[cost] for side in sides for cost in costs)
    )


def _measured(command, recipe, concurrency):
    folder = REPORTS / command
    measured = _topstitch(command, recipe, *_LOAD, "--concurrency", concurrency, "--output", folder)
    print((folder / "report.md").read_text())
    return measured


def _topstitch(*arguments):
    done = subprocess.run([*TOPSTITCH, *arguments, "--json"], stdout=subprocess.PIPE)
    if done.returncode > 1:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


STAGES = {
    "publish": is_published,
    "sweep": finds_the_bottleneck,
    "compare": compares_base_and_patched,
    "diagnose": finds_the_planted_function,
    "agreement": agrees_with_vllm_bench,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    stages = parser.parse_args().stages or list(STAGES)
    if unknown := set(stages) - set(STAGES):
        parser.error(f"there is no stage {', '.join(unknown)}")
    outcomes = {}
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(Path(__file__).with_name("project"), Path(scratch, "project"))
        (project / "base").symlink_to(vllm_base())
        for stage in stages:
            outcomes[stage] = STAGES[stage](project / "recipes/vllm-cpu.yaml")
            print(f"{stage}: {'passed' if outcomes[stage] else 'FAILED'}", flush=True)
    return 0 if all(outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The demo, from the checkout and from an installed wheel."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import topstitch
from tests.support.tools import run

ROOT = Path(__file__).parents[2]


def test_demo_shows_the_bug_publishes_and_pins(docker, tmp_path):
    shown = topstitch("demo", tmp_path / "demo").stdout

    assert "cannot trace the logging call in Linear.forward" in shown
    assert shown.count("  passed  ") == 3
    stopped = shown.partition("is stopped because it would not work")[2]
    assert "applied   backport" in stopped
    assert "warm_up" in stopped
    assert not (tmp_path / "demo/images/broken").exists()
    (record,) = json.loads((tmp_path / "demo/recipes/demo.lock").read_text())["published"]
    assert record["tested"]
    assert f"@{record['digest']}" in run("docker-compose", "config", cwd=tmp_path / "demo")


def test_without_docker_it_patches_says_so_and_can_be_run_again(no_docker, tmp_path):
    assert "nothing was run" in topstitch("demo", tmp_path / "demo").stdout
    recipe = tmp_path / "demo/recipes/demo.yaml"
    recipe.write_text(recipe.read_text() + "tags: mine\n")

    again = topstitch("demo", tmp_path / "demo", "--json")

    assert (again.states, again.result["tags"]) == ({"traced-logging": "applied"}, ["mine"])


def test_it_leaves_other_folders_alone(tmp_path):
    (tmp_path / "mine").touch()
    topstitch("demo", tmp_path, expect=2)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_the_demo(docker, tmp_path, source):
    def uv(*arguments):
        subprocess.run(
            [sys.executable, "-m", "uv", "--quiet", *arguments], check=True, cwd=tmp_path
        )

    if source == "wheel":
        uv("build", "--out-dir", tmp_path / "dist", ROOT)
    package = next(tmp_path.glob("dist/*.whl"), f"git+{ROOT.as_uri()}")
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", package)

    done = subprocess.run(
        ["venv/bin/topstitch", "demo", "--json"], cwd=tmp_path, capture_output=True
    )

    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout)["results"][0]["published"]

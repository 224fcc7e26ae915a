"""The workflow of docs/github-actions.md: linted, and its shell steps run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.git_host import Upstream
from tests.support.images import python_layer
from tests.support.tools import run
from tests.tracking.releases import BUGGY, FIX, REWRITTEN, release

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "github-actions.md").read_text()
WORKFLOW = (DOCS / "github-workflow.yml").read_text()
STEPS = {
    step["name"]: step["run"]
    for job in yaml.safe_load(WORKFLOW)["jobs"].values()
    for step in job["steps"]
    if "name" in step
}
# Keeps one issue and one pull request in files, and logs what would notify people.
GH = """\
#!/bin/bash
cd "$RUNNER_TEMP"
case "$1 $2" in
  "issue list") if [ -f body ]; then echo 1; fi ;;
  "issue view") cat body; echo ;;
  "issue create") cp "${@: -1}" body; echo created >> notifications ;;
  "issue edit") cp "${@: -1}" body ;;
  "pr list") if [ -f pull ]; then echo 2; fi ;;
  "pr create") cp "${@: -1}" pull; echo opened >> notifications ;;
  "pr edit") cp "${@: -1}" pull ;;
  "issue comment") echo commented >> notifications ;;
esac
"""


@pytest.fixture
def step(project, tmp_path):
    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)

    def run_step(name, expect=0):
        env = {
            **os.environ,
            "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RUNNER_TEMP": str(tmp_path),
            "GITHUB_OUTPUT": str(tmp_path / "output"),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
            **yaml.safe_load(WORKFLOW)["env"],
            "TESTS": "success",
        }
        command = ["bash", "-eo", "pipefail", "-c", STEPS[name]]
        done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)
        assert done.returncode == expect, done.stderr

    return run_step


def with_diff(number):
    workflow = WORKFLOW
    for hunk in re.findall(r"```diff\n(.*?)```", PAGE, re.DOTALL)[number].split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert workflow.count(old) == 1
        workflow = workflow.replace(old, new)
    return workflow


@pytest.mark.parametrize(
    "workflow", [WORKFLOW, with_diff(0), with_diff(1)], ids=["Docker", "cluster", "streamed"]
)
def test_actionlint_accepts_it(tmp_path, workflow):
    (tmp_path / "topstitch.yml").write_text(workflow)
    (tmp_path / "runners.yml").write_text("self-hosted-runner: {labels: [gpu]}")
    assert run("actionlint", "-config-file=runners.yml", "topstitch.yml", cwd=tmp_path) == ""


def test_a_conflict_fails_the_pull_request(project, step, tmp_path):
    release(project, "1.0", REWRITTEN)
    project.recipe(project.patch("fix", FIX))
    step("Check the patches", expect=1)
    assert "| fix | conflict |" in (tmp_path / "summary").read_text()


def pushed(project, tmp_path):
    """The project with a shared file that is no recipe, as a checkout of a remote repository."""
    project.write("recipes/common.yaml", {"patches": project.patch("fix", FIX)})
    checkout = Upstream(project.folder)
    project.write(".gitignore", "/base\n/out\n")
    checkout.commit("Add a recipe")
    checkout.git("init", "--bare", tmp_path / "origin")
    checkout.git("remote", "add", "origin", tmp_path / "origin")
    checkout.git("push", "--set-upstream", "origin", "main")
    return checkout


def test_the_published_digest_is_committed(project, step, tmp_path, docker, name):
    release(project, "1.0", below=[python_layer()])
    project.recipe(extends="common.yaml", tags=name)
    checkout = pushed(project, tmp_path)

    step("Publish")
    docker.api.remove_image(f"localhost/app:{name}", noprune=True)
    step("Commit the locks")
    step("Commit the locks")

    assert checkout.git("rev-list", "--count", "origin/main") == "2"
    lock = json.loads(checkout.git("show", "origin/main:recipes/app.lock"))
    assert lock["published"][0]["tested"]


def test_the_weekly_bump_keeps_one_pull_request_and_other_peoples_commits(project, step, tmp_path):
    release(project, "1.0")
    project.recipe(extends="common.yaml")
    checkout = pushed(project, tmp_path)

    def week(tag):
        release(project, tag, f"{BUGGY}# {tag}\n")
        checkout.git("checkout", "--force", "-B", "main", "origin/main")
        step("Bump")
        step("Open or update the pull request")
        return checkout.git("show", "origin/topstitch/bump:recipes/app.yaml")

    assert "base:1.1" in week("1.1")
    assert "base:1.2" in week("1.2")
    checkout.commit("Correct it by hand")
    checkout.git("push", "origin", "HEAD:topstitch/bump")
    assert "base:1.2" in week("1.3")

    body = (tmp_path / "pull").read_text()
    assert ("base:1.2@" in body, "| fix | kept |" in body, "job: success" in body) == (True,) * 3
    assert (tmp_path / "notifications").read_text() == "opened\n"


def test_the_schedule_notifies_only_of_changes(project, step, tmp_path, github):
    release(project, "1.0")
    project.recipe(project.patch("fix", FIX, upstream=github.issue(1)))
    for state in ("open", "open", "closed"):
        github.issue(1, state)
        step("Find the status")
        step("Update the issue")
    assert (tmp_path / "notifications").read_text().split() == ["created", "commented"]
    assert "closed upstream" in (tmp_path / "body").read_text()

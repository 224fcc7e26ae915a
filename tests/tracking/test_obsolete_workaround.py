"""The shipped patch from needed to dropped, with real PyTorch.

Upstream's fix guards the calls that the patch removes, so the edit goes on matching.
"""

import shutil

import pytest

from tests.support import torch_base
from tests.support.project import topstitch
from tests.support.tools import run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]

PATCH = torch_base.SHIPPED_PATCH.name
PROJECT = "intel/llm-scaler"


def test_the_workaround_is_kept_until_its_bug_is_gone(
    project, registry, docker, github, git_host, name
):
    def release(tag, guarded):
        project.base.image(torch_base.intel_like_layers(guarded), tag, torch_base.CONFIG)
        return registry.push(project.base, f"{name}/base", tag)

    def status(*options):
        (patch,) = project.run("status", *options).result["patches"]
        return patch

    shutil.copytree(torch_base.SHIPPED_PATCH, project.folder / "patches" / PATCH)
    base = release("0.26.0-b2", guarded=False)
    project.recipe(
        f"../patches/{PATCH}",
        base=base,
        image=f"{registry.host}/{name}/app",
        config={"workdir": "/"},
    )
    github.issue(699, project=PROJECT)
    github.pull(700, project=PROJECT)
    assert status()["reason"] == "upstream is still open"

    fix = git_host.repository(PROJECT).commit("Guard the logging (#700)", tag="vllm-0.26.0-b3")
    github.issue(699, "closed", "completed", project=PROJECT)
    github.pull(700, merged=fix, project=PROJECT)
    fixed_base = release("0.26.0-b3", guarded=True)
    merged = status()
    assert merged["upstream"][1]["release"] == "vllm-0.26.0-b3"
    assert (merged["newest"]["state"], merged["advice"]) == ("applied", "keep")

    proven = status("--reproduce")
    assert (proven["bug"], proven["newest"]["bug"], proven["advice"]) == ("shows", "gone", "drop")

    topstitch("bump", project.file)
    assert PATCH not in project.file.read_text()
    assert fixed_base in project.file.read_text()
    assert not (project.folder / "patches" / PATCH).exists()
    assert "served [12.0, 24.0]" in run("docker", "run", "--rm", fixed_base)
    docker.api.remove_image(fixed_base, noprune=True)

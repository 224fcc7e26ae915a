"""Patches that are captured on vLLM 0.25.1 meet the real changes of 0.26.0."""

import zipfile
from pathlib import Path

import pytest

from tests.support.authoring import actions, built, captured, git, users_files, work_tree
from tests.support.images import SITE
from tests.support.tools import wheel

pytestmark = pytest.mark.slow

SERVER = "vllm/entrypoints/openai/api_server.py"
BATCH = "vllm/entrypoints/openai/chat_completion/batch_serving.py"
COMPLETION = "vllm/entrypoints/openai/completion/serving.py"
ERRORS = "vllm/entrypoints/serve/utils/api_utils.py"
KERNEL = "vllm/model_executor/layers/fla/ops/l2norm.py"
MOVED_KERNEL = "vllm/third_party/flash_linear_attention/ops/l2norm.py"


@pytest.fixture
def releases(project, no_docker):
    """Each wheel's files, which also make the bases; compiled kernels are left out for speed."""
    found = {}
    for version in ("0.25.1", "0.26.0"):
        with zipfile.ZipFile(wheel(f"vllm=={version}")) as archive:
            small = (each for each in archive.infolist() if each.file_size < 1 << 20)
            files = {each.filename: archive.read(each) for each in small if not each.is_dir()}
        project.base.image([{f"{SITE}/{name}": data for name, data in files.items()}], version)
        found[version] = files
    project.recipe(base="oci:../base:0.25.1")
    return found["0.25.1"], found["0.26.0"]


def test_each_outcome_of_a_bump(project, releases):
    old, new = releases
    changes = {
        "moved-lines": (SERVER, "Supported tasks: %s", "Tasks: %s"),
        "near-a-change": (
            COMPLETION,
            "  num_prompt_tokens = 0\n        num_g",
            "  num_prompt_tokens: int = 0\n        num_g",
        ),
        "moved-file": (KERNEL, "64, 128]", "64]"),
        "same-line": (ERRORS, '">", message)', '">", message[:2000])'),
    }
    for name, (file, before, after) in changes.items():
        captured(project, name, (before, after), file=file)
    (work_tree(project, BATCH) / BATCH).write_bytes(new[BATCH])
    project.run("capture", "backport")

    def expected(name, file=None):
        path, before, after = changes[name]
        text = new[file or path].decode()
        assert before in text
        return text.replace(before, after, 1)

    lines = [files[SERVER].partition(b"Supported tasks")[0].count(b"\n") for files in (old, new)]
    assert lines[0] != lines[1]
    assert project.run("check", "--base", f"oci:{project.base.path}:0.26.0", expect=1).states == {
        "moved-lines": "applied",
        "near-a-change": "conflict",
        "moved-file": "missing",
        "same-line": "conflict",
        "backport": "present",
    }
    before = users_files(project)

    run = project.run("bump", expect=1)

    assert actions(run) == {
        "moved-lines": "kept",
        "near-a-change": "rebased",
        "moved-file": "rebased",
        "same-line": "conflict",
        "backport": "dropped",
    }
    assert users_files(project) == before
    tree = Path(run.json["patches"][3]["work_tree"])
    assert "<<<<<<<" in (tree / ERRORS).read_text()
    (tree / ERRORS).write_text(expected("same-line"))
    git(tree, "add", "-A")
    project.run("bump")
    for name in ("moved-lines", "near-a-change", "same-line"):
        assert built(project, changes[name][0]) == expected(name)
    assert built(project, MOVED_KERNEL) == expected("moved-file", MOVED_KERNEL)


def test_a_whole_release_is_captured_exactly_and_then_dropped(project, releases):
    old, new = (
        {n: data for n, data in files.items() if n.startswith("vllm/") and n.endswith(".py")}
        for files in releases
    )
    tree = work_tree(project, "vllm")
    for name in old.keys() - new.keys():
        (tree / name).unlink()
    for name, data in new.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(data)

    project.run("capture", "release")

    # The release has real faults in these two kernels. Any other error is a false alarm.
    entry = {"patch": "../patches/release", "allow": ["flash_fwd_combine.py", "tml_fa4/mask.py"]}
    project.recipe(entry, base="oci:../base:0.25.1")
    files = project.built_files()
    assert [name for name, data in new.items() if files.read(f"{SITE}/{name}") != data] == []
    assert [name for name in old.keys() - new.keys() if files.entry(f"{SITE}/{name}")] == []
    assert actions(project.run("bump")) == {"release": "dropped"}

"""A hunk stays in the function in which it applied on the locked base."""

import json

import pytest

from tests.support.edits import unified
from tests.support.images import SITE, distribution

FILE = "app/layers.py"
BODY = """\
        x = self.norm(x)
        x = self.gate(x)
        x = self.up(x)
        x = x * 2
        x = self.act(x)
        x = self.down(x)
        return x
"""


def layer(**methods):
    return "class Layer:\n" + "\n".join(f"    def {n}(self, x):\n{b}" for n, b in methods.items())


FIXED_BODY = BODY.replace("x * 2", "x * 3")
DRIFTED_BODY = BODY.replace("self.gate(x)", "self.gate(x, bias=None)")
OLD = layer(forward_xpu=BODY, forward_cpu=BODY)
DRIFTED = layer(forward_xpu=DRIFTED_BODY, forward_cpu=BODY)


@pytest.fixture
def locked(project):
    """Returns a function that adds the release 2.0 with the given source."""
    project.base.image([distribution("app", {"app/__init__.py": "", FILE: OLD})])
    fixed = layer(forward_xpu=FIXED_BODY, forward_cpu=BODY)
    project.write("patches/fix.patch", unified({FILE: OLD}, {FILE: fixed}))
    project.recipe("../patches/fix.patch")
    project.run("publish", "--untested")

    def release(source):
        files = {"app/__init__.py": "", FILE: source}
        project.base.image([distribution("app", files)], tag="2.0")

    return release


def forget_hunks(project):
    lock = json.loads(project.lock.read_text())
    del lock["bases"][0]["hunks"]
    project.lock.write_text(json.dumps(lock))


def on_newer(project):
    return project.run("check", "--newer", expect=None).json["results"][-1]["patches"][0]


def test_the_lock_records_the_function_and_its_twin(project, locked):
    (hunk,) = json.loads(project.lock.read_text())["bases"][0]["hunks"]
    assert (hunk["function"], hunk["twins"]) == ("Layer.forward_xpu", ["Layer.forward_cpu"])


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("source", [DRIFTED, layer(forward_cpu=BODY)], ids=["changed", "removed"])
def test_a_hunk_is_refused_in_the_twin(project, locked, source, is_recorded):
    if not is_recorded:
        forget_hunks(project)
    locked(source)
    patch = on_newer(project)
    assert patch["state"] == "conflict"
    assert "`Layer.forward_cpu`" in patch["notes"][0]
    assert "`Layer.forward_xpu`" in patch["notes"][0]


def test_a_fix_of_the_twin_alone_is_not_present(project, locked):
    locked(layer(forward_xpu=DRIFTED_BODY, forward_cpu=FIXED_BODY))
    assert on_newer(project)["state"] == "conflict"


def test_editing_the_base_by_hand_is_refused_too(project, locked):
    locked(DRIFTED)
    project.recipe("../patches/fix.patch", base="oci:../base:2.0")
    assert project.run("publish", "--untested", expect=1).states == {"fix": "conflict"}


def test_a_renamed_function_keeps_its_hunk(project, locked):
    locked(layer(forward_gpu=BODY, forward_cpu=DRIFTED_BODY))
    assert on_newer(project)["state"] == "applied"


@pytest.mark.parametrize("is_recorded", [True, False])
def test_bump_merges_it_into_its_own_function(project, locked, is_recorded):
    if not is_recorded:
        forget_hunks(project)
    locked(DRIFTED)
    project.run("bump")
    expected = layer(forward_xpu=DRIFTED_BODY.replace("x * 2", "x * 3"), forward_cpu=BODY)
    assert project.built_files().read(f"{SITE}/{FILE}").decode() == expected


def test_a_lock_without_hunks_gains_none_when_locked(project, locked):
    forget_hunks(project)
    before = project.lock.read_bytes()
    project.run("publish", "--untested", "--locked")
    assert project.lock.read_bytes() == before

"""`add --tests`: the fix's own tests run in containers, and become its reproducer."""

import pytest
import yaml

from tests.support.authoring import release, users_files
from tests.support.images import python_layer
from tests.support.project import topstitch
from tests.support.tools import wheel

CORE, MAIN = "src/app/core.py", "acme/server@main"
CLAMP = "HIGH = 9\n\n\ndef ready():\n    pass\n\n\ndef clamp(x):\n    return x\n"
FIXED = CLAMP.replace("return x", "return min(x, HIGH)")
TESTS = """\
import pytest
from app.core import clamp, newer

@pytest.mark.parametrize("x", [1, 20])
def test_limit(x, high):
    assert clamp(x) == min(x, high)

def test_newer():
    assert newer()

def test_kernel():
    raise RuntimeError("No CUDA GPUs are available")
"""
CONFTEST = "import absent\nimport pytest\n\n@pytest.fixture\ndef high():\n    return {}\n"


@pytest.fixture
def upstream(start, docker, monkeypatch):
    names = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")
    folders = {str(wheel(name).parent) for name in names}
    monkeypatch.setenv("PIP_FIND_LINKS", " ".join(folders))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return start([python_layer()], core=CLAMP)


def test_failing_tests_stop_a_backport_and_those_that_flip_become_the_reproducer(project, upstream):
    upstream.git("checkout", "--quiet", "-b", "higher")
    upstream.commit("Raise the limit", {CORE: CLAMP.replace("9", "15")})
    tests = {"tests/test_core.py": TESTS, "tests/conftest.py": CONFTEST.format(15)}
    upstream.commit("Fix", {CORE: FIXED.replace("9", "15"), **tests})
    before = users_files(project)
    refused = topstitch("add", project.file, "acme/server@higher", "--tests", expect=1)
    assert "test_limit[20]: AssertionError" in refused.stderr
    assert users_files(project) == before

    upstream.git("checkout", "--quiet", "main")
    tests = {"tests/test_core.py": TESTS, "tests/conftest.py": CONFTEST.format(9)}
    upstream.commit("Fix", {CORE: FIXED, **tests})

    run = project.run("add", MAIN, "--name", "fix", "--tests")

    assert {it["name"].partition("::")[2]: it["evidence"] for it in run.json["tests"]} == {
        "test_limit[1]": "passes without the fix",
        "test_limit[20]": "proves the fix",
        "test_newer": "not judged",
        "test_kernel": "not judged",
    }
    updated = topstitch("add", project.file, MAIN, "--update", "--tests").stdout
    assert "test_kernel: it needs a GPU" in updated
    keys = yaml.safe_load((project.folder / "patches/fix/patch.yaml").read_text())
    assert keys["reproducer"]["pytest"] == ["tests/test_core.py::test_limit[20]"]
    assert not project.built_files().find("_pytest")
    release(project, "1.1", CLAMP + "clamp = lambda x: min(x, 9)\n", below=[python_layer()])
    (patch,) = project.run("status", "--reproduce").result["patches"]
    assert (patch["bug"], patch["newest"]["bug"], patch["advice"]) == ("shows", "gone", "drop")

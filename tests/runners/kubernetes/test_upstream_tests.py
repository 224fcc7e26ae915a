"""`add --tests` in a real cluster."""

import pytest

from tests.support.authoring import release
from tests.support.git_host import GitHost
from tests.support.images import python_layer
from tests.support.tools import offer_pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]

CORE, CLAMP = "src/app/core.py", "def clamp(x):\n    return x\n"
TEST = "from app.core import clamp\n\ndef test_limit():\n    assert clamp(20) == 9\n"


@pytest.fixture
def fix(project, tmp_path, monkeypatch):
    """Comes before `tenant`, in whose network no wheel can be fetched."""
    offer_pytest(monkeypatch)
    release(project, "1.0", CLAMP, below=[python_layer()])
    upstream = GitHost(tmp_path / "host", monkeypatch).repository("acme/server")
    upstream.commit("Start", {"src/app/__init__.py": "", CORE: CLAMP}, tag="v1.0")
    fixed = CLAMP.replace("return x", "return min(x, 9)")
    upstream.commit("Fix", {CORE: fixed, "tests/test_core.py": TEST})
    return "acme/server@main"


def test_a_fixs_tests_prove_it_and_leave_no_tag(project, fix, tenant):
    project.recipe(image=tenant.image)

    (test,) = project.run("add", fix, "--tests").json["tests"]

    assert (test["name"], test["evidence"]) == ("tests/test_core.py::test_limit", "proves the fix")
    assert tenant.tags == []

"""Real interpreters in real containers judge which copy was patched and what was installed."""

import pytest

from tests.support.python_images import SYSTEM_PATH
from tests.support.real_pythons import conda_layer, debian_layer, installs_layer
from tests.support.wheels import make_wheel

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("interpreters")]
DIST = "/usr/local/lib/python3.11/dist-packages"
LIVE = "patched files are live"


@pytest.fixture(autouse=True)
def _layers_are_listed_once(_isolated_from_the_user, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TOPSTITCH_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "real-pythons"))


@pytest.fixture
def debian(project, docker, name):
    """Writes the base, and returns the recipe's `image`, whose tag the test removes again."""

    def write(*more, path=SYSTEM_PATH, env=(), **runtime):
        layers = [debian_layer(), installs_layer(docker), *more]
        project.base.image(layers, config={"Env": [f"PATH={path}", *env], **runtime})
        return f"127.0.0.1:9/{name}"

    return write


def renew(project, *files):
    """An edit of the same length, which bytecode would not notice."""
    return project.patch("renew", *({"file": f, "replace": "old", "with": "new"} for f in files))


def sees_new(*modules, python="python3"):
    checks = [f"import {module}; assert {module}.STATE == 'new'" for module in modules]
    return {"name": "imports", "run": [python, "-P", "-c", "\n".join(checks)]}


def test_every_kind_of_install_into_debians_python(project, debian):
    places = {
        "server/__init__.py": DIST,
        "single.py": DIST,
        "space/a/__init__.py": DIST,
        "space/b/__init__.py": "/root/.local/lib/python3.11/site-packages",
        "finder/__init__.py": "/src/finder",
        "pth/__init__.py": "/src/pth/src",
        "exact/__init__.py": "/src/exact",
    }
    modules = ["server", "single", "space.a", "space.b", "finder", "pth", "exact"]
    project.recipe(renew(project, *places), image=debian(), smoke=sees_new(*modules))

    built = project.run("build")

    assert built.outcomes == {LIVE: "passed", "imports": "passed"}
    assert set(built.result["patches"][0]["files"]) == {f"{at}/{f}" for f, at in places.items()}
    assert "not from /opt/uv/lib/python3.11/site-packages/server or /opt/venv/" in built.stderr


STARTS = {
    "a venv first on PATH, and a working folder that no child imports from": (
        {
            "path": f"/opt/venv/bin:{SYSTEM_PATH}",
            "env": ["PYTHONSAFEPATH=1"],
            "WorkingDir": "/src/tree",
            "User": "65534",
        },
        sees_new("server"),
    ),
    "uv's venv, named by the entrypoint": (
        {"Entrypoint": ["/opt/uv/bin/python", "-m", "server"]},
        sees_new("server", python="/opt/uv/bin/python"),
    ),
    "PYTHONPATH": ({"env": ["PYTHONPATH=tree"], "WorkingDir": "/src"}, sees_new("server")),
    "python -m in a source tree": (
        {"Cmd": ["sh", "-c", "cd /src/tree && exec python3 -m server"]},
        {
            "name": "imports",
            "run": "cd /src/tree; python3 -c 'from server import *; print(STATE)'",
            "stdout": "new",
        },
    ),
}


@pytest.mark.parametrize("start", STARTS)
def test_the_way_that_the_server_starts_chooses_the_copy(start, project, debian):
    config, smoke = STARTS[start]
    project.recipe(renew(project, "server/__init__.py"), image=debian(**config), smoke=smoke)

    assert project.run("build").outcomes == {LIVE: "passed", "imports": "passed"}


def test_a_copy_that_only_running_code_puts_first_fails_the_build(project, debian):
    hook = {f"{DIST}/hook.pth": "import sys; sys.path.insert(0, '/src/' + 'tree')\n"}
    project.recipe(renew(project, "server/__init__.py"), image=debian(hook))

    failed = project.run("build", expect=1)

    assert failed.outcomes == {LIVE: "failed"}
    assert "imports /src/tree/server/__init__.py, which is not the patched file" in failed.stdout


def test_installed_packages_run_and_pip_can_remove_them(project, debian):
    code = {"server/__init__.py": "def main():\n    print('two')\n"}
    make_wheel(project.folder / "recipes", "server", "2.0", code, scripts="serve = server:main")
    removal = "pip uninstall -y --break-system-packages server && ! ls /usr/local/bin/serve"
    project.recipe(
        image=debian(),
        install="server-2.0-py3-none-any.whl",
        uninstall=["single", "finder"],
        smoke=[
            {"name": "script", "run": "serve", "stdout": "^two$"},
            {"name": "gone", "run": "! python3 -c 'import single' && ! python3 -c 'import finder'"},
            {"name": "pip", "run": f"{removal} && ! python3 -c 'import server'"},
        ],
    )

    assert project.run("build").outcomes == dict.fromkeys([LIVE, "script", "gone", "pip"], "passed")


def test_packages_that_python_still_finds_elsewhere_fail_the_build(project, debian):
    make_wheel(project.folder / "recipes", "server", "2.0")
    image = debian(env=["PYTHONPATH=/opt/uv/lib/python3.11/site-packages"])

    project.recipe(image=image, install="server-2.0-py3-none-any.whl")
    assert "has server 1.0, not 2.0" in project.run("build", expect=1).stdout
    project.recipe(image=image, uninstall="server")
    assert "has server 1.0, which was to be uninstalled" in project.run("build", expect=1).stdout


def test_conda_gets_a_compiled_wheel_for_its_own_python(project, debian):
    edit = {
        "file": "markupsafe/__init__.py",
        "replace": "class Markup(",
        "with": "X=1\nclass Markup(",
    }
    check = "import markupsafe, markupsafe._speedups; assert markupsafe.X"
    project.recipe(
        project.patch("mark", edit),
        image=debian(conda_layer(), path=f"/usr/local/cuda/bin:/opt/conda/bin:{SYSTEM_PATH}"),
        install="MarkupSafe==3.0.3",
        smoke={"name": "imports", "run": ["python3", "-c", check]},
    )

    built = project.run("build")

    assert built.outcomes == {LIVE: "passed", "imports": "passed"}
    assert "markupsafe 3.0.2 -> 3.0.3" in built.stderr
    assert "markupsafe-3.0.3-cp313-cp313-manylinux" in project.lock.read_text()

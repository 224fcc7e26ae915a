"""The built-in test imports what was patched or installed, in real containers."""

import pytest

from tests.support.images import SITE, distribution, python_layer
from tests.support.project import topstitch
from topstitch.smoke import probing

CORE = "value = 1\n"


@pytest.fixture
def app(project, runner, name):
    """Writes a base with these modules of `app`, and a recipe with these edits."""

    def write(modules, *edits, patch_keys=None, **keys):
        files = {f"app/{module}.py": text for module, text in {"__init__": "", **modules}.items()}
        project.base.image([python_layer(), {"name": name, **distribution("app", files)}])
        project.recipe(project.patch("fix", *edits, **(patch_keys or {})), **keys)

    return write


def becomes(module, value):
    return {"file": f"app/{module}.py", "replace": "value = 1", "with": f"value = {value}"}


def added(project, module, text):
    project.write(f"patches/fix/{module}.py", text)
    return {"file": f"app/{module}.py", "add": f"{module}.py"}


def test_new_failures_block_and_leave_no_tag(project, app, runner, name):
    crash = "__import__('os').abort()"
    app(
        {"raises": CORE, "crashes": CORE, "sound": CORE, "absolute": CORE},
        becomes("raises", "int('x')"),
        becomes("crashes", crash),
        becomes("sound", "2"),
        {**becomes("absolute", "[][0]"), "file": f"{SITE}/app/absolute.py"},
        floating_tags=name,
    )

    refused = project.run("publish", expect=1)

    (test,) = refused.result["tests"]
    assert [line.split(": ")[:2] for line in test["reason"].splitlines()] == [
        ["cannot import app.raises", "ValueError"],
        ["cannot import app.crashes", "Python was killed by signal 6"],
        ["cannot import app.absolute", "IndexError"],
    ]
    assert 'raises.py", line 1' in test["log"]
    if docker := runner.engine:
        assert docker.inspect_image(f"localhost/app:{name}") is None
        assert docker.inspect_image(refused.stderr.partition("Its ID: ")[2].split()[0])
    assert not project.lock.exists()


def test_what_fails_on_the_base_too_is_not_judged_and_is_recorded(project, app, runner):
    no_gpu = "raise RuntimeError(f'no device at {object()}')\n"
    no_driver = "raise ImportError('libcuda.so.1: cannot open shared object file')\n"
    app(
        {"gpu": CORE + no_gpu, "device": no_gpu, "sound": CORE},
        becomes("gpu", "2"),
        becomes("sound", "2"),
        added(project, "new", "import app.device\n"),
        added(project, "kernel", no_driver),
    )

    published = project.run("publish").result

    imported, *others = published["tests"][0]["reason"].splitlines()
    assert imported == "imported app.sound"
    assert [line.partition(" (")[0] for line in others] == [
        "the import of app.gpu was not judged: it fails in the same way on the base",
        "the import of app.new was not judged: it needs app.device, which fails in the same way "
        "on the base",
        "the import of app.kernel was not judged: it needs an accelerator's driver",
    ]
    image = f"oci:{project.folder}/out@{published['digest']}"
    (record,) = topstitch("inspect", image, "--json").json["tests"]
    assert record["how"].endswith("imported 1 module; could not judge the import of 3 modules")
    assert record["runner"] == runner.name


def test_another_failure_than_the_bases_is_new(project, app):
    app({"gpu": CORE + "raise RuntimeError('no device')\n"}, becomes("gpu", "int('x')"))
    assert "ValueError" in project.run("build", expect=1).result["tests"][0]["reason"]


def test_a_package_loads_once_and_without_network(project, app):
    package = (
        "import os, socket\n"
        "os.mkdir('/tmp/loaded')\n"
        "assert 'eth0' not in dict(socket.if_nameindex()).values()\n"
    )
    program = "value = 1\nraise SystemExit(3)\n"
    modules = {"__init__": package, "a": CORE, "b": CORE, "__main__": program}
    app(modules, *(becomes(module, "2") for module in ("a", "b", "__main__")))

    assert project.run("build").result["tests"][0]["reason"] == "imported app.a, app.b"


def test_an_import_that_hangs_fails(project, app, monkeypatch):
    monkeypatch.setattr(probing, "MODULE_SECONDS", 3)
    app({"a": CORE}, becomes("a", "__import__('time').sleep(600)"))
    assert "did not finish within 3 s" in project.run("build", expect=1).stderr


def test_allow_accepts_a_failure_and_the_record_lists_it(project, app):
    app({"a": CORE}, becomes("a", "int('x')"), patch_keys={"allow": "import-failure"})

    published = project.run("publish")

    assert "warning: patched files are live: cannot import app.a" in published.stderr
    image = f"oci:{project.folder}/out@{published.result['digest']}"
    assert "accepted: cannot import app.a\n" in topstitch("inspect", image).stdout


def test_an_earlier_publication_excuses_no_failing_test(project, app):
    smoke = {"name": "lines", "run": "false\ntrue"}
    app({"a": CORE}, becomes("a", "int('x')"), smoke=smoke)
    project.run("publish", "--untested")
    # Release 0.1.0 passed this image, and wrote this lock.
    project.lock.write_text(project.lock.read_text().replace('"tested": false', '"tested": true'))
    before = project.lock.read_text()

    assert set(project.run("publish", expect=1).outcomes.values()) == {"failed"}
    assert project.lock.read_text() == before

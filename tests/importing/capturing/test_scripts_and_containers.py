"""`capture --script` and `capture --container`, in real containers."""

import pytest

from tests.support.authoring import built, captured, module, release, users_files
from tests.support.images import SITE, python_layer
from tests.support.project import topstitch
from tests.support.tools import run

PYTHON_SCRIPT = """\
import pathlib, shutil, sys
import app.core
from helper import VALUE

file = pathlib.Path(app.core.__file__)
shutil.copy(file, f"{file}.orig")
file.write_text(file.read_text().replace("c = 1", f"c = {VALUE + int(sys.argv[1])}"))
pathlib.Path("run.log").write_text("done")
"""


@pytest.fixture(autouse=True)
def _patched(project, docker, name):
    release(project, "1.0", more={"/name": name}, below=[python_layer()], old="")
    project.recipe()
    captured(project, "first", ("c = 0", "c = 1"))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_python_script_runs_on_the_patched_image_with_its_siblings(project, line_end):
    script = project.write("scripts/fix.py", PYTHON_SCRIPT.replace("\n", line_end))
    project.write("scripts/helper.py", "VALUE = 40\n")

    patch = project.run("capture", "second", "--script", script, "2").json

    assert patch["files"] == [f"{SITE}/app/core.py"]
    assert f"{SITE}/app/core.py.orig" in [each["name"] for each in patch["left_out"]]
    assert built(project) == module(c=42)


def test_a_shell_script_adds_and_deletes(project):
    text = f"#!/bin/sh\r\ncat new.py > {SITE}/app/new.py\r\nrm {SITE}/app/old.py\r\n"
    project.write("scripts/new.py", "new = 1\n")

    project.run("capture", "second", "--script", project.write("scripts/fix.sh", text))

    assert built(project, "app/new.py") == "new = 1\n"
    assert project.built_files().entry(f"{SITE}/app/old.py") is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("import app.core", "changed nothing"),
        ("open('/a', 'w'); open('/a.rej', 'w')", "a part of it did not apply"),
        (f"open('{SITE}/app/core.py', 'a').write('k = 1'); exit('no anchor')", "| no anchor"),
    ],
)
def test_a_script_that_fails_or_changes_nothing_writes_nothing(project, text, said):
    before = users_files(project)

    done = project.run("capture", "b", "--script", project.write("scripts/a.py", text), expect=1)

    assert (said in done.stderr, users_files(project)) == (True, before)


@pytest.mark.parametrize(("options", "has_network"), [([], False), (["--network"], True)])
def test_a_script_has_a_network_only_if_asked(project, options, has_network):
    script = project.write("scripts/a.sh", "ls /sys/class/net > /interfaces\n")

    project.run("capture", "b", "--script", script, *options)

    assert (b"eth0" in project.built_files().read("/interfaces")) == has_network


def test_a_script_that_is_captured_again_replaces_what_it_did(project):
    text = f"echo 'k = %d' >> {SITE}/app/core.py; mkdir /data; echo a > /data/a; mkdir -m 700 /own"
    for value in (1, 2):
        project.run("capture", "b", "--script", project.write("scripts/a.sh", text % value))

    assert built(project) == f"{module(c=1)}k = 2\n"
    assert project.built_files().entry("/own").mode == 0o700
    captured(project, "b", ("a = 0", "a = 5"))
    refused = project.run("capture", "b", "--script", project.folder / "scripts/a.sh", expect=2)
    assert "other changes that would be lost" in refused.stderr


def test_a_scripts_secret_is_neither_written_nor_printed(project):
    text = f'echo "using $2"; echo "$2" > /saved; echo "k = 1" >> {SITE}/app/core.py'
    script = project.write("scripts/a.sh", text)

    done = topstitch(
        "capture", project.file, "b", "--script", script, "--", "--token", "hush-1", expect=1
    )

    assert "Held back, so the patch lacks them:\n  /saved: line 1 holds" in done.stdout
    assert "hush" not in done.stdout + done.stderr + str(users_files(project))
    assert built(project) == f"{module(c=1)}k = 1\n"


@pytest.mark.parametrize("is_running", [True, False])
def test_a_fix_by_hand_in_a_container_of_the_vendors_image(project, name, registry, is_running):
    image = registry.push(project.base, name)
    container = run("docker", "run", "--detach", image, "sleep", "600").strip()
    try:
        fix = f"import app.core; open('{SITE}/app/core.py', 'w').write({module(j=5)!r})"
        run("docker", "exec", container, "python3", "-c", fix)
        if not is_running:
            run("docker", "kill", container)
        patch = project.run("capture", "by-hand", "--container", container).json
    finally:
        run("docker", "rm", "--force", container)
        run("docker", "rmi", image)

    assert (patch["files"], built(project)) == ([f"{SITE}/app/core.py"], module(c=1, j=5))


def test_an_unknown_container_is_named(project):
    assert "no-such" in project.run("capture", "b", "--container", "no-such", expect=2).stderr

"""Smoke tests and reproducers in real containers."""

import signal
import subprocess
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.images import PYTHON_ENV, Item, layer, python_layer, symlink
from tests.support.project import TOPSTITCH, topstitch
from tests.support.runners import StreamedHost
from tests.support.tools import tool
from topstitch.smoke import suite

EDIT = {"file": "/conf", "replace": "slow", "with": "fast"}


@pytest.fixture
def patch(project, runner, name):
    """A runnable base that no other test has, and a function that writes its patch."""
    config = {"Labels": {name: ""}, "Env": [*PYTHON_ENV, f"{StreamedHost.MARK}={name}"]}
    project.base.image([python_layer(), {"conf": f"slow {name}"}], config=config)
    return lambda **keys: project.patch("fast", EDIT, **keys)


def test_failures_show_their_log_and_reach_junit(project, patch, runner, tmp_path):
    smoke = [
        {"name": "exits", "run": "echo '<oops\033[2J>' >&2; exit 3"},
        {"name": "hangs", "run": ["sleep", "600"], "timeout": 0.2},
        {"name": "says", "run": "echo yes >&2; echo no", "stdout": "yes"},
        {"name": "absent", "run": ["no-such-program"]},
        {"name": "device", "run": "true", "devices": "/dev/no-such-gpu"},
        {"name": "env", "run": 'test "$A" = 1', "env": {"A": 1}},
    ]
    project.recipe(patch(), smoke=smoke)

    built = project.run("build", "--junit", tmp_path / "junit.xml", expect=1)

    assert list(built.outcomes.values()) == ["passed", *["failed"] * 4, "skipped", "passed"]
    assert "| <oops" in built.stderr
    assert "\033" not in built.stderr
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["8", "4", "1"]
    assert (runner.leftovers(), project.lock.exists()) == ([], False)


@pytest.mark.parametrize(
    ("script", "code", "obsolete", "reason"),
    [
        ("assert 'fast' in text, 'too slow'", 0, False, "the bug shows on the base"),
        ("assert 'fast' in text, 'something else'", 1, False, "but not with 'too slow'"),
        ("assert False, 'too slow'", 1, False, "on the patched image"),
        ("pass", 0, True, "obsolete"),
    ],
)
def test_reproducer_is_run_on_both_images(project, patch, script, code, obsolete, reason):
    project.write("patches/fast/check.py", f"text = open('/conf').read()\r\n{script}\r\n")
    project.recipe(patch(reproducer={"script": "check.py", "fails_with": "too slow"}))

    built = project.run("build", expect=code)

    assert reason in built.result["tests"][1]["reason"]
    assert built.result["patches"][0]["obsolete"] is obsolete
    assert ("warning: fast is obsolete" in built.stderr) is obsolete


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_interruption_removes_the_container(project, patch, runner, interruption, jobs):
    project.recipe(patch(), smoke={"run": ["sleep", "600"]})
    with subprocess.Popen(
        [*TOPSTITCH, "build", project.file, "--jobs", jobs],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not any(command.startswith("sleep") for command in runner.running()):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(interruption)
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, runner.leftovers()) == (130, [])


def test_non_root_image_without_shell_or_python(project, runner, name):
    busybox = Item(Path(tool("busybox")).read_bytes(), mode=0o755)
    files = {"cat": busybox, "conf": Item(f"slow {name}", mode=0o600, owner=(1000, 1000))}
    project.base.image([layer(files, "zstd")], config={"User": "1000", "Env": None})
    project.recipe(project.patch("fast", EDIT), smoke={"run": ["/cat", "/conf"], "stdout": "^fast"})

    built = project.run("build")

    assert list(built.outcomes.values()) == ["passed", "passed"]
    if runner.engine:
        tagged = runner.engine.inspect_image(f"localhost/app:{built.result['tags'][0]}")
        assert tagged["Config"]["User"] == "1000"


def test_platform_that_cannot_run_here_blocks_publication(project, runner, name):
    # A program for a processor that no emulator is registered for.
    foreign = Item(b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x02\x00\xfe\x7f" + bytes(200), mode=0o755)
    images = [
        project.base.image([python_layer(), {"conf": f"slow {name}"}], None, {"Env": PYTHON_ENV}),
        project.base.image(
            [{"conf": f"slow {name}", "bin/sh": foreign}], None, architecture="s390x"
        ),
    ]
    project.base.index(images)
    project.recipe(project.patch("fast", EDIT), smoke={"name": "runs", "run": "true"})

    blocked = project.run("publish", expect=3)

    assert blocked.outcomes["runs [linux/amd64]"] == "passed"
    assert blocked.outcomes["runs [linux/s390x]"] == "skipped"
    assert not (project.folder / "out").exists()


def test_every_line_counts_also_for_a_digest_that_passed_before(project, patch):
    project.recipe(patch())
    project.run("publish")
    lines = {"name": "lines", "run": "! test -e /conf\ntrue\n"}
    project.recipe(patch(reproducer={"run": "false\ntrue"}), smoke=lines)

    outcomes = project.run("publish", expect=1).outcomes

    assert (outcomes["reproducer of fast"], outcomes["lines"]) == ("failed", "failed")


@pytest.mark.parametrize(("test", "code"), [({}, 1), ({"devices": "/dev/no-such-gpu"}, 3)])
@pytest.mark.parametrize("runner", ["docker"], indirect=True)
def test_an_image_that_did_not_pass_moves_no_local_tag(project, patch, docker, name, test, code):
    project.recipe(patch(), floating_tags=name)
    project.run("build")
    stable = docker.inspect_image(f"localhost/app:{name}")["Id"]
    broken = {"config": {"env": {"A": 1}}, "smoke": {"run": "false", **test}}
    project.recipe(patch(), floating_tags=name, **broken)

    refused = project.run("build", expect=code)

    assert docker.inspect_image(f"localhost/app:{name}")["Id"] == stable
    assert docker.inspect_image(f"localhost/app:{refused.result['tags'][0]}") is None


def test_without_a_runner_nothing_is_written(project, no_docker, tmp_path):
    project.base.image([{"conf": "slow"}])
    project.recipe(project.patch("fast", EDIT))

    shown = topstitch("build", project.file, "--output", tmp_path / "layout", expect=3).stdout

    assert ((tmp_path / "layout").exists(), project.lock.exists()) == (False, False)
    assert "oci:../out" not in shown


def test_with_no_patch_none_is_claimed_to_be_live(project, patch):
    project.recipe(config={"env": {"A": 1}})
    assert project.run("build").outcomes == {"a container can be created": "passed"}


@pytest.mark.parametrize("mount", [".:/srv", "./conf:/srv/app/conf:ro", "kept:/link/"])
def test_a_mount_over_a_patched_file_fails_the_test(project, runner, name, mount):
    project.base.image([{"srv/app/conf": f"slow {name}", "link": symlink("srv/app")}])
    patch = project.patch("fast", {**EDIT, "file": "/srv/app/conf"})
    project.recipe(patch, profiles={"p": {"mounts": mount}}, smoke={"serve": "p"})

    reason = project.run("build", expect=1).result["tests"][-1]["reason"]

    assert "hides /srv/app/conf" in reason


def test_tests_and_bases_run_side_by_side_up_to_the_limit(project, runner, name, monkeypatch):
    for tag in ("1.0", "2.0"):
        project.base.image([python_layer(), {"conf": f"slow {name} {tag}"}], tag=tag)
    bases = ["oci:../base:1.0", "oci:../base:2.0"]
    project.recipe(project.patch("fast", EDIT), base=bases, smoke=[{"run": "true"}] * 2)
    # Four tests of two bases get past this only if they all run at once.
    together = threading.Barrier(4, timeout=120)
    run_test = suite.run_test

    def waiting(*arguments):
        together.wait()
        return run_test(*arguments)

    monkeypatch.setattr(suite, "run_test", waiting)

    results = project.run("publish", "--jobs", 4).json["results"]

    assert [(each["published"], len(each["tests"])) for each in results] == [(True, 3)] * 2

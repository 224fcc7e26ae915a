"""What is particular to the streamed runner. tests/smoke runs the gate on it too."""

import json
import shutil
import subprocess
import time
from dataclasses import replace

import pytest

from tests.support.faulty_registry import Answer
from tests.support.images import PYTHON_ENV, Item, folder, hardlink, python_layer, symlink, tar_of
from tests.support.project import TOPSTITCH
from tests.support.registry_fixtures import noise
from tests.support.scripted_image import MEND, scripted_base
from topstitch.runners.streamed import namespace
from topstitch.store.cache import Cache

EDIT = {"file": "/conf", "replace": "slow", "with": "fast"}
READ = {"run": "cat /read.so > /dev/null"}


@pytest.fixture
def remote(project, streamed, registry, front, name):
    """Publishes once, empties the cache, and gives the digest of the layer with two large files."""
    large = {"read.so": noise(3 << 20, 1), "unread.so": noise(12 << 20, 2)}
    image = project.base.image([python_layer(), large, {"conf": f"slow {name}"}])
    registry.push(project.base, f"{name}/base")
    keys = {"base": f"{front.host}/{name}/base:1.0", "image": f"{front.host}/{name}/app"}
    project.recipe(project.patch("fast", EDIT), smoke=READ, **keys)
    project.run("publish")
    shutil.rmtree(Cache.default().root)
    front.requests.clear()
    return project.base.json(image["digest"])["layers"][1]["digest"]


def test_a_fresh_machine_fetches_what_the_test_reads(project, remote, front, streamed):
    lock = project.lock.read_bytes()

    published = project.run("publish").result

    assert {(test["outcome"], test["runner"]) for test in published["tests"]} == {
        ("passed", "streamed")
    }
    assert 3 << 20 < sum(each.sent for each in front.seen(f"GET .*{remote}")) < 6 << 20
    assert (project.lock.read_bytes(), streamed.leftovers()) == (lock, [])
    assert json.loads(lock)["published"][0]["tested"]


def test_what_the_last_test_read_is_fetched_ahead(project, remote, front):
    text = project.file.read_text()
    project.file.write_text(text.replace(READ["run"], "sleep 1"))

    project.run("publish")
    ahead = sum(each.sent for each in front.seen(f"GET .*{remote}"))
    shutil.rmtree(Cache.default().root)
    front.requests.clear()
    project.run("publish")

    assert (ahead > 3 << 20, front.seen(f"GET .*{remote}")) == (True, [])


@pytest.mark.parametrize("test", ["cat /read.so > /dev/null", "cat /read.so > /dev/null || true"])
@pytest.mark.parametrize("fault", ["fails", "corrupts"])
def test_a_bad_read_is_never_a_verdict(project, remote, front, streamed, fault, test):
    def spoil(request):
        real = front.forward(request)
        return Answer(503) if fault == "fails" else replace(real, body=real.body[::-1])

    project.file.write_text(project.file.read_text().replace(READ["run"], test))
    front.on(f"GET .*{remote}", spoil)

    done = project.run("publish", expect=3)

    assert "could not be read" in done.result["tests"][-1]["reason"]
    assert streamed.leftovers() == []


def test_a_corrupt_layer_is_not_fetched_again_for_each_read(project, remote, front, streamed):
    again = "for i in 1 2 3 4 5 6 7 8; do cat /read.so; done"
    project.file.write_text(project.file.read_text().replace(READ["run"], again))
    front.on(f"GET .*{remote}", lambda r: replace(real := front.forward(r), body=real.body[::-1]))

    assert project.run("publish", expect=3).stderr.count("Reading layer") == 1


def test_a_container_is_as_in_docker(project, runner, name):
    files = {
        "etc/passwd": "app:x:1000:1001::/home/app:/bin/sh\n",
        "work/own": Item(name, mode=0o600, owner=(1000, 1001)),
        "work/roots": Item("", mode=0o600),
        "work/link": symlink("own"),
        "work/same": replace(hardlink("work/own"), mode=0o600, owner=(1000, 1001)),
        "gone": "",
    }
    config = {"User": "app", "WorkingDir": "/work", "Labels": {name: ""}}
    project.base.image([python_layer(), files, {".wh.gone": ""}], config=config)
    show = """\
import os, socket
open("own", "a").write("!")
print(os.getuid(), os.getgid(), os.getcwd(), os.environ["HOME"], os.environ["A"])
print(open("link").read()[-1], os.access("roots", os.R_OK), os.path.exists("/gone"))
print(oct(os.stat("same").st_mode), [name for _, name in socket.if_nameindex() if "0" in name[-1]
    and name.startswith(("eth", "tap"))])
"""
    seen = r"^1000 1001 /work /home/app 1\n! False False\n0o100600 \[\]$"
    test = {"run": ["python3", "-c", show], "stdout": seen, "network": False}
    unchanged = {"run": "grep -v '!' own"}
    project.recipe(config={"env": {"A": "1"}}, smoke=[test, unchanged])

    assert set(project.run("build").outcomes.values()) == {"passed"}


def test_folders_are_listed_as_in_docker(project, runner, name):
    many = {f"t/many/{number}{'x' * (number % 200)}": "" for number in range(1500)}
    lower = {"t/gone": "", "t/opaque/old": "", "t/file/old": "", "t/folder": "", "t/over": "1"}
    upper = {
        "t/.wh.gone": "",
        "t/opaque/.wh..wh..opq": "",
        "t/opaque/new": "1",
        "t/file": "12",
        "t/folder/é \n": "123",
        "t/over": "1234",
        "t/same": hardlink("t/over"),
    }
    project.base.image([python_layer(), lower | many, upper], config={"Labels": {name: ""}})
    show = """\
import os
paths = [f"{top}/{name}" for top, _, names in os.walk("/t") for name in names]
sizes = {path: os.path.getsize(path) for path in paths}
assert sum("/many/" in path for path in sizes) == 1500
rest = {path[3:]: size for path, size in sizes.items() if "/many/" not in path}
assert rest == {"opaque/new": 1, "file": 2, "folder/é \\n": 3, "over": 4, "same": 4}, rest
assert os.path.samefile("/t/over", "/t/same") and not os.path.lexists("/t/gone")
"""
    project.recipe(config={"env": {"A": "1"}}, smoke={"run": ["python3", "-c", show]})

    assert set(project.run("build").outcomes.values()) == {"passed"}


def test_system_calls_are_filtered_as_in_docker(project, runner, name):
    project.base.image([python_layer()], config={"Labels": {name: ""}})
    threads = "import threading; threading.Thread(target=print, args=['ran']).start()"
    tests = [
        {"run": "grep Seccomp: /proc/self/status", "stdout": "2"},
        {"run": "busybox unshare --user true 2>&1 || true", "stdout": "not permitted"},
        {"run": ["python3", "-c", threads], "stdout": "ran"},
    ]
    project.recipe(config={"env": {"A": "1"}}, smoke=tests)

    assert set(project.run("build").outcomes.values()) == {"passed"}


def test_a_folder_that_a_layer_omits_is_roots_as_in_docker(project, runner, name):
    own = {"data": folder(0o755, owner=(1000, 1000))}
    layers = [python_layer(), own, tar_of({"data/f": name}, parents=False)]
    project.base.image(layers, config={"User": "1000", "Labels": {name: ""}})
    project.recipe(config={"env": {"A": "1"}}, smoke={"run": "echo > /data/new"})

    assert "Permission denied" in project.run("build", expect=1).result["tests"][-1]["log"]


@pytest.mark.parametrize(
    "entries", [[("a/f", "1"), ("./a/f", "2")], [("b", hardlink("lower"))]], ids=["twice", "link"]
)
def test_a_layer_that_docker_refuses_passes_no_test(project, runner, name, entries):
    if runner.engine and runner.engine.uses_containerd_store:
        pytest.skip("only the classic store refuses these layers")
    project.base.image([python_layer(), {"lower": name}, tar_of(entries)])
    project.recipe(config={"env": {"A": "1"}}, smoke={"run": "true"})

    refused = project.run("build", expect=3)

    assert "Docker could not load" in refused.stdout + refused.stderr


@pytest.mark.parametrize("network", [None, True])
def test_there_is_no_network_unless_the_test_asks(project, streamed, network):
    project.base.image([python_layer()])
    test = {"run": "grep -c 00000000 /proc/net/route", "network": network}
    project.recipe(config={"env": {"A": "1"}}, smoke=test)

    project.run("build", expect=0 if network else 1)


@pytest.mark.parametrize(("patched", "code"), [(True, 0), (False, 1)])
def test_a_server_is_checked(project, streamed, patched, code):
    scripted_base(project, "!!!!")
    patches = [project.patch("mend", MEND)] * patched
    project.recipe(*patches, profiles={"p": {}}, smoke={"serve": "p"})

    project.run("publish", expect=code)

    assert streamed.leftovers() == []


def test_a_gpu_could_not_run_and_the_runner_that_can_is_named(project, streamed):
    scripted_base(project)
    project.recipe(profiles={"p": {"gpus": "all"}}, smoke={"serve": "p"})

    assert "--runner docker or kubernetes" in project.run("publish", expect=3).stdout


def test_without_fuse_it_says_what_to_install(project, streamed, monkeypatch, tmp_path):
    monkeypatch.setattr(namespace, "_FUSE_DEVICE", str(tmp_path / "absent"))
    project.base.image([{"conf": "slow"}])
    project.recipe(project.patch("fast", EDIT))

    assert "Install the package fuse3" in project.run("publish", expect=3).stderr


def test_the_next_run_cleans_up_after_kill_9(project, streamed, name):
    config = {"Env": [*PYTHON_ENV, f"{streamed.MARK}={name}"]}
    project.base.image([python_layer(), {"conf": "slow"}], config=config)
    project.recipe(project.patch("fast", EDIT), smoke={"run": ["sleep", "600"], "timeout": 60})
    with subprocess.Popen([*TOPSTITCH, "build", project.file]) as process:
        while not any(command.startswith("sleep") for command in streamed.running()):
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    assert streamed.folders()

    project.recipe(project.patch("fast", EDIT))
    project.run("build")

    assert streamed.leftovers() == []

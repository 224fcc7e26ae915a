"""The streamed runner for an ordinary user, as on a hosted CI runner."""

import json
import os
import pwd
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import topstitch
from tests.support.images import Item, python_layer
from tests.support.project import TOPSTITCH, Project
from tests.support.scripted_image import MEND, scripted_base
from tests.support.tools import tool, unavailable

# Only in this mount namespace: the devices' modes and the ranges that Ubuntu gives its users.
SET_UP = """\
mount -t tmpfs -o mode=755 tmpfs {own}
cd {own}
mknod -m 666 fuse c 10 229 && mount --bind fuse /dev/fuse
mknod -m 666 tun c 10 200 && mount --bind tun /dev/net/tun
echo nobody:200000:65536 > range
mount --bind range /etc/subuid && mount --bind range /etc/subgid
mkdir -m 755 open
for folder in {closed}; do mount -t overlay -o "lowerdir=open:$folder" overlay "$folder"; done
cd /
exec setpriv --reuid={uid} --regid={gid} --clear-groups "$@"
"""


@pytest.fixture
def project():
    """Outside pytest's folder, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as home:
        yield Project(Path(home, "project"))


@pytest.fixture
def build(project, streamed):
    if os.geteuid() != 0:
        unavailable("only root can become another user")
    tool("newuidmap")
    user, home = pwd.getpwnam("nobody"), project.folder.parent
    (own := home / "own").mkdir()
    # Python may be installed in root's home.
    needed = (Path(each).resolve() for each in (sys.base_prefix, sys.prefix, topstitch.__file__))
    closed = {str(up) for path in needed for up in path.parents if not up.stat().st_mode & 1}
    script = SET_UP.format(
        own=own, closed=shlex.join(sorted(closed)), uid=user.pw_uid, gid=user.pw_gid
    )
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "TOPSTITCH_RUNNER": "streamed"}

    def run(expect):
        subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", home], check=True)
        command = [tool("unshare"), "--mount", "sh", "-ec", script, "sh", *TOPSTITCH, "build"]
        done = subprocess.run(
            [*command, project.file, "--json"], capture_output=True, text=True, env=env
        )
        assert done.returncode == expect, done.stdout + done.stderr
        assert list(home.glob(".cache/topstitch/streamed/run-*")) == []
        return json.loads(done.stdout)["results"][0]["tests"]

    return run


def test_owners_and_modes_hold(project, build):
    files = {
        "home/own": Item("slow", mode=0o600, owner=(1000, 1001)),
        "home/roots": Item("", mode=0o600),
    }
    project.base.image([python_layer(), files], config={"User": "1000:1001"})
    project.recipe(
        project.patch("fast", {"file": "/home/own", "replace": "slow", "with": "fast"}),
        smoke=[
            {"run": "grep fast /home/own && echo more >> /home/own && id", "stdout": "uid=1000"},
            {"run": "grep 00000000 /proc/net/route", "network": True},
            {"run": "cat /home/roots"},
        ],
    )

    tests = build(expect=1)

    assert [test["outcome"] for test in tests] == ["passed", "passed", "passed", "failed"]
    assert "Permission denied" in tests[-1]["log"]


def test_a_server_is_reached(project, build):
    scripted_base(project, "!!!!")
    project.recipe(project.patch("mend", MEND), profiles={"p": {}}, smoke={"serve": "p"})

    assert {(test["outcome"], test["runner"]) for test in build(expect=0)} == {
        ("passed", "streamed")
    }

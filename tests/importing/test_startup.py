"""`import --compose` with start-up scripts, in real containers."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.authoring import module, release
from tests.support.fleet import compose_plugin
from tests.support.images import SITE, Item, python_layer
from tests.support.project import topstitch
from tests.support.tools import run, tool

CORE = f"{SITE}/app/core.py"
SERVER = "exec python3 -c 'import app.core as c; print(c.k, c.m)'"


@pytest.fixture(autouse=True)
def _base(project, docker, name, monkeypatch):
    monkeypatch.chdir(project.folder)
    compose_plugin()
    release(project, "1.0", more={"/name": name}, below=[python_layer()])
    project.write("fixes/first/install.sh", f'echo "k = $K" >> {CORE}\n')
    project.write("fixes/second.sh", f"echo 'm = 2' >> {CORE}\n")
    project.write("env.sh", "export K=1\n")


def service(*lines, image="oci:base:1.0", top=".", **keys):
    volumes = [f"{top}/fixes:/etc/fixes", f"{top}/env.sh:/etc/env.sh:ro"]
    entrypoint = ["sh", "-c", "\n".join([". /etc/env.sh", *lines, SERVER]).replace("$", "$$")]
    return {"image": image, "entrypoint": entrypoint, "volumes": volumes, **keys}


def imported(project, keys, expect=0):
    project.write("compose.yaml", {"services": {"llm": keys}})
    result = topstitch("import", "--compose", "compose.yaml", "--json", expect=expect).json
    return result, yaml.safe_load((project.folder / result["recipe"]).read_text())["profiles"][
        "llm"
    ]


def test_each_script_becomes_a_patch_and_the_profile_starts_without_them(project):
    lines = ["sh /etc/fixes/first/install.sh || exit 1", "for f in /etc/fixes/*.sh; do sh $f; done"]

    result, profile = imported(project, service(*lines))

    assert [(p["name"], p["files"]) for p in result["patches"]] == [
        ("first", [CORE]),
        ("second", [CORE]),
    ]
    assert profile == {
        "entrypoint": ["sh", "-c", f". /etc/env.sh\n{SERVER}"],
        "mounts": ["../env.sh:/etc/env.sh:ro"],
    }
    assert "1 2" in topstitch("run", result["recipe"], "--profile", "llm").stdout


def test_scripts_that_fail_or_change_nothing_are_named_and_stay(project):
    online = f"echo half >> {CORE}; ls /sys/class/net/eth0"
    project.write("fixes/online.sh", online)
    project.write("fixes/idle.sh", "echo a > /etc/fixes/online.sh")
    lines = ["set -e", *(f"sh /etc/fixes/{name}.sh" for name in ("online", "idle", "second"))]

    result, profile = imported(project, service(*lines), expect=1)

    reasons = {each["name"]: each["reason"] for each in result["differences"]}
    assert list(reasons) == lines[1:3]
    assert "exited with code 1 (ls: /sys/class/net/eth0: No such" in reasons[lines[1]]
    assert "changed nothing" in reasons[lines[2]]
    assert profile["entrypoint"][2].splitlines()[1:-1] == lines[:3]
    assert "half" not in (project.folder / "patches/second/changes.diff").read_text()
    assert (project.folder / "fixes/online.sh").read_text() == online


def test_a_folder_gives_one_recipe_for_each_set_of_patches(project, name):
    # As in vendors' images. The other tests do without it.
    libraries = re.findall(r"=> (/\S+/lib(?!c\.)\S+)", run("ldd", tool("tar")))
    programs = {
        "/bin/tar": tool("tar"),
        **{f"/usr/lib/{Path(each).name}": each for each in libraries},
    }
    tar = {path: Item(Path(file).read_bytes(), mode=0o755) for path, file in programs.items()}
    release(project, "1.0", more={"/name": name, **tar}, below=[python_layer()])
    first, second = "sh /etc/fixes/first/install.sh", "sh /etc/fixes/second.sh"
    for file, keys in {
        "a/compose.yaml": service(first, image="oci:../base:1.0", top=".."),
        "b/big.yml": service(first, second, image="oci:../base:1.0", top=".."),
        "b/small.yml": service(
            "umask 2", first, second, image="oci:../base:1.0", top="..", user="0:7"
        ),
    }.items():
        project.write(file, {"services": {"llm": keys, "proxy": {"image": "127.0.0.1:9/proxy"}}})

    result = topstitch("import", "--compose", ".", "--base", "oci:base:1.0", "--json").json

    assert [(each["patches"], each["profiles"]) for each in result["recipes"]] == [
        (["first"], ["llm-a-compose"]),
        (["first", "second"], ["llm-b-big", "llm-b-small"]),
    ]
    shared = yaml.safe_load((project.folder / "recipes/base-common.yaml").read_text())
    assert shared == {"base": "oci:../base:1.0", "patches": ["../patches/first"]}
    assert len(topstitch("check", result["recipe"], "--json").json["results"]) == 2
    diff = (project.folder / "patches/second/changes.diff").read_text()
    assert diff.endswith(f" {module().splitlines()[-1]}\n k = 1\n+m = 2\n")

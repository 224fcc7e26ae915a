"""`import IMAGE --base BASE`."""

import pytest
import yaml

from tests.support.authoring import built, module
from tests.support.images import SITE, Item, distribution, symlink
from tests.support.project import topstitch
from tests.support.python_images import debian_python, venv
from tests.support.wheels import running_index

PYTHON = debian_python(SITE.split("/python")[1].split("/")[0]) | venv("/opt/venv")
APP = distribution("app", {"app/__init__.py": "", "app/core.py": module(), "app/old.py": ""})


@pytest.fixture
def imported(project, no_docker, monkeypatch):
    monkeypatch.chdir(project.folder)

    def run(top, below=APP, expect=0, **config):
        project.base.image([PYTHON, below])
        project.base.image([PYTHON, below, top], "mine", config)
        arguments = ["oci:base:mine", "--base", "oci:base:1.0", "-o", "recipes/app.yaml"]
        return topstitch("import", *arguments, "--json", expect=expect).json

    return run


def test_each_kind_of_change_becomes_what_a_person_would_write(project, imported):
    top = {
        f"{SITE}/app/core.py": module(c=1),
        f"{SITE}/app/.wh.old.py": "",
        f"{SITE}/app/new.py": "new = 1\n",
        f"{SITE}/app/core.py.orig": module(),
        f"{SITE}/app/__pycache__/core.cpython-311.pyc": b"\0",
        "/root/.cache/pip/a": "",
        "/var/log/dpkg.log": "",
        "/usr/local/bin/launch": Item("#!/bin/sh\n", mode=0o755),
        "/usr/local/bin/start": symlink("launch"),
        "/opt/kernel.so": b"\0binary",
    }

    result = imported(top, User="1000", Entrypoint=["launch"], Labels={"note": "{{ a }}"})

    assert (result["recipe"], result["differences"]) == ("recipes/app.yaml", [])
    assert sorted(each["reason"] for each in result["left_out"]) == [
        *("backup or reject", "bytecode", "cache", "log")
    ]
    diff = (project.folder / "patches/app-app/changes.diff").read_text()
    assert "--- a/app/core.py\n" in diff
    assert "-c = 0\n+c = 1\n" in diff
    assert yaml.safe_load(project.file.read_text())["config"]["entrypoint"] == ["launch"]
    project.file.write_text(project.file.read_text().replace("../images/app", "../out"))
    files = project.built_files()
    assert (files.read("/opt/kernel.so"), files.entry(f"{SITE}/app/old.py")) == (b"\0binary", None)
    assert (files.entry("/usr/local/bin/launch").mode, built(project)) == (0o755, module(c=1))
    assert files.entry("/usr/local/bin/start").link == "launch"
    assert files.entry(f"{SITE}/app/core.py.orig") is None


def test_what_cannot_be_expressed_is_named_and_no_secret_is_written(project, imported):
    top = {"/data/own": Item("a", owner=(7, 7)), "/root/.netrc": "password hush-hush"}
    top["/app/.env"] = "KEY=hush-hush"

    env = ["HF_TOKEN=hush-hush", "PGPASSWORD=hush", "URL=redis://:hush@r", "H=Basic hush1234="]

    result = imported(top, ExposedPorts={"80/tcp": {}}, Env=env, Cmd=["--api-key", "hush"])

    named = {each["name"] for each in result["not_expressed"]}
    assert named >= {"ENV HF_TOKEN", "ENV PATH", "ExposedPorts", "/data/own", "Cmd"}
    assert [each["name"] for each in result["left_out"]] == ["/app/.env", "/root/.netrc"]
    written = [f for top in ("recipes", "patches") for f in project.folder.glob(f"{top}/**/*")]
    assert [f for f in written if f.is_file() and b"hush" in f.read_bytes()] == []


def test_a_token_in_a_script_gets_a_warning(project, imported):
    imported({"/app/run.sh": f"export HF_TOKEN=hf_{'a' * 30}\n"})

    again = topstitch("import", "oci:base:mine", "--base", "oci:base:1.0")

    assert "warning: /app/run.sh seems to hold a secret" in again.stderr


def test_a_file_that_no_edit_can_make_is_exit_1(imported):
    result = imported({f"{SITE}/app/core.py": "def broken(:\n"}, expect=1)

    assert [each["name"] for each in result["differences"]] == [f"{SITE}/app/core.py"]


def test_changed_packages_become_install_and_uninstall(imported, tmp_path, monkeypatch):
    def installed(name, version):
        about = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files = {f"{name}/__init__.py": f"VERSION = {version!r}\n"}
        return distribution(name, {**files, f"{name}-{version}.dist-info/WHEEL": about}, version)

    below = APP | installed("moved", "1.0") | installed("gone", "1.0")
    removed = ("moved-1.0.dist-info", "gone-1.0.dist-info", "gone")
    top = {f"{SITE}/.wh.{name}": "" for name in removed}
    with running_index(tmp_path / "index") as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        index.add("moved", "2.0")
        result = imported(top | installed("moved", "2.0") | installed("own", "0.1"), below)

    assert (result["uninstall"], result["patches"]) == (["gone"], [])
    assert result["install"] == ["moved==2.0", "../wheels/app/own-0.1-py3-none-any.whl"]


def test_debian_packages_become_a_run_step(imported):
    def status(*names):
        lines = (f"Package: {n}\nStatus: install ok installed\nVersion: 1\n\n" for n in names)
        return {"/var/lib/dpkg/status": "".join(lines)}

    ninja = {"/var/lib/dpkg/info/ninja.list": "/usr/bin/ninja\n", "/usr/bin/ninja": b"\0"}

    result = imported(status("dash", "ninja") | ninja, APP | status("dash"))

    assert ("apt-get install -y ninja" in result["run"][0], result["patches"]) == (True, [])


def test_shared_layers_below_the_changed_package_are_not_read(project, no_docker, monkeypatch):
    monkeypatch.chdir(project.folder)
    layers = [{"/usr/lib/large.so": b"\0"}, PYTHON | APP]
    lowest = project.base.json(project.base.image(layers)["digest"])["layers"][0]
    project.base.image([*layers, {f"{SITE}/app/core.py": module(c=1)}], "mine")
    project.base.blob_path(lowest["digest"]).unlink()

    text = topstitch("import", "oci:base:mine", "--base", "oci:base:1.0").stdout

    assert "has the same files as the original" in text
    assert "exists already" in topstitch("import", "oci:base:mine", "--base", "x", expect=2).stderr

"""`import IMAGE --base BASE`."""

import pytest
import yaml

from tests.support.authoring import built, module
from tests.support.images import PYTHON_ENV, SITE, Item, distribution, folder, symlink
from tests.support.project import topstitch
from tests.support.python_images import debian_python, venv
from tests.support.wheels import running_index

PYTHON = debian_python(SITE.split("/python")[1].split("/")[0]) | venv("/opt/venv")
WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
APP = distribution("app", {"app/__init__.py": "", "app/core.py": module(), "app/old.py": ""})


@pytest.fixture
def imported(project, no_docker, monkeypatch):
    monkeypatch.chdir(project.folder)

    def run(top, below=APP, expect=0, options=(), history=(), **config):
        project.base.image([PYTHON, below])
        steps = [{"created_by": each} for each in ("base", "base", *history)]
        layers = [PYTHON, below, *(top if isinstance(top, list) else [top])]
        project.base.image(layers, "mine", config, extra={"history": steps})
        arguments = ["oci:base:mine", "--base", "oci:base:1.0", "-o", "recipes/app.yaml"]
        return topstitch("import", *arguments, *options, "--json", expect=expect).json

    return run


def written(project):
    files = (
        f for top in ("recipes", "patches", "wheels") for f in project.folder.glob(f"{top}/**/*")
    )
    return b"\n".join(file.read_bytes() for file in files if file.is_file())


def built_files(project):
    project.file.write_text(project.file.read_text().replace("../images/app", "../out"))
    return project.built_files()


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
    files = built_files(project)
    assert (files.read("/opt/kernel.so"), files.entry(f"{SITE}/app/old.py")) == (b"\0binary", None)
    assert (files.entry("/usr/local/bin/launch").mode, built(project)) == (0o755, module(c=1))
    assert files.entry("/usr/local/bin/start").link == "launch"
    assert files.entry(f"{SITE}/app/core.py.orig") is None


def test_what_cannot_be_expressed_is_named_and_no_secret_is_written(project, imported):
    top = {"/root/.netrc": "password hush-hush"}
    top["/app/.env"] = "KEY=hush-hush"

    env = ["HF_TOKEN=hush-hush", "PGPASSWORD=hush", "URL=redis://:hush@r", "H=Basic hush1234="]

    result = imported(
        top, ExposedPorts={"80/tcp": {}}, Env=env, Cmd=["--api-key", "hush"], expect=1
    )

    named = {each["name"] for each in result["not_expressed"]}
    assert named >= {"ENV HF_TOKEN", "ENV PATH", "ExposedPorts"}
    assert [each["name"] for each in result["differences"]] == ["ENV LD_LIBRARY_PATH", "Cmd"]
    assert [each["name"] for each in result["left_out"]] == ["/app/.env", "/root/.netrc"]
    assert b"hush" not in written(project)


def test_files_and_labels_with_a_secret_are_held_back_until_they_are_let_in(project, imported):
    below = APP | {"/root/.bashrc": "umask 022\n", "/etc/a.conf": "password = hush-1\nb = 1\n"}
    top = {
        "/root/.bashrc": "umask 022\nexport HF_TOKEN=hush-2\n",
        "/etc/a.conf": "password = hush-1\nb = 2\n",
        "/new/login.sh": "login hush-from-a-build-argument\n",
        f"{SITE}/app/core.py": module(c=1),
    }
    history = [
        "RUN |1 PIP_TOKEN=hush-from-a-build-argument /bin/sh -c get --token hush-3 # buildkit"
    ]
    labels = {"source": "https://hush-4@example.test/a", "owner": "serving"}

    result = imported(top, below, 1, history=history, Labels=labels)

    held = {"/root/.bashrc", "/etc/a.conf", "/new/login.sh", "LABEL source"}
    assert {each["name"] for each in result["held_back"]} == held
    assert all("--include" in each["reason"] for each in result["held_back"])
    assert b"hush" not in written(project) + str(result).encode()
    assert built_files(project).read(f"{SITE}/app/core.py").decode() == module(c=1)

    options = [f"--include={each}" for each in (".bashrc", "/etc", "/new/*.sh", "source")]
    again = topstitch("import", "oci:base:mine", "--base", "oci:base:1.0", *options, "--json")
    assert again.json["held_back"] == []


def test_a_secret_that_the_image_removed_from_its_base_is_in_no_diff(project, imported):
    imported({"/etc/a.conf": "b = 1\n"}, APP | {"/etc/a.conf": "password = hush-1\nb = 1\n"})

    assert b"hush" not in written(project)
    assert built_files(project).read("/etc/a.conf") == b"b = 1\n"


def test_each_step_is_a_patch_that_can_be_dropped_alone(project, imported):
    steps = {
        f"RUN /bin/sh -c set -e && sed -i s/0/1/ {SITE}/app/core.py # buildkit": {
            f"{SITE}/app/core.py": module(a=1)
        },
        "COPY fix_cache.py /opt/ # buildkit": {"/opt/fix_cache.py": "TOKEN = 'hush-0001'\n"},
        "/bin/sh -c python3 /opt/fix_cache.py && rm /opt/fix_cache.py": {
            f"{SITE}/app/core.py": module(a=1, j=2),
            f"{SITE}/app/core.py.before": module(a=1),
            "/opt/.wh.fix_cache.py": "",
        },
        "/bin/sh -c #(nop) COPY file:0a1b in /etc/serve.conf ": {"/etc/serve.conf": "a\n"},
    }

    result = imported(list(steps.values()), history=steps)

    names = [patch["name"] for patch in result["patches"]]
    assert names == ["app-sed-core", "app-fix-cache", "app-copy-serve"]
    assert (
        "summary: sed -i s/0/1/" in (project.folder / "patches/app-sed-core/patch.yaml").read_text()
    )
    project.file.write_text(project.file.read_text() + "skip: app-sed-core\n")
    assert built_files(project).read(f"{SITE}/app/core.py").decode() == module(j=2)


def test_an_edit_that_a_later_upgrade_replaced_is_no_patch(imported):
    files = {"app/__init__.py": "", "app/core.py": module(b=2), "app-2.0.dist-info/WHEEL": WHEEL}
    upgraded = distribution("app", files, "2.0")
    upgraded |= {f"{SITE}/.wh.app-1.0.dist-info": "", f"{SITE}/app/.wh.old.py": ""}
    upgraded[f"{SITE}/app-2.0.dist-info/direct_url.json"] = "{}"
    edits = [{f"{SITE}/app/core.py": module(**values)} for values in ({"a": 1}, {"b": 2, "c": 3})]

    result = imported([edits[0], upgraded, edits[1]], history=["RUN first", "RUN pip", "RUN last"])

    assert [patch["name"] for patch in result["patches"]] == ["app-last"]


def test_deletions_and_caches_that_the_image_depends_on_are_kept(project, imported):
    kernels = {f"/root/.cache/{name}/a.so": b"\0old" for name in ("flashinfer", "rebuilt")}
    top = {
        "/root/.cache/.wh.flashinfer": "",
        "/root/.cache/rebuilt/a.so": b"\0new",
        "/root/.cache/pip/a": "",
        "/etc/ld.so.cache": b"\0new",
        "/tmp/hooks/sitecustomize.py": "a = 1\n",
    }
    env = [*PYTHON_ENV, "PYTHONPATH=/tmp/hooks"]

    imported(top, APP | kernels | {"/etc/ld.so.cache": b"\0old"}, Env=env)

    files = built_files(project)
    assert files.entry("/root/.cache/flashinfer") is files.entry("/root/.cache/pip") is None
    assert files.read("/root/.cache/rebuilt/a.so") == files.read("/etc/ld.so.cache") == b"\0new"
    assert files.read("/tmp/hooks/sitecustomize.py") == b"a = 1\n"


def test_a_downloaded_model_is_a_difference(imported):
    result = imported({"/root/.cache/huggingface/hub/m/config.json": "{}"}, expect=1)

    assert [each["name"] for each in result["differences"]] == ["/root/.cache/huggingface"]


def test_folders_owners_and_modes_are_kept(project, imported):
    user = {"owner": (7, 8)}
    top = {
        "/home/app": folder(0o750, **user),
        "/home/app/.cache": folder(**user),
        "/home/app/.cache/pip/a": Item("", **user),
        "/data": folder(0o2775, **user),
        "/data/own": Item("a", mode=0o600, **user),
        "/data/empty": folder(**user),
        "/root": folder(0o770),
        f"{SITE}/app/core.py": Item(module(c=1), mode=0o750, **user),
        f"{SITE}/app/old.py": Item("", mode=0o755),
    }

    result = imported(top, APP | {"/root": folder(0o700)}, User="7")

    assert result["not_expressed"] == []
    files = built_files(project)
    for path, item in top.items():
        entry = files.entry(path)
        wanted = None if "pip" in path else (*item.owner, item.mode)
        assert (entry and (entry.uid, entry.gid, entry.mode)) == wanted, path


def test_a_file_that_no_edit_can_make_is_exit_1(imported):
    result = imported({f"{SITE}/app/core.py": "def broken(:\n"}, expect=1)

    assert [each["name"] for each in result["differences"]] == [f"{SITE}/app/core.py"]


def test_changed_packages_become_install_and_uninstall(imported, tmp_path, monkeypatch):
    def installed(name, version):
        files = {f"{name}/__init__.py": f"VERSION = {version!r}\n"}
        return distribution(name, {**files, f"{name}-{version}.dist-info/WHEEL": WHEEL}, version)

    below = APP | installed("moved", "1.0") | installed("gone", "1.0")
    removed = ("moved-1.0.dist-info", "gone-1.0.dist-info", "gone")
    top = {f"{SITE}/.wh.{name}": "" for name in removed}
    with running_index(tmp_path / "index") as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        index.add("moved", "2.0")
        result = imported(top | installed("moved", "2.0") | installed("own", "0.1"), below)

    assert (result["uninstall"], result["patches"]) == (["gone"], [])
    assert result["install"] == ["moved==2.0", "../wheels/app/own-0.1-py3-none-any.whl"]


def test_a_replaced_vendor_build_is_listed_under_uninstall(project, imported):
    def installed(version):
        files = {"fast/__init__.py": "", f"fast-{version}.dist-info/WHEEL": WHEEL}
        origin = {f"fast-{version}.dist-info/direct_url.json": '{"url": "file:///src"}'}
        return distribution("fast", files | origin, version)

    top = {f"{SITE}/.wh.fast-1.0+cu130.dist-info": "", **installed("2.0")}

    result = imported(top, APP | installed("1.0+cu130"))

    assert (result["uninstall"], result["passes_check"]) == (["fast"], True)
    project.run("check")


@pytest.mark.parametrize("files", [1, 201])
def test_the_last_line_tells_of_errors_in_any_number_of_files(
    project, no_docker, monkeypatch, files
):
    monkeypatch.chdir(project.folder)
    broken = {f"{SITE}/app/m{number}.py": "from app.core import gone\n" for number in range(files)}
    project.base.image([PYTHON, APP])
    project.base.image([PYTHON, APP, broken], "mine")

    done = topstitch("import", "oci:base:mine", "--base", "oci:base:1.0", expect=1)

    assert "will not build until" in done.stdout.splitlines()[-1]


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


def test_hundreds_of_patched_files_are_judged_too(imported):
    top = {f"{SITE}/app/new_{number}.py": f"new = {number}\n" for number in range(250)}

    result = imported(top | {f"{SITE}/app/core.py": "from app import gone\n"}, expect=1)

    assert result["passes_check"] is False
    assert any("`app` has no `gone`" in note for note in result["notes"])

import subprocess

import pytest

from tests.support.images import SITE, distribution, python_layer
from tests.support.project import topstitch

KERNEL = "--- a/csrc/kernel.cu\n+++ b/csrc/kernel.cu\n@@ -1 +1 @@\n-slow\n+fast\n"


def test_a_late_step_rebuilds_patched_source_with_files_that_stay_out(project, docker, name):
    project.base.image([python_layer(), {"/src/csrc/kernel.cu": "slow\n", "/id": name}])
    project.write("patches/kernel/k.diff", KERNEL)
    patch = project.patch("kernel", {"diff": "k.diff", "root": "/src"})
    script = project.write("recipes/build.sh", "cat flags/all /src/csrc/kernel.cu > /kernel.so\n")
    project.write("recipes/flags/all", "-O2\n")
    step = {"command": "sh build.sh", "files": ["build.sh", "flags"], "after": "patches"}
    project.recipe(patch)
    assert "compiled ahead of time" in project.run("check", expect=1).stdout
    project.recipe(patch, run=[step], smoke={"run": "cat /kernel.so; ls -a /", "stdout": "fast"})

    first = project.run("publish")

    files = project.built_files()
    assert files.read("/kernel.so") == b"-O2\nfast\n"
    assert not files.find("build.sh")
    assert "changed no file" not in first.stdout
    assert "topstitch-late" not in first.result["tests"][-1]["log"]
    script.write_text("echo faster > /kernel.so\n")
    assert project.run("publish").result["tags"] != first.result["tags"]

    folder = project.folder / "export"
    topstitch("export", project.file, "--output", folder)
    lines = (folder / "Dockerfile").read_text().splitlines()
    last = [line for line in lines if line.startswith(("ADD", "RUN"))][-3:]
    assert last[:2] == ["ADD patches.tar.gz /", "ADD late-run.tar.gz /"]
    assert "sh build.sh" in last[2]
    listed = subprocess.check_output(["tar", "tf", folder / "late-run.tar.gz"], text=True)
    assert "flags/all" in listed


@pytest.mark.parametrize("first_line", ["false", "! true"])
def test_every_line_of_a_step_counts(project, docker, name, first_line):
    project.base.image([python_layer(), {"/id": name}])
    project.recipe(run=f"{first_line}\necho > /done\n")
    assert "a `run` step failed" in project.run("build", expect=1).stderr


def findings(run):
    return [(each["severity"], each["kind"], each["message"]) for each in run.result["findings"]]


def test_a_step_that_rewrites_the_same_bytes_is_an_error_unless_allowed(project, docker, name):
    project.base.image([python_layer(), {"/etc/conf": name}])
    idle = "cat /etc/conf > /etc/new; cat /etc/new > /etc/conf; rm /etc/new"
    steps = [idle, "echo >> /etc/conf", {"command": "true", "after": "patches"}]
    project.recipe(run=steps)

    for command in (["publish", "--untested"], ["check"]):
        assert findings(project.run(*command, expect=1)) == [
            ("error", "empty-step", f"the `cat` step changed no file: {idle}"),
            ("error", "empty-step", "the `true` step changed no file: true"),
        ]
    project.recipe(run=steps, allow="empty-step cat")
    assert [each[0] for each in findings(project.run("check", expect=1))] == ["warning", "error"]
    project.recipe(run=steps, allow="empty-step")
    project.run("publish", "--untested")


@pytest.mark.parametrize("after", [None, "patches"])
def test_what_a_step_does_to_packages_is_listed_and_judged(project, docker, name, after):
    needs = "Requires-Dist: torch>=2.13\n"
    vendors = distribution("torch", {"torch.py": ""}, version="2.13.0+cu130")
    project.base.image(
        [python_layer(), vendors, distribution("app", {}, metadata=needs), {"/id": name}]
    )
    info = f"{SITE}/torch-2.11.0.dist-info"
    as_pip_does = (
        f"rm -r {SITE}/torch-2*; mkdir {info}; "
        f"printf 'Name: torch\\nVersion: 2.11.0\\n' > {info}/METADATA"
    )
    step = {"command": as_pip_does, "after": after}
    changed = [{"name": "torch", "old": "2.13.0+cu130", "new": "2.11.0"}]
    project.recipe(run=[step])

    refused = project.run("publish", expect=1)

    assert [each[:2] for each in findings(refused)] == [
        ("error", "replaced-build"),
        ("error", "unmet-requirement"),
    ]
    assert refused.result["packages"] == project.run("diff").result["packages"] == changed
    project.recipe(run=[step], allow="torch")
    assert project.run("publish").result["packages"] == changed


def test_a_package_that_a_step_was_asked_to_install_must_import(project, docker, name):
    project.base.image([python_layer(), {f"{SITE}/id.txt": name}])
    step = f"""
        cd {SITE}; mkdir lib-1.dist-info; echo 'int("x")' > lib.py; cd lib-1.dist-info
        printf 'Name: lib\\nVersion: 1\\n' > METADATA; echo lib.py,, > RECORD; touch REQUESTED
    """
    project.recipe(run=step)

    assert "cannot import lib" in project.run("publish", expect=1).result["tests"][0]["reason"]

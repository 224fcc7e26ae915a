import subprocess

import pytest

from tests.support.images import python_layer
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
    assert "changed no file" not in first.stderr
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


def test_a_step_that_rewrites_the_same_bytes_gets_a_warning_every_time(project, docker, name):
    project.base.image([python_layer(), {"/etc/conf": name}])
    idle = "cat /etc/conf > /etc/new; cat /etc/new > /etc/conf; rm /etc/new"
    project.recipe(run=[idle, "true", "echo >> /etc/conf"])
    for _ in ("built", "cached"):
        said = project.run("publish", "--untested").stderr.splitlines()
        assert [line.partition("no file: ")[2] for line in said if "no file" in line] == [
            idle,
            "true",
        ]

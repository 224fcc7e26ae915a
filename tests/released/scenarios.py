"""Real runs of every command that has `--json`, for their exit codes and their documents' keys.

A label is part of the snapshots: add runs freely, but do not rename or drop one.
"""

import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from tests.released.json_keys import keys_allowed, keys_of
from tests.released.sample_project import CORE, write_base, write_project, write_pull_request
from tests.support.attestations import commit_all, documents
from tests.support.authoring import change
from tests.support.git_host import GitHost
from tests.support.github import running_github
from tests.support.project import TOPSTITCH, Run, topstitch
from tests.support.scripted_server import scripted_server

QUICK_ROLLOUT = ("--untested", "--drain-delay", "0")
SMALL_LOAD = ("--concurrency", 1, "--requests", 1, "--output-tokens", 4, "--repeats", 1)


class Recorder:
    def __init__(self):
        self.surface = {}

    def run(self, *arguments, case=None, expect=0):
        """With no `case`, the label is the command's name."""
        label = f"{arguments[0]} --json" + (f" ({case})" if case else "")
        return self.add(label, topstitch(*arguments, "--json", expect=expect))

    def add(self, label, run):
        self.surface |= keys_of(f"{label} $", run.json) | {label: {"exit code": run.code}}
        return run.json

    def junit(self, *arguments, case, expect=0):
        """Record the elements and attributes of the command's JUnit file."""
        file = Path(arguments[1]).with_name("junit.xml")
        topstitch(*arguments, "--junit", file, expect=expect)
        self.surface |= _elements(f"junit ({case}) $", ElementTree.parse(file).getroot())
        file.unlink()


def _elements(path, element):
    path = f"{path}.{element.tag}"
    if element.tag == "testcase":
        path += f"[{element.get('name')}]"
    surface = {path: {}} | {f"{path} @{name}": {} for name in element.attrib}
    for child in element:
        surface |= _elements(path, child)
    return surface


def without_docker(project, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.folder}/no.sock")
    monkeypatch.chdir(project.folder)
    write_project(project)
    record = Recorder()
    _publishing(record, project)
    _authoring(record, project, monkeypatch)
    _failures(record, project)
    record.run("init", "oci:base:1.0", "--output", "starter/new.yaml")
    record.run("demo", "demo")
    write_base(project, "mine", CORE.replace("LIMIT = 1", "LIMIT = 3"))
    record.run("import", "oci:base:mine", "--base", "oci:base:1.0", "-o", "imported/app.yaml")
    record.run("cache")
    record.run("cache", "prune", "--to", "1MB", case="prune")
    record.run("cache", "clear", case="clear")
    for kind in ("recipe", "patch"):
        schema = topstitch("schema", kind).json
        record.surface |= keys_allowed(f"schema {kind} $", schema, schema["$defs"])
    return record.surface


def _publishing(record, project):
    recipe, compose = project.file, project.write("compose.yaml", _compose("example.test/app"))
    commit_all(project.folder)
    record.run("check", recipe)
    record.run("diff", recipe)
    record.run("export", recipe, "--output", "context")
    record.run("build", recipe, "--no-smoke", "--output", "built")
    record.run("verify", recipe, case="unpublished", expect=1)
    digest = record.run("publish", recipe, "--untested")["results"][0]["digest"]
    record.run("verify", recipe)
    record.run("inspect", "oci:out:latest")
    record.run("promote", recipe, "app.tar", "--untested")
    pin = ("pin", recipe, compose, "--as", "example.test/app", "--untested", "--offline")
    record.run(*pin, "--check", case="out of date", expect=1)
    record.run(*pin, "--dry-run", case="dry run")
    record.run(*pin)
    record.surface |= keys_of("lock $", json.loads(project.lock.read_text()))
    for kind, document in documents(project.folder / "out/attestations", digest).items():
        record.surface |= keys_of(f"attestation {kind} $", document)


def _authoring(record, project, monkeypatch):
    recipe = project.file
    link = write_pull_request(GitHost(project.folder.parent / "host", monkeypatch))
    with running_github(monkeypatch) as github:
        github.pull(7)
        tree = Path(record.run("edit", recipe, "app/captured.py")["work_tree"])
        change(tree / "app/captured.py", "first = 0", "first = 1")
        record.run("capture", recipe, "captured")
        record.run("add", recipe, link)
        write_base(project, "1.1")
        record.run("status", recipe)
        record.run("status", recipe, "--strict", case="strict", expect=1)
        record.run("bump", recipe, "--no-reproduce")
        write_base(project, "1.2", CORE.replace("LIMIT = 1", "MOST = 5"))
        record.run("bump", recipe, "--no-reproduce", "--dry-run", case="conflict", expect=1)


def _failures(record, project):
    recipe = project.file
    record.run("check", recipe, "--base", "oci:base:1.2", case="conflict", expect=1)
    conflict = project.patch("unmatched", {"file": "app/core.py", "replace": "a = 1", "with": "b"})
    keys = {"base": "oci:../base:1.0", "image": "oci:../out", "patches": [conflict]}
    unmatched = project.write("recipes/unmatched.yaml", keys)
    record.junit("publish", unmatched, "--untested", case="conflict", expect=1)
    record.run("check", "--no-such-flag", case="wrong usage", expect=2)
    record.run("check", project.write("wrong.yaml", "bsae: x\n"), case="wrong recipe", expect=2)
    record.run("build", recipe, case="no Docker", expect=3)
    record.run("inspect", "oci:base:1.0", case="not patched", expect=1)
    project.write("recipes/lost.yaml", {"base": "oci:../base:0.1", "image": "oci:../out"})
    record.run("check", "recipes/lost.yaml", case="no base", expect=3)
    record.run("status", "recipes/lost.yaml", case="no base", expect=3)


def serving(folder):
    """Leaves the reports in `folder`/sweep and `folder`/compare."""
    record = Recorder()
    # Slow enough for /metrics to be read during a run.
    with (
        scripted_server(seconds_to_first_token=0.25) as good,
        scripted_server(reply="!" * 40) as bad,
    ):
        sweep = ("sweep", "--endpoint", good.url, *SMALL_LOAD, "--output", folder / "sweep")
        record.run(*sweep, "--max-latency-p95", "0.001", case="target missed", expect=1)
        record.run(*sweep, "--max-latency-p95", 60, "--max-ttft-p95", 60)
        compare = ("compare", *SMALL_LOAD, "--checks", "degeneration", "--prompts", 2)
        compare += ("--output", folder / "compare")
        record.run(*compare, "--baseline", bad.url, "--candidate", bad.url, case="faulty", expect=1)
        record.run(*compare, "--baseline", good.url, "--candidate", good.url)
    return record.surface


def in_containers(fleet):
    """Return the surface, and the journal that an interrupted rollout left."""
    record, project = Recorder(), fleet.project
    fleet.release("--untested")
    rollout = ("rollout", project.file, *fleet.arguments(), *QUICK_ROLLOUT)
    record.run(*rollout, "--drain", "false", case="drain fails", expect=3)
    # The hook's parent is the process that is started here.
    stopping = [*TOPSTITCH, *rollout, "--drain", "kill -TERM $PPID", "--json"]
    done = subprocess.run(stopping, capture_output=True, text=True)
    record.add("rollout --json (interrupted)", Run(done.returncode, done.stdout, done.stderr))
    journal = fleet.journal.read_text()
    record.surface |= keys_of("journal $", json.loads(journal))
    record.run(*rollout)

    project.write("patches/fix/fixed", "fixed\n")
    edit = {"file": "/etc/fixed", "add": "fixed"}
    patch = project.patch("fix", edit, reproducer={"run": "cat /etc/fixed"})
    project.recipe(patch, image=fleet.repository, smoke=[{"name": "starts", "run": "id"}])
    (result,) = record.run("publish", project.file, case="tested")["results"]
    record.run("inspect", f"{fleet.repository}@{result['digest']}", case="tested")
    record.junit("publish", project.file, case="tested")
    started = topstitch("run", project.file, "--json", "--", "id")
    record.add("run --json", started)
    record.run("status", project.file, "--first-fixed", case="first fixed")
    for kind, document in documents(fleet.repository, result["digest"]).items():
        record.surface |= keys_of(f"attestation {kind} $", document)
    return record.surface, journal


def _compose(image):
    return {"services": {"app": {"image": image}}}

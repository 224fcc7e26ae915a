"""`bisect` from the command line, with real containers."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

import topstitch
from tests.support import scripted_server
from tests.support.authoring import users_files
from tests.support.images import PYTHON_ENV, SITE
from tests.support.regressions import library, release, server, smoke, write_history
from tests.support.scripted_image import START
from topstitch.bisecting.observations import Observation
from topstitch.bisecting.recipe_tests import PassFailTest

ENDS = ("--good", "1.0", "--bad", "2.0", "--test", "answer")
BROKEN = "VALUE = 2\n"


def leftovers(docker, monkeypatch):
    """A function that lists what Docker still holds of the searches that start from now on."""
    labels, remove = set(), type(docker).remove_labelled

    def remembering(self, label, kept):
        labels.add(label)
        remove(self, label, kept)

    monkeypatch.setattr(type(docker), "remove_labelled", remembering)
    listings = docker.api.images, docker.api.containers
    return lambda: [
        each
        for label in labels or pytest.fail("nothing was removed")
        for listing in listings
        for each in listing(all=True, filters={"label": label})
    ]


def test_a_dependency_is_found_among_releases_and_held_back(project, streamed):
    for number in range(1, 5):
        version, age = f"{number}.0", "2.0" if number > 2 else "1.0"
        kern = library("kern", version, BROKEN if number > 2 else "VALUE = 1\n", [f"bins=={age}"])
        others = (library(f"lib{each}", version) for each in range(4))
        release(project, version, server(version), kern, library("bins", age), *others)
    project.recipe(base="oci:../base:4.0", smoke=smoke("import kern; assert kern.VALUE == 1"))

    found = project.run("bisect", *ENDS, "--bad", "4.0", "--capture", "hold").json

    culprit = found["culprit"]
    assert [culprit[key] for key in ("kind", "name", "good", "bad")] == [
        *("package", "kern", "2.0", "3.0")
    ]
    assert [each["name"] for each in culprit["packages"]] == ["kern", "bins"]
    assert "skipped" not in [step["outcome"] for step in found["steps"]]
    assert "kern 2.0 -> 3.0" in found["report"]
    assert (found["not_captured"], streamed.leftovers()) == (None, [])
    assert not (project.folder / "out").exists()
    published = project.run("publish")
    assert (published.outcomes["reproducer of hold"], published.states) == (
        "passed",
        {"hold": "applied"},
    )
    assert not published.result["patches"][0]["obsolete"]
    assert project.built_files().entry(f"{SITE}/kern-2.0.dist-info/METADATA")
    assert [each["name"] for each in project.run("status", expect=None).result["patches"]] == [
        "hold"
    ]


def test_one_hunk_is_reverted_after_an_interruption(project, docker, monkeypatch):
    gap = "".join(f"LINE_{number} = 0\n" for number in range(9))
    old = {"core": f"VALUE = 1\n{gap}OTHER = 1\n", "user": "from app.zone import OLD\n"}
    new = {"core": f"VALUE = 2\n{gap}OTHER = 2\n", "user": "from app.zone import NEW\n"}
    release(project, "1.0", server("1.0", **old, zone="OLD = 1\n"))
    release(project, "2.0", server("2.0", **new, zone="NEW = 1\n", added="\n"))
    code = "import app.user, app.core; assert app.core.VALUE == 1"
    project.recipe(base="oci:../base:2.0", smoke=smoke(code))
    before, left = users_files(project), leftovers(docker, monkeypatch)
    observe, runs = PassFailTest.observe, []

    def interrupted_once(self, staged, good):
        runs.append(staged)
        if len(runs) == 9:
            raise KeyboardInterrupt
        return observe(self, staged, good)

    monkeypatch.setattr(PassFailTest, "observe", interrupted_once)
    project.run("bisect", *ENDS, "--capture", "fix", expect=130)
    assert (users_files(project), left()) == (before, [])

    found = project.run("bisect", *ENDS, "--capture", "fix").json

    assert (found["culprit"]["kind"], found["culprit"]["files"]) == (
        "files",
        [f"{SITE}/app/core.py"],
    )
    assert len(runs) - 1 == sum(step["runs"] for step in found["steps"])
    assert "skipped" not in [step["outcome"] for step in found["steps"]]
    assert (
        project.built_files().read(f"{SITE}/app/core.py").decode() == f"VALUE = 1\n{gap}OTHER = 2\n"
    )
    reproducer = yaml.safe_load((project.folder / "patches/fix/patch.yaml").read_text())[
        "reproducer"
    ]
    assert reproducer == {"run": smoke(code)[0]["run"], "fails_with": "AssertionError"}


def test_a_killed_searchs_container_goes_before_the_next_run(project, docker, monkeypatch, name):
    for version in ("1.0", "2.0"):
        release(project, version, server(version))
    project.recipe(smoke=smoke(f"import time; time.sleep(120)  # {name}"))
    left, seen = leftovers(docker, monkeypatch), []

    def running():
        return [each for each in docker.api.containers() if name in each["Command"]]

    command = [sys.executable, "-m", "topstitch", "bisect", project.file, *ENDS]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not running():
            time.sleep(0.2)
        process.kill()
    assert running()

    monkeypatch.setattr(PassFailTest, "observe", lambda *_: seen.extend(running()) or Observation())
    project.run("bisect", *ENDS, expect=1)

    assert (seen, left()) == ([], [])


def test_a_commit_is_found_past_one_that_cannot_load(project, streamed, tmp_path):
    main = {"__main__": "import app.core\n", "__init__": ""}
    cores = ["VALUE = 1\n#\n", "VALUE = (\n", "VALUE = 1\n##\n", BROKEN]
    hashes = write_history(
        tmp_path / "app.git",
        [
            ("Start", {"src/app/__init__.py": "", "src/app/core.py": "VALUE = 1\n"}, "v1.0"),
            *((f"Change {n}", {"src/app/core.py": it}, None) for n, it in enumerate(cores)),
            ("Release", {"src/app/late.py": "\n", "README": "."}, "v2.0"),
        ],
    )
    release(project, "1.0", server("1.0", **main, core="VALUE = 1\n"))
    release(project, "2.0", server("2.0", **main, core=BROKEN, late="\n"))
    project.recipe(base="oci:../base:2.0", smoke=smoke("import app.core as c; assert c.VALUE == 1"))

    found = project.run("bisect", *ENDS, "--repository", tmp_path / "app.git", "--capture", "undo")

    culprit = found.json["culprit"]
    assert (culprit["kind"], culprit["name"], culprit["good"]) == ("commit", hashes[4], hashes[3])
    assert [step["runs"] for step in found.json["steps"] if step["outcome"] == "skipped"] == [0]
    assert project.built_files().read(f"{SITE}/app/core.py") == cores[2].encode()


def test_our_own_patch_is_found_beside_one_that_the_test_needs(project, streamed):
    for version, factor in (("1.0", 0), ("2.0", 1)):
        release(project, version, server(version, core=f"A = 0\nB = 0\nC = 0\nFACTOR = {factor}\n"))
    patches = [
        project.patch(
            name.lower(), {"file": "app/core.py", "replace": f"{name} = 0", "with": f"{name} = 1"}
        )
        for name in "ABC"
    ]
    project.recipe(*patches, smoke=smoke("from app.core import *; assert A and not B * FACTOR"))
    before = users_files(project)

    found = topstitch.bisect(project.file, good="1.0", bad="2.0", test="answer", capture="fix")

    assert (found.culprit.kind, found.culprit.name, found.exit_code) == ("patch", "b", 0)
    assert "your own patch" in found.not_captured
    assert users_files(project) == before


def test_a_cause_in_no_package_is_listed_without_secrets(project, streamed):
    token = "hf_" + "aB3dE5gH7j" * 4
    for version, mode in (("1.0", "safe"), ("2.0", "fast")):
        env = [*PYTHON_ENV, f"MODE={mode}", f"HF_TOKEN={token}{mode}"]
        files = {"/etc/app.conf": mode}
        release(
            project, version, server("1.0"), library("kern", version), files, config={"Env": env}
        )
    project.recipe(smoke=[{"name": "answer", "run": 'test "$MODE" = safe'}])

    found = project.run("bisect", *ENDS)

    culprit = found.json["culprit"]
    assert (culprit["kind"], culprit["files"]) == ("outside", ["/etc/app.conf"])
    assert 'config env.MODE: "safe" -> "fast"' in culprit["notes"]
    assert token not in found.stdout


def test_ends_that_agree_give_no_culprit(project, streamed):
    for version in ("1.0", "2.0"):
        release(project, version, server(version))
    project.recipe(smoke=[{"name": "answer", "run": "true"}])
    before = users_files(project)

    found = project.run("bisect", *ENDS, "--capture", "fix", expect=1).json

    assert (found["culprit"], found["reason"]) == (None, "the test passes on both bases")
    assert [step["outcome"] for step in found["steps"]] == ["good", "good"]
    assert users_files(project) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--test", "answers"], "Did you mean 'answer'?"),
        (["--good", "Not An Image"], "does not name an image"),
        (["--capture", "a/b"], "cannot name a patch"),
        (["--repository", "nowhere"], "there is no repository"),
        (["--bad-commit", "abcdef1"], "Add --repository"),
    ],
)
def test_bad_input_is_refused_before_any_container(project, no_docker, options, message):
    project.recipe(smoke=smoke("pass"))
    assert message in project.run("bisect", *ENDS, *options, expect=2).stderr


def test_a_serve_test_finds_the_package_behind_wrong_answers(project, streamed):
    start = START.format(reply=None, prologue="from kern import REPLY")
    files = {"/srv/scripted_server.py": Path(scripted_server.__file__).read_text()}
    for version, reply in (("1.0", None), ("2.0", "!!!!")):
        kern = library("kern", version, f"REPLY = {reply!r}\n")
        config = {"Entrypoint": ["python3", "/srv/start.py"]}
        release(project, version, kern, files, {"/srv/start.py": start}, config=config)
    test = {"name": "answer", "serve": "plain", "checks": ["completion"]}
    project.recipe(base="oci:../base:2.0", profiles={"plain": {}}, smoke=[test])

    found = project.run("bisect", *ENDS, "--capture", "hold").json

    assert (found["culprit"]["name"], found["not_captured"]) == ("kern", None)
    assert found["failure"].startswith("completion failed")
    written = yaml.safe_load((project.folder / "patches/hold/patch.yaml").read_text())
    assert written["reproducer"] == {"serve": "plain", "checks": [{"completion": {}}]}

"""Searches and workarounds in harder cases, with a test that reads files in no container."""

from types import SimpleNamespace

import pytest
import yaml

from tests.support.authoring import users_files
from tests.support.images import SITE
from tests.support.python_images import built_python, venv
from tests.support.regressions import ENTRYPOINT, library, server, smoke, write_history
from tests.support.wheels import running_index
from topstitch.bases.reader import BaseReader
from topstitch.bisecting import trial_runner, workaround
from topstitch.bisecting.observations import Failure, Observation
from topstitch.bisecting.recipe_tests import PassFailTest
from topstitch.demo_kit.host_python import VERSION
from topstitch.files.view import read_file
from topstitch.progress import SILENT
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache

PYTHON = built_python("/usr/local", VERSION) | venv("/opt/venv", "/usr/local/bin/python3")
GAP = "".join(f"LINE_{number} = 0\n" for number in range(9))


@pytest.fixture
def bisect(project, monkeypatch):
    """Runs `bisect` with a test that fails where a file holds the word `broken`."""
    reader = BaseReader(Cache.default(), SILENT)
    runner = SimpleNamespace(is_foreign=lambda _: False, remove_staged=lambda *_: None)
    monkeypatch.setattr(LazyRunner, "get", lambda _: runner)
    monkeypatch.setattr(
        trial_runner,
        "stage",
        lambda _, image, __: SimpleNamespace(image_id="", files=reader.files(image)),
    )

    def run(file, *options, bad="2.0", expect=0):
        def observe(self, staged, good):
            is_broken = b"broken" in (read_file(staged.files, f"{SITE}/{file}") or b"")
            return Observation(Failure("exit code 1") if is_broken else None)

        monkeypatch.setattr(PassFailTest, "observe", observe)
        return project.run(
            "bisect", "--good", "1.0", "--bad", bad, "--test", "answer", *options, expect=expect
        ).json

    return run


def release(project, tag, *packages):
    files = {path: data for package in packages for path, data in package.items()}
    project.base.image([PYTHON, files], tag, ENTRYPOINT)


def test_compiled_code_gives_the_range_of_commits(project, bisect, tmp_path):
    hashes = write_history(
        tmp_path / "app.git",
        [
            ("Start", {"app/__init__.py": "", "app/core.py": "A = 1\n"}, "v1.0"),
            ("Python", {"app/core.py": "A = 2\n"}, None),
            ("Kernel", {"csrc/attention.cu": "1"}, None),
            ("Kernel again", {"csrc/attention.cu": "2"}, None),
            ("Docs", {"README": ""}, "v2.0"),
        ],
    )
    release(project, "1.0", server("1.0", {"app/_C.so": b"\0fine"}, core="A = 1\n"))
    release(project, "2.0", server("2.0", {"app/_C.so": b"\0broken"}, core="A = 2\n"))
    project.recipe(base="oci:../base:2.0", smoke=smoke("pass"))

    found = bisect("app/_C.so", "--repository", tmp_path / "app.git", "--capture", "old-kernel")

    culprit = found["culprit"]
    assert (culprit["name"], culprit["files"]) == (
        f"{hashes[1]}..{hashes[3]}",
        [f"{SITE}/app/_C.so"],
    )
    assert "compiled code" in culprit["notes"][0]
    assert project.built_files().read(f"{SITE}/app/_C.so") == b"\0fine"


def test_a_revert_is_merged_with_later_releases_and_our_patches(project, bisect):
    for tag, first, second in (("1.0", "fine", 1), ("2.0", "broken", 1), ("3.0", "broken", 3)):
        release(project, tag, server(tag, core=f"A = '{first}'\n{GAP}B = {second}\n{GAP}C = 0\n"))
    ours = project.patch("ours", {"file": "app/core.py", "replace": "C = 0", "with": "C = 1"})
    project.recipe(ours, base="oci:../base:3.0", smoke=smoke("pass"))

    found = bisect("app/core.py", "--capture", "fix", bad="3.0")

    assert (found["culprit"]["good"], found["culprit"]["bad"]) == ("1.0", "2.0")
    wanted = f"A = 'fine'\n{GAP}B = 3\n{GAP}C = 1\n"
    assert project.built_files().read(f"{SITE}/app/core.py").decode() == wanted


def test_a_needed_patch_that_no_longer_applies_is_not_the_vendors_fault(project, bisect):
    release(project, "1.0", server("1.0", core="A = 'broken'\n", other="B = 1\n"))
    release(project, "2.0", server("2.0", core="RENAMED = 'broken'\n", other="B = 2\n"))
    idle = project.patch("idle", {"file": "app/other.py", "replace": "B = 1", "with": "B = 3"})
    fix = project.patch("fix", {"file": "app/core.py", "replace": "A = 'broken'", "with": "A = 1"})
    project.recipe(idle, fix, smoke=smoke("pass"))

    found = bisect("app/core.py")

    assert (found["culprit"]["kind"], found["culprit"]["name"]) == ("patch", "fix")
    assert found["report"] is None


def test_a_release_that_a_needed_patch_does_not_fit_is_not_blamed(project, bisect):
    sources = {"1.0": "A = 'broken'\n", "2.0": "RENAMED = 'broken'\n", "3.0": "A = 'broken'\n"}
    for tag, source in {**sources, "4.0": f"A = 'broken'\n{GAP}B = 'broken'\n"}.items():
        release(project, tag, server(tag, core=source))
    fix = project.patch("fix", {"file": "app/core.py", "replace": "A = 'broken'", "with": "A = 1"})
    project.recipe(fix, smoke=smoke("pass"))

    culprit = bisect("app/core.py", bad="4.0")["culprit"]

    assert (culprit["good"], culprit["bad"]) == ("3.0", "4.0")


@pytest.mark.parametrize("bases", [["1.0"], ["0.9", "2.0"]])
def test_the_recipes_other_bases_still_build(project, bisect, bases):
    for tag, source in (("0.9", "OLD = 0\n"), ("1.0", "A = 1\n"), ("2.0", "A = 'broken'\n")):
        release(project, tag, server("1.0"), library("kern", tag, source))
    project.recipe(base=[f"oci:../base:{tag}" for tag in bases], smoke=smoke("pass"))

    assert bisect("kern/__init__.py", "--capture", "hold")["not_captured"] is None

    project.run("check")
    assert project.run("check", "--base", f"oci:{project.base.path}:2.0").states == {
        "hold": "applied"
    }


def test_a_large_package_is_held_back_from_an_index_or_not_at_all(
    project, bisect, monkeypatch, tmp_path
):
    for tag, source in (("1.0", "A = 1\n"), ("2.0", "A = 'broken'\n")):
        release(project, tag, server("1.0"), library("kern", tag, source))
    project.recipe(base="oci:../base:2.0", smoke=smoke("pass"))
    monkeypatch.setattr(workaround, "_LARGEST_PATCH", 1)
    before = users_files(project)

    with running_index(tmp_path / "index") as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("UV_INDEX_URL", index.url)
        absent = bisect("kern/__init__.py", "--capture", "hold", expect=1)
        assert (absent["culprit"]["name"], users_files(project)) == ("kern", before)
        assert "kern" in absent["not_captured"]
        index.add("kern", "1.0")
        # A new run of this test would pass on both bases, so the culprit is from the kept runs.
        assert bisect("absent.py", "--capture", "hold")["captured"]

    assert yaml.safe_load(project.file.read_text())["install"] == ["kern==1.0"]


def test_a_package_that_would_stop_the_servers_import_is_never_started(project, bisect):
    for tag, name, source in (("1.0", "OLD", "A = 1\n"), ("2.0", "NEW", "A = 'broken'\n")):
        app = server(tag, __init__=f"from api import {name}\n")
        release(
            project, tag, app, library("api", tag, f"{name} = 1\n"), library("kern", tag, source)
        )
    project.recipe(smoke=smoke("pass"))

    found = bisect("kern/__init__.py")

    assert [each["name"] for each in found["culprit"]["packages"]] == ["kern"]
    skipped = [step for step in found["steps"] if step["outcome"] == "skipped"]
    assert skipped
    assert [
        step for step in skipped if step["runs"] or "unresolved-import" not in step["reason"]
    ] == []


def test_commits_without_tags_are_found_from_the_images_files(project, bisect, tmp_path):
    values = ["0", "1", "2", "'broken'", "'broken', 4", "'broken', 5"]
    sources = [f"A = {value}\n" for value in values]
    changes = [("Change", {"app/__init__.py": "", "app/core.py": it}, None) for it in sources]
    hashes = write_history(tmp_path / "app.git", changes)
    release(project, "1.0", server("1.0", core=sources[1], _version="V = 1\n"))
    release(project, "2.0", server("2.0", core=sources[4], _version="V = 2\n"))
    project.recipe(base="oci:../base:2.0", smoke=smoke("pass"))

    found = bisect("app/core.py", "--repository", tmp_path / "app.git", "--capture", "undo")

    assert (found["culprit"]["name"], found["culprit"]["good"]) == (hashes[3], hashes[2])
    assert project.built_files().read(f"{SITE}/app/core.py").decode() == sources[2]


def test_swapped_commits_are_pointed_out(project, bisect, tmp_path):
    sources = {"1.0": "A = 1\n", "2.0": "A = 'broken'\n"}
    changes = [("Change", {"app/core.py": it}, f"v{tag}") for tag, it in sources.items()]
    write_history(tmp_path / "app.git", changes)
    for tag, source in sources.items():
        release(project, tag, server(tag, core=source))
    project.recipe(smoke=smoke("pass"))
    swapped = ("--good-commit", "v2.0", "--bad-commit", "v1.0")

    found = bisect("app/core.py", "--repository", tmp_path / "app.git", *swapped)

    assert "check --good-commit" in found["culprit"]["notes"][-1]

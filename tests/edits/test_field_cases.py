"""Ways in which patching goes wrong in the field, through the command line."""

import hashlib
import importlib.util
import marshal
import re
import subprocess
import sys
import tempfile

import pytest

from tests.support.edits import Upstream, write_tree
from tests.support.images import SITE, distribution

CORE = """\
def first():
    a = 1
    b = 2
    c = 3
    return a


# One
# Two
# Three
# Four


def second():
    x = 1
    y = 2
    z = 3
    return x
"""
HALF = CORE.replace("b = 2", "b = 5")
FIXED = HALF.replace("y = 2", "y = 6")
FILE = "app/layers/core.py"
APP = {"app/__init__.py": "", FILE: CORE, "app/jit/kernel.cu": "int n = 1;\n"}
REPOSITORY = {**APP, "tests/test_a.py": "", "docs/a.md": "", "csrc/ops.cu": "", "setup.py": ""}


@pytest.fixture
def upstream(tmp_path):
    return Upstream(tmp_path / "upstream", REPOSITORY)


def prepare(project, *diffs, files=None):
    project.base.image([distribution("app", {**APP, **(files or {})})])
    for number, diff in enumerate(diffs, 1):
        project.write(f"patches/p{number}.patch", diff)
    project.recipe(*(f"../patches/p{number}.patch" for number in range(1, len(diffs) + 1)))


def built(project, name=FILE):
    return project.built_files().read(f"{SITE}/{name}").decode()


def notes(run):
    return "\n".join(note for patch in run.result["patches"] for note in patch["notes"])


def refused(project):
    run = project.run("publish", "--untested", expect=1)
    assert not (project.folder / "out").exists()
    return run


def test_absent_text_shows_the_nearest(project):
    prepare(project)
    project.recipe(project.patch("p", {"file": FILE, "replace": "return y", "with": "return 7"}))
    run = refused(project)
    assert run.states == {"p": "conflict"}
    assert re.search(r"image +\d+ \|     return [ax]", notes(run))


def test_another_repository_and_git_settings_have_no_say(project, upstream, monkeypatch, tmp_path):
    expected = FIXED.replace("y = 6", "y = 6  ")
    prepare(project, upstream.commit({FILE: expected}))
    settings = "[core]\nautocrlf = true\n[apply]\nwhitespace = error\n"
    (tmp_path / ".gitconfig").write_text(settings)
    (upstream.folder / ".gitattributes").write_text("* text eol=crlf\n")
    monkeypatch.chdir(upstream.folder / "docs")
    monkeypatch.setattr(tempfile, "tempdir", str(upstream.folder / "docs"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(upstream.folder / ".git"))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'core.autocrlf=true'")
    assert built(project) == expected


def test_git_that_is_absent_or_does_nothing_is_caught(project, upstream, monkeypatch):
    prepare(project, upstream.commit({FILE: FIXED}))
    monkeypatch.setenv("PATH", str(project.folder / "bin"))
    assert "need git on PATH" in project.run("publish", "--untested", expect=3).stdout
    project.write("bin/git", "#!/bin/sh\n").chmod(0o755)
    assert "not what the diff describes" in project.run("publish", "--untested", expect=3).stdout


def test_base_that_has_the_fix(project, upstream):
    prepare(project, upstream.commit({FILE: FIXED}), files={FILE: FIXED})
    assert project.run("check").states == {"p1": "present"}
    assert built(project) == FIXED


@pytest.mark.parametrize(
    ("source", "verdict"),
    [(HALF, "is already there at line 1"), (CORE.replace("b = 2", "b = 9"), "does not match")],
)
def test_one_of_two_hunks_is_stale_or_there(project, upstream, source, verdict):
    prepare(project, upstream.commit({FILE: FIXED}), files={FILE: source})
    run = refused(project)
    assert run.states == {"p1": "conflict"}
    assert f"hunk 1 (line 5 of the diff) {verdict}" in notes(run)
    assert "hunk 2 (line 13 of the diff) would apply at line 13" in notes(run)


def test_no_fuzz_but_moved_lines_are_fine(project, upstream):
    diff = upstream.commit({FILE: HALF})
    prepare(project, diff, files={FILE: CORE.replace("first", "unrelated")})
    assert "patch       | def first():\nimage     1 | def unrelated():" in notes(refused(project))
    project.lock.unlink(missing_ok=True)
    prepare(project, diff, files={FILE: "import os\n" * 50 + CORE})
    assert built(project) == "import os\n" * 50 + HALF


def test_a_conflict_does_not_hide_later_patches(project, upstream):
    diffs = upstream.commit({FILE: HALF}), upstream.commit({FILE: FIXED})
    prepare(project, *diffs, files={FILE: CORE.replace("b = 2", "b = 9")})
    assert refused(project).states == {"p1": "conflict", "p2": "applied"}


def test_tests_and_docs_are_skipped_and_listed(project, upstream):
    aside = {"tests/test_a.py": "a\n", "tests/new.py": "b\n", "docs/a.md": "c\n", "setup.py": "d\n"}
    prepare(project, upstream.commit({FILE: FIXED, **aside}), files={"tests/__init__.py": ""})
    (patch,) = project.run("check").result["patches"]
    assert (patch["state"], patch["files"]) == ("applied", [f"{SITE}/{FILE}"])
    assert all(name in patch["notes"][0] for name in aside)


def test_leftovers_of_patch_are_skipped_and_listed(project, upstream):
    leftovers = {f"{FILE}.orig": CORE, f"{FILE}.rej": "@@\n"}
    diff = upstream.commit({FILE: FIXED, **leftovers})
    prepare(project, diff)
    assert all(name in notes(project.run("check")) for name in leftovers)
    files = project.built_files()
    assert not any(files.entry(f"{SITE}/{name}") for name in leftovers)
    project.lock.unlink()
    prepare(project, diff, files={FILE: FIXED})
    assert project.run("check").states == {"p1": "present"}


def test_native_sources_are_refused_until_excluded(project, upstream):
    diff = upstream.commit({"csrc/ops.cu": "// new\n", "app/jit/kernel.cu": "int n = 2;\n"})
    prepare(project, diff)
    assert "csrc/ops.cu: compiled ahead of time" in notes(refused(project))
    project.write("patches/p/fix.diff", diff)
    project.recipe(project.patch("p", {"diff": "fix.diff", "exclude": "csrc/"}))
    assert built(project, "app/jit/kernel.cu") == "int n = 2;\n"


@pytest.mark.parametrize("start", ["app/", "python/app/", "", f"{SITE[1:]}/app/", f"{SITE}/app/"])
def test_paths_may_start_at_the_repository_the_package_or_the_root(project, upstream, start):
    diff = upstream.commit({FILE: FIXED, "app/layers/new.py": "n = 1\n"})
    prepare(project, diff.replace(b"/app/", f"/{start}".encode()))
    assert (built(project), built(project, "app/layers/new.py")) == (FIXED, "n = 1\n")


def test_two_readings_ask_for_root(project, upstream):
    diff = upstream.commit({FILE: FIXED}).replace(b"/app/", b"/")
    prepare(project, diff, files={"layers/__init__.py": "", "layers/core.py": CORE})
    assert "`root: layers` or `root: app`" in notes(refused(project))
    for root, changed, other in (
        ("app", FILE, "layers/core.py"),
        ("layers", "layers/core.py", FILE),
    ):
        project.recipe(project.patch("p", {"diff": "../p1.patch", "root": root}))
        assert (built(project, changed), built(project, other)) == (FIXED, CORE)


def test_prose_commits_and_crlf_give_the_same_image(project, upstream):
    upstream.commit({FILE: HALF}, "Begin\n\nAs https://example.org/chat says.")
    upstream.commit({FILE: FIXED})
    clean = upstream.git("diff", "base")
    digests = set()
    for diff in (
        clean,
        b"Notes: see https://example.org/\n\n" + clean,
        clean.replace(b"\n", b"\r\n"),
        upstream.git("format-patch", "--stdout", "base"),
    ):
        prepare(project, diff)
        digests.add(project.run("publish", "--untested").result["digest"])
    assert len(digests) == 1


def test_wrong_hunk_length_names_its_line(project, upstream):
    prepare(project, upstream.commit({FILE: FIXED}).replace(b"b = 5\n", b"b = 5\n+    d = 4\n"))
    assert "p1.patch:5" in project.run("check", expect=2).stderr


@pytest.mark.parametrize("held", range(4))
def test_patches_of_one_file_stack(project, upstream, held):
    versions = [CORE, HALF, HALF.replace("b = 5", "b = 7"), FIXED.replace("b = 5", "b = 8")]
    diffs = [upstream.commit({FILE: version}) for version in versions[1:]]
    prepare(project, *diffs, files={FILE: versions[held]})
    assert [*project.run("check").states.values()] == ["present"] * held + ["applied"] * (3 - held)
    assert built(project) == versions[-1]


def test_whole_file_is_not_laid_over_another_version(project):
    project.write("patches/p/core.py", FIXED)
    edit = {"file": FILE, "add": "core.py"}
    guarded = {**edit, "replaces_sha256": hashlib.sha256(CORE.encode()).hexdigest()}
    for source, attempt in ((CORE, edit), (HALF, guarded)):
        prepare(project, files={FILE: source})
        project.recipe(project.patch("p", attempt))
        assert refused(project).states == {"p": "conflict"}
        project.lock.unlink(missing_ok=True)
    prepare(project)
    project.recipe("../patches/p")
    assert built(project) == FIXED


def test_unchecked_bytecode_does_not_outlive_a_same_length_edit(project, upstream, tmp_path):
    header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
    bytecode = header + marshal.dumps(compile(CORE, FILE, "exec"))
    cached = importlib.util.cache_from_source(FILE)
    prepare(
        project, upstream.commit({FILE: CORE.replace("a = 1", "a = 4")}), files={cached: bytecode}
    )

    def answer(files):
        folder = tmp_path / str(len(files))
        write_tree(folder, files)
        code = "from app.layers.core import first; print(first())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=folder).strip()

    result = project.built_files()
    kept = {n: result.read(f"{SITE}/{n}") for n in (*APP, cached) if result.entry(f"{SITE}/{n}")}
    assert answer({**kept, cached: bytecode}) == b"1"
    assert cached not in kept
    assert answer(kept) == b"4"

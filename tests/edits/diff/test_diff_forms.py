"""Diffs as the real programs write them, and as editors and checkouts leave them."""

import os
import random
import re
import subprocess

import pytest

from tests.support.edits import Files, Upstream, diff_edit, write_tree
from tests.support.tools import run
from topstitch.edits.diff.header import read_header
from topstitch.errors import InputError

LONG = "".join(f"line_{number} = {number}\n" for number in range(30))
NOISE = random.Random(0).randbytes(3000)
OLD = {
    "app/__init__.py": b"",
    "app/core.py": f"{LONG}\n\n\n".encode(),
    "app/gone.py": b"gone = 1\n",
    "app/with space é.txt": b"-- a\nlatin \xe9\nno newline",
    "app/dos.txt": b"one\r\ntwo\r\nthree\r\n",
}
CHANGES = {
    "app/core.py": f"{LONG}\n\n\n".replace("= 2\n", "= 'é'\n").replace("= 29", "= 0").encode(),
    "app/gone.py": None,
    "app/sub/new.py": b"new = 1\n",
    "app/with space é.txt": b"++ a\nlatin \xe8\nstill none",
    "app/dos.txt": b"one\r\n2\r\nthree\r\n",
}
NEW = {name: data for name, data in {**OLD, **CHANGES}.items() if data is not None}


def assert_turns_old_into_new(diff, old=OLD, changes=CHANGES):
    files, edit = Files(old), diff_edit(diff)
    for state in ("applied", "present"):
        outcome = files.apply(edit)
        assert outcome.state == state, outcome.notes
        assert {name: files[name] for name in {**old, **changes}} == {**old, **changes}
    return files


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    repository = Upstream(tmp_path_factory.mktemp("upstream") / "repository", OLD)
    draft = {"app/core.py": CHANGES["app/core.py"] + b"debug = 1\n", "app/draft.py": "d = 1\n"}
    repository.commit(draft, "Fix the café's first half\n\n- a list\n- in the message")
    repository.commit({**CHANGES, "app/draft.py": None}, "Finish it")
    return repository


@pytest.mark.parametrize(
    "command",
    [
        "diff base",
        "diff base --no-prefix",
        "diff base -U0",
        "diff base -U20 --stat --patch",
        "diff base --src-prefix=old/ --dst-prefix=new/",
        "diff base --relative=app",
        "-c diff.mnemonicPrefix=true -c core.quotePath=false diff base",
        "-c diff.suppressBlankEmpty=true diff base",
        "format-patch --stdout base",
        "log -p --reverse base..",
    ],
)
def test_git(upstream, command):
    assert_turns_old_into_new(upstream.git(*command.split()))


SAVED = {
    "crlf": lambda diff: diff.replace(b"\n", b"\r\n"),
    "unix2dos": lambda diff: re.sub(rb"\r?\n", b"\r\n", diff),
    "dos2unix": lambda diff: diff.replace(b"\r\n", b"\n"),
    "bom": lambda diff: b"\xef\xbb\xbf" + diff,
    "trimmed": lambda diff: re.sub(rb"(?m)[ \t]+$", b"", diff).rstrip(),
    "padded": lambda diff: b"\n\n" + diff.replace(b"\ndiff ", b"\n\n\ndiff ") + b"\n \n",
    "fenced": lambda diff: b"Try this:\n--- it helps\n```diff\n" + diff + b"```\nThanks\n",
}


@pytest.mark.parametrize("command", ["diff base", "format-patch --stdout base"])
@pytest.mark.parametrize("form", SAVED)
def test_as_saved(upstream, form, command):
    assert_turns_old_into_new(SAVED[form](upstream.git(*command.split())))


def test_blank_context_trimmed_from_the_end(upstream):
    diff = upstream.git("diff", "base", "app/core.py").rstrip()
    assert_turns_old_into_new(diff, changes={"app/core.py": CHANGES["app/core.py"]})


@pytest.mark.parametrize("zone", ["UTC0", "PST8", "IST-5:30"])
@pytest.mark.parametrize(
    ("old", "new"), [("a", "b"), ("app-1.0.orig", "app-1.0"), ("before", "after")]
)
def test_recursive_diff_with_times(tmp_path, old, new, zone):
    write_tree(tmp_path / old, OLD)
    write_tree(tmp_path / new, NEW)
    os.utime(tmp_path / new / "app/dos.txt", (0, 0))
    command = ["diff", "-ruN", old, new]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, env={**os.environ, "TZ": zone}
    )
    assert_turns_old_into_new(done.stdout)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("app/core.py.orig", "app/core.py"),
        ("./app/core.py", "./app/core.py.new"),
        ("app/core.py", "app/core_patched.py"),
        ("app.orig/core.py", "app/core.py"),
        ("/home/me/venv/lib/python3.9/site-packages/app/core.py", "/tmp/core.py"),
        ("../pristine/app/core.py", "app/core.py"),
        ("core.py~", "core.py"),
    ],
)
def test_two_names_for_one_file(old, new):
    diff = f"--- {old}\t2026-01-02 03:04:05\n+++ {new}  2026-01-02 03:04:06.5 +0100\n"
    diff += "@@ -1,2 +1,2 @@\n-line_0 = 0\n+line_0 = 5\n line_1 = 1\n"
    expected = OLD["app/core.py"].replace(b"0 = 0", b"0 = 5")
    assert_turns_old_into_new(diff, changes={"app/core.py": expected})


def test_quilt(tmp_path):
    write_tree(tmp_path, OLD)
    changes = {name: data for name, data in CHANGES.items() if " " not in name}
    run("quilt", "--quiltrc", "-", "new", "fix.patch", cwd=tmp_path)
    run("quilt", "--quiltrc", "-", "add", *changes, cwd=tmp_path)
    write_tree(tmp_path, changes)
    run("quilt", "--quiltrc", "-", "refresh", "-u", cwd=tmp_path)
    assert_turns_old_into_new((tmp_path / "patches/fix.patch").read_bytes(), changes=changes)


def test_renames_copies_modes_links_empty_and_binary_files(tmp_path):
    old = {**OLD, "app/a.bin": NOISE, "app/b.bin": b"\0gone", "app/run me": b"true\n", "app/e": b""}
    old["app/model.py"] = LONG.upper().encode()
    changes = {
        "app/core.py": None,
        "app/moved é.py": CHANGES["app/core.py"],
        "app/gone.py": None,
        "app/same.py": OLD["app/gone.py"],
        "app/model.py": LONG.upper().replace("= 1\n", "= 100\n").encode(),
        "app/twin.py": LONG.upper().replace("= 2\n", "= 200\n").encode(),
        "app/a.bin": NOISE + b"\0more",
        "app/b.bin": None,
        "app/c.bin": b"\0\1\2",
        "app/sub/__init__.py": b"",
    }
    repository = Upstream(tmp_path / "repository", old)
    (repository.folder / "app/run me").chmod(0o755)
    (repository.folder / "app/link").symlink_to("same.py")
    repository.commit(changes)
    diff = repository.git("diff", "--binary", "-C", "base")
    assert all(word in diff for word in (b"copy from", b"rename from", b"delta ", b"literal "))

    files = assert_turns_old_into_new(diff, old, changes)

    assert (files.entry("app/run me").mode, files.entry("app/link").link) == (0o755, "same.py")
    without_content = Files(old).apply(diff_edit(repository.git("diff", "base")))
    assert without_content.state == "conflict"
    assert "git diff --binary" in str(without_content.notes)
    other_binary = Files({**old, "app/a.bin": b"\0"}).apply(diff_edit(diff))
    assert "not the one that the diff was made from" in str(other_binary.notes)


def test_diff_of_line_endings_alone(tmp_path):
    changes = {"app/dos.txt": b"one\ntwo\nthree\n"}
    assert_turns_old_into_new(Upstream(tmp_path / "r", OLD).commit(changes), changes=changes)


NAMES = "--- a/app/core.py\n+++ b/app/core.py\n"


@pytest.mark.parametrize(
    ("diff", "line", "words"),
    [
        (NAMES + "@@ -1,2 +1,2 @@\n a\n-b\n+c\n+d\n", 3, "goes on at line 7"),
        (NAMES + "@@ -1 +1 @@\n-a\n+b\n\n-c\n+d\n", 3, "goes on at line 7"),
        (NAMES + "@@ -1,3 +1,4 @@\n a\n-b\n+c\n@@ -9 +9 @@\n-x\n+y\n", 3, "line 7 does not fit"),
        (NAMES + "@@ -1,9 +1,7 @@\n a\n-b\n", 3, "the file ends first"),
        (NAMES + "@@ -1,2 +1,2 @@\na\n-b\n+c\n", 3, "line 4 does not fit"),
        (NAMES + "@@ -1 +1 @@\n-a\n+b\n...\n@@ -9 +9 @@\n-x\n+y\n", 7, "belongs to no file"),
        (NAMES + "@@\n-a\n+b\n", 3, "hunk header"),
        (NAMES + "@@ -1 +1 @@\n a\n", 3, "changes nothing"),
        ("diff --git a/x b/x\nindex 1234567..89abcde 100644\n", 1, "cut off"),
        ("--- a/../x\n+++ b/../x\n@@ -1 +1 @@\n-a\n+b\n", 1, "climbs out"),
        ("diff --git a/x b/y\nrename from x\nrename to ../../y\n", 1, "climbs out"),
        ("diff --git a/x b/x\nold mode 9\nnew mode 100755\n", 4, "damaged"),
        ("diff --git a/x b/x\nGIT binary patch\nliteral 99999999999\n", 3, "past the limit"),
        ("diff --cc x\n", 1, "merge"),
        ("*** x\n--- y\n***************\n", 3, "context diff"),
        ("Content-Transfer-Encoding: quoted-printable\n\n" + NAMES, 1, "encoded"),
        ("<!DOCTYPE html>\n", None, "no unified diff"),
        ("", None, "no unified diff"),
        (NAMES.encode("utf-16"), None, "UTF-16"),
    ],
)
def test_damage_is_named_with_its_line(diff, line, words):
    with pytest.raises(InputError, match=words) as raised:
        diff_edit(diff)
    assert raised.value.problems[0].place.line == line


def test_summary_and_links_come_from_mail_and_dep3_headers(upstream):
    mail = diff_edit(upstream.git("format-patch", "--stdout", "base")).parsed.prose
    assert read_header(mail).summary == "Fix the café's first half"
    header = read_header(
        "Description: Stop the leak\n It is discussed at https://example.org/chat\n"
        "Origin: backport, https://example.org/commit/1\nBug: <https://example.org/bug/2>.\n"
        "Source: https://example.org/pull/3\n"
        "Forwarded: no\n---\nThis patch header follows DEP-3: http://example.org/dep3/\n"
    )
    assert header.summary == "Stop the leak"
    links = ("commit/1", "bug/2", "pull/3")
    assert header.upstream == tuple(f"https://example.org/{link}" for link in links)

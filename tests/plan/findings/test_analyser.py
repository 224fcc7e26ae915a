"""The findings' temporary files: none is left behind, and a full disk hides no fault."""

import gc
import os
import resource
import tempfile
from contextlib import contextmanager

import pytest

from tests.support.findings import checked, installed
from topstitch.errors import OutsideError
from topstitch.plan.findings.python.analyser import Analysis
from topstitch.plan.findings.python.texts import on_disk


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: Analysis({"shop/till.py": "\nprint(price)\n"}, ["shop/till.py"], "3.12")


def test_a_finished_run_has_removed_its_folder(run, tmp_path):
    analysis = run()

    assert [(it.file, it.line, it.names) for it in analysis.diagnostics()] == [
        ("shop/till.py", 2, ["price"])
    ]
    assert not list(tmp_path.glob("topstitch-*"))


def test_an_abandoned_run_removes_its_folder(run, tmp_path):
    analysis = run()
    assert list(tmp_path.glob("topstitch-*"))

    del analysis

    assert not list(tmp_path.glob("topstitch-*"))


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_long_report_needs_no_disk():
    with files_of_at_most(10_000):
        analysis = Analysis({"till.py": "price\n" * 1000}, ["till.py"], "3.12")

    assert len(analysis.diagnostics()) == 1000


@pytest.mark.parametrize(
    "write",
    [
        lambda: Analysis({"till.py": "#" * (3 << 20)}, ["till.py"], "3.12"),
        lambda: on_disk((str(number), b"#" * 1000) for number in range(3000)),
    ],
)
def test_a_full_disk_is_named(write, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    with pytest.raises(OutsideError, match=f"{tmp_path}: File too"), files_of_at_most(2 << 20):
        write()

    assert not list(tmp_path.glob("topstitch-*"))


def test_small_packages_hold_no_file_open():
    opened = len(os.listdir("/dev/fd"))

    small = [on_disk([("a", b"one"), ("b", b"two")]) for _ in range(50)]
    large = on_disk([("a", b"one"), ("b", b"#" * (2 << 20)), ("c", b"three")])

    assert len(os.listdir("/dev/fd")) <= opened + 1
    assert (small[0]["b"], large["c"], large["a"]) == (b"two", b"three", b"one")


def test_a_check_ends_the_runs_that_it_does_not_need(project, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    bank = installed("bank", {})
    code = "import bank\ntry:\n    import absent\nexcept ImportError: ...\n"
    after = {
        "shop/till.py": code.replace("try:", "if False:").replace("except ImportError", "else")
    }

    gc.disable()
    try:
        checked(project, {"shop/till.py": code}, after, bank)
        assert not list(scratch.glob("topstitch-*"))
    finally:
        gc.enable()

"""A run of ty leaves nothing behind, whether or not its result is taken."""

import tempfile

import pytest

from topstitch.plan.findings.python.analyser import Analysis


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

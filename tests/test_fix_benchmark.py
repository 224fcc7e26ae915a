"""How the benchmark of fixes turns plain pytest's outcomes into a verdict."""

from pathlib import Path

import pytest

from benchmarks.fix_tests import Sandbox

BEFORE, AFTER = {"old": True, "new": False}, {"old": True, "new": True}


@pytest.mark.parametrize(
    ("backport", "verdict"),
    [(AFTER, "right"), (BEFORE, "wrong"), ({"new": True}, "wrong"), ({}, "wrong")],
)
def test_a_backport_is_wrong_if_a_test_fails_or_no_longer_runs(monkeypatch, backport, verdict):
    monkeypatch.setattr(Sandbox, "_outcomes", lambda _, files, *more: dict(files))
    versions = {"base": BEFORE, "parent": BEFORE, "fix": AFTER, "backport": backport}

    assert Sandbox("", Path()).verdict({}, [], versions, []) == verdict

"""Output lists what may need a person, and only counts the rest."""

from topstitch.importing.changes.noise import BYTECODE
from topstitch.importing.changes.omissions import Omission
from topstitch.report.authoring import omission_lines


def test_bytecode_is_counted_and_other_omissions_are_listed():
    bytecode = [Omission(f"/app/__pycache__/{name}.pyc", BYTECODE) for name in "abc"]
    caches = [Omission(f"/root/.cache/{name}", "cache") for name in "ab"]

    assert omission_lines("Left out", bytecode + caches) == [
        "Left out:",
        "  bytecode: 3 paths, which --json lists",
        "  cache:",
        "    /root/.cache/a",
        "    /root/.cache/b",
    ]

import pytest

from tests.support.edits import edited
from topstitch.edits import regex_replace
from topstitch.edits.regex_replace import RegexReplace
from topstitch.edits.replace import Replace
from topstitch.errors import InputError

F = "app/a.py"


@pytest.mark.parametrize(
    ("edit", "source", "expected"),
    [
        (Replace(F, "size = 16", "size = 1"), "size = 16\n", "size = 1\n"),
        (Replace(F, "size = 1", "size = 16"), "size = 1\n", "size = 16\n"),
        (Replace(F, "a()\n", "a()\nb()\n"), "a()\r\nc()\r\n", "a()\r\nb()\r\nc()\r\n"),
        (Replace(F, "'é'", "'😀x'", 2), "a = 'é'; b = 'é'", "a = '😀x'; b = '😀x'"),
        (Replace("/etc/a", "old", "new"), "\udcff old\n", "\udcff new\n"),
        (RegexReplace(F, r"^(size) = \d+$", r"\1 = 8"), "a\r\nsize = 1\r\n", "a\r\nsize = 8\r\n"),
        (RegexReplace(F, r"^b.*", r"\g<0>\nc"), "a\r\nz\nb\r\nd\r\n", "a\r\nz\nb\r\nc\r\nd\r\n"),
        (RegexReplace(F, r"slow\((\w)\)", r"much_faster(\1)"), "slow(x)\n", "much_faster(x)\n"),
        (RegexReplace(F, r"v\d", "latest", 2), "v1, v2\n", "latest, latest\n"),
        (RegexReplace(F, r"size = \d+", "size = 1"), "size = 16\n", "size = 1\n"),
        (RegexReplace("/etc/a", "ol.", "new"), "\udcff😀 old\n", "\udcff😀 new\n"),
    ],
)
def test_applies_once_and_is_then_present(edit, source, expected):
    outcome, text = edited(edit, source)
    assert (outcome.state, text) == ("applied", expected)
    outcome, text = edited(edit, expected)
    assert (outcome.state, text) == ("present", expected)


@pytest.mark.parametrize(
    ("edit", "source", "note"),
    [
        (Replace(F, "a", "b"), "a\na\n", "occurs 2 time(s) (line 1, 2)"),
        (Replace(F, "size = 8", "size = 1"), "size = 16\n", "image     1 | size = 16"),
        (Replace(F, "size = 1", "size = 2"), "size = 16\n", "the number in `size = 16`"),
        (Replace(F, "80", "90"), "port = 1080\n", "the number in `port = 1080`"),
        (Replace(F, "slow(x)", "fast(x)"), "# fast(x)\nslow(x, y)\n", "not there"),
        (Replace(F, "check()", "pass"), "if a: pass\nchecks(1)\n", "not there"),
        (Replace(F, "first()\nbad()\n", "first()\n"), "first()\nbad(1)\n", "| bad(1)"),
        (Replace(F, "  a = 1", "  a = 2"), "if b:\n\ta = 1\n", "| →a·=·1"),
        (Replace(F, "a()", "a("), "a()\n", "no longer parses"),
        (RegexReplace(F, r"\d", "x"), "1\n2\n", "matches 2 time(s)"),
        (RegexReplace(F, r"limit = \d+", "limit = 9"), "limit = None\n", "| limit = None"),
        (RegexReplace(F, r"= \d", "= 2", 2), "a = 1\nb = 2\n", "only 1 of the 2"),
    ],
)
def test_conflicts(edit, source, note):
    outcome, text = edited(edit, source)
    assert (outcome.state, text) == ("conflict", source)
    assert note in outcome.notes[0]


def test_runaway_expression_is_stopped(monkeypatch):
    monkeypatch.setattr(regex_replace, "MOST_SECONDS", 0.5)
    with pytest.raises(InputError, match="ran past the limit"):
        edited(RegexReplace(F, "(a+)+$", "b"), "a" * 80 + "!")

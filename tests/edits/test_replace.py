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


@pytest.mark.parametrize(
    ("old", "new", "source"),
    [
        ("T = 10", "T = 60", "T = 10_000"),
        ("T = 10", "T = 60", "T = 10e3"),
        ("T = 10", "T = 60", "T = 10 * 60"),
        ("T = 10", "T = 60", "T = 10 if quick else 20"),
        ("T = 10", "T = 60", "self.T = 10"),
        ("size = 1", "size = 2", "size = 1.5"),
        ("size = 1", "size = 2", "max_batch_size = 1"),
        ("size = 1", "size = 2", "# size = 1"),
        ("size = 1", "size = 2", "x = 0  # size = 1"),
        ("size = 1", "size = 2", '"""Set size = 1 to debug."""'),
        ("10", "60", "T = -10"),
        ("a + b", "a - b", "x = a + b * c"),
        ("a < b", "a > b", "x = a <= b"),
        ("ready", "ready or forced", "x = ready and idle"),
        ("slow(x)", "fast(x)", "too_slow(x)"),
        ("BLOCK = 128", "BLOCK = 64", "BLOCK = 64 * 1024"),
        ("BLOCK = 128", "BLOCK = 64", "BLOCK = 640"),
        ("BLOCK = 128", "BLOCK = 64", "MAX_BLOCK = 64"),
        ("BLOCK = 128", "BLOCK = 64", "BLOCK = 256  # BLOCK = 64 is slow"),
    ],
)
def test_a_part_of_something_longer_is_neither_applied_nor_present(old, new, source):
    outcome, text = edited(Replace(F, old, new), f"{source}\n")
    assert (outcome.state, text) == ("conflict", f"{source}\n")


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("app/k.cu", "int BLOCK = 128 * 2;"),
        ("app/k.cu", "/* BLOCK = 128 */ int x;"),
        ("app/k.cu", "int BLOCK = 32; // BLOCK = 64"),
        ("/etc/a.conf", "# BLOCK = 128"),
        ("/etc/a.conf", "BLOCK = 128.5"),
        ("/etc/a.toml", "BLOCK = 32  # BLOCK = 64"),
    ],
)
def test_other_languages_have_comments_and_numbers_too(file, source):
    assert edited(Replace(file, "BLOCK = 128", "BLOCK = 64"), source)[0].state == "conflict"


@pytest.mark.parametrize(
    ("old", "new", "source", "expected"),
    [
        ("size = 1", "size = 2", "size = 1  # size = 1 is safe", "size = 2  # size = 1 is safe"),
        ("size = 1", "size = 2", "max_size = 1; size = 1", "max_size = 1; size = 2"),
        ("size=1", "size=2", "f(size=1, step=3)", "f(size=2, step=3)"),
        ("128", "64", "BLOCK = 128 * 1024", "BLOCK = 64 * 1024"),
        ("slow(x)", "fast(x)", "y = slow(x).sum() + 1", "y = fast(x).sum() + 1"),
        ("if a", "if b", "if a:\n    pass", "if b:\n    pass"),
        ("cuda", "xpu", "device = 'cuda:0'", "device = 'xpu:0'"),
        ("# slow", "# fast", "x = 1  # slow", "x = 1  # fast"),
    ],
)
def test_whole_tokens_are_replaced_whatever_surrounds_them(old, new, source, expected):
    outcome, text = edited(Replace(F, old, new), source)
    assert (outcome.state, text) == ("applied", expected)
    assert edited(Replace(F, old, new), expected)[0].state == "present"


@pytest.mark.parametrize("source", ["BLOCK = 64 * 1024\n", "BLOCK = N  # BLOCK = 64 is slow\n"])
def test_an_expression_is_not_present_in_a_part_or_a_comment(source):
    assert edited(RegexReplace(F, "BLOCK = 12[0-9]", "BLOCK = 64"), source)[0].state == "conflict"


def test_runaway_expression_is_stopped(monkeypatch):
    monkeypatch.setattr(regex_replace, "MOST_SECONDS", 0.5)
    with pytest.raises(InputError, match="ran past the limit"):
        edited(RegexReplace(F, "(a+)+$", "b"), "a" * 80 + "!")

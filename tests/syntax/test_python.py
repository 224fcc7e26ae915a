import pytest

from topstitch.syntax.python import broken_syntax

NEWER = [
    "def g[T: int, *Ts](x: T): ...\n",
    "class G[\n    T = int,\n]: ...\n",
    "type Pair[T] = tuple[T, T]\n",
    "s = f'{d['k']} {'\\n'.join(v)}'\n",
    "s = f'{\n    a  # why\n}'\n",
    "s = t'{a}'\n",
]
FAULTS = [
    "def f():\nx = 1\n",
    "if a:\n    b\n  c\n",
    "x = (1\n",
    "return 1\n",
    "f(a=1, 2)\n",
    "f(a=1, a=2)\n",
    "else:\n    pass\n",
    "print 'x'\n",
    "x = f'{a'\n",
]


@pytest.mark.parametrize("newer", NEWER)
def test_newer_syntax_is_accepted_and_hides_no_fault(newer):
    assert broken_syntax("a.py", b"x = 1\n", newer.encode()) is None
    for fault in FAULTS:
        assert broken_syntax("a.py", newer.encode(), (newer + fault).encode()), fault


def test_fault_is_reported_with_its_own_line():
    before = NEWER[1] + NEWER[4]
    assert "line 7" in broken_syntax("a.py", before.encode(), f"{before}return\n".encode())


def test_file_that_the_compiler_never_took_is_judged_by_what_changed():
    before = b"try:\n    a\nexcept A, B:\n    b\n"
    assert broken_syntax("a.py", before, before + b"c = 1\n") is None
    assert broken_syntax("a.py", before, before + b"if c:\n    d\n      e\n")
    assert broken_syntax("a.py", before, before + b"c = (\n")


def test_other_files_are_not_judged():
    assert broken_syntax("a.jinja", b"", b"{% if") is None

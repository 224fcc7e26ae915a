import pytest

from tests.support.edits import edited
from topstitch.edits.rewrite import Rewrite

F = "app/a.py"
CALL = "log.info($$$ARGS)"
GUARD = Rewrite(F, CALL, f"if not compiling():\n    {CALL}")


@pytest.mark.parametrize(
    ("edit", "source", "expected"),
    [
        (
            GUARD,
            "def f():\n    log.info(\n        'é',  # why\n    )\n    return 1\n",
            "def f():\n    if not compiling():\n        log.info(\n            'é',  # why\n"
            "        )\n    return 1\n",
        ),
        (
            GUARD,
            "if a:\r\n    log.info('''x\r\n    y''')\r\n",
            "if a:\r\n    if not compiling():\r\n        log.info('''x\r\n    y''')\r\n",
        ),
        (Rewrite(F, CALL, f"flush()\n{CALL}"), "if a:\n  log.info()\n", None),
        (Rewrite(F, "f($A, $B)", "g($B, $A)"), "x = '😀' + f(1, h(2))", "x = '😀' + g(h(2), 1)"),
        (Rewrite(F, "f($A, $A)", "g($A)"), "f(a, a); f(a, b)", "g(a); f(a, b)"),
        (Rewrite(F, "f($A, $_)", "g($A, '$HOME')"), "f(a, b)", "g(a, '$HOME')"),
        (Rewrite(F, "f($$$A)", "f($$$A, safe=True)"), "f(a)", "f(a, safe=True)"),
        (Rewrite(F, "f($$$A)", "g($$$A, safe=True)"), "f()", "g(safe=True)"),
        (Rewrite(F, "f($$$A)", "g($$$A, safe=True)"), "f(\n  a,\n)", "g(a, safe=True)"),
        (Rewrite(F, "f($$$A)", "g(1, $$$A)"), "f()", "g(1, )"),
        (Rewrite(F, "$X.t()", "$X.t().copy()"), "y = a.b.t()", "y = a.b.t().copy()"),
        (Rewrite("a/a.c", "f($A)", "g($A)"), "int m() { f(1); }", "int m() { g(1); }"),
        (Rewrite("a/a.go", "f($A)", "g($A)"), "func m() { f(1) }\n", "func m() { g(1) }\n"),
        (Rewrite("a/a.rs", "f($A)", "g($A)"), "fn m() { f(1); }", "fn m() { g(1); }"),
        (Rewrite("a/a.js", "f($A)", "g($A)"), "f(1);", "g(1);"),
        (Rewrite("a/a.ts", "f($A)", "g($A)"), "let a: T = f(1);", "let a: T = g(1);"),
        (Rewrite(F, "f($$$A)", "g($$$A)"), "f(a  # c\n)", "g(a  # c\n)"),
        (Rewrite(F, "f($A, 0)", "f($A, 1)"), "f(a, 0)\nf(b, 2)\n", "f(a, 1)\nf(b, 2)\n"),
        (Rewrite(F, "f($A)", "g($A)", "B"), "f(1)\nclass B: f(2)", "f(1)\nclass B: g(2)"),
        (
            Rewrite(F, "f($A)", "x = g($A)\nh(x)"),
            "if a:\n  f(1)\n",
            "if a:\n  x = g(1)\n  h(x)\n",
        ),
        (
            Rewrite("app/k.cu", "int n = $N;", "long n = $N;"),
            "void f() { int n = 4; }",
            "void f() { long n = 4; }",
        ),
        (
            Rewrite("app/k.cu", "sync($A)", "wait($A)"),
            "void f() { sync(s); }",
            "void f() { wait(s); }",
        ),
    ],
)
def test_applies_once_and_is_then_present(edit, source, expected):
    expected = expected or "if a:\n  flush()\n  log.info()\n"
    outcome, text = edited(edit, source)
    assert (outcome.state, text) == ("applied", expected)
    outcome, text = edited(edit, expected)
    assert (outcome.state, text) == ("present", expected)


def test_upstreams_own_guard_counts_as_present():
    source = "if not compiling():  # not traced\n    log.info(\n        'x'\n    )\n"
    assert edited(GUARD, source)[0].state == "present"


@pytest.mark.parametrize(
    ("edit", "source", "note"),
    [
        (GUARD, "if a: log.info()\n", "not a statement on its own lines"),
        (GUARD, "log.info(); b()\n", "not a statement on its own lines"),
        (GUARD, "log.infos(1)\n", "| log.infos(1)"),
        (GUARD, "log.info()\nlog.info()\n", "2 time(s)"),
        (Rewrite(F, "f($A)", "g($A)", count=2), "f(f(1))\n", "inside another"),
        (Rewrite(F, "f($A)", "$A"), "g(1)\n", "matches nothing"),
        (Rewrite(F, "f($A)", "return $A"), "f(1)\n", "no longer parses"),
        (Rewrite(F, "if $C:\n  a()", "a()"), "if x:\n  a()\nelse:\n  b()\n", "matches nothing"),
        (Rewrite("app/k.cu", "f($A)", "g($A"), "int x = f(1);", "no longer parses"),
    ],
)
def test_conflicts(edit, source, note):
    outcome, text = edited(edit, source)
    assert (outcome.state, text) == ("conflict", source)
    assert note in outcome.notes[0]

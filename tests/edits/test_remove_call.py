import ast
import random

import pytest

from tests.support.edits import edited
from topstitch.edits.remove_call import RemoveCall


def removed(source, count=1, within=None, callee="log.info"):
    return edited(RemoveCall("app/a.py", callee, within, count), source)


@pytest.mark.parametrize(
    ("source", "count", "expected"),
    [
        ("a = 1\nlog.info(\n  'x',  # why\n)  # noqa\nb = 2\n", 1, "a = 1\nb = 2\n"),
        ("s = 'é日本😀'\nlog.info('ü😀')\nt = 'ß'\n", 1, "s = 'é日本😀'\nt = 'ß'\n"),
        ("s = '😀'; log.info('é'); t = 1\n", 1, "s = '😀'; t = 1\n"),
        ("# coding: latin-1\n\udce9 = 1\nlog.info()\n", 1, "# coding: latin-1\n\udce9 = 1\n"),
        ("\ufefflog.info()\nx = 1\n", 1, "\ufeffx = 1\n"),
        ("if a:\r\n  log.info()  # c\r\n  b()\r\n", 1, "if a:\r\n  b()\r\n"),
        ("if a:\n\t# c\n\tlog.info()\n\tlog.info()\n", 2, "if a:\n\t# c\n\tpass\n"),
        ("if a: log.info()\nelse: log.info(); b()\n", 2, "if a: pass\nelse: b()\n"),
        ("if a: log.info(); log.info()\nb()\n", 2, "if a: pass\nb()\n"),
        ("a(); \\\n  log.info()\nb()\n", 1, "a()\nb()\n"),
        ("a()\n(log\n  # c\n  .info())", 1, "a()\n"),
        ("match a:\n  case 1:\n    log.info()\n", 1, "match a:\n  case 1:\n    pass\n"),
        ("def f[T](x: T):\n  log.info(f'{x['k']}')\n", 1, "def f[T](x: T):\n  pass\n"),
        ("'log.info()'  # log.info()\nlog.info()\n", 1, "'log.info()'  # log.info()\n"),
    ],
)
def test_only_the_call_goes(source, count, expected):
    outcome, text = removed(source, count)
    assert (outcome.state, text) == ("applied", expected)
    assert removed(text, count)[0].state == "present"


@pytest.mark.parametrize(
    ("source", "note"),
    [
        ("x = log.info()\n", "value of the call on line 1 is used"),
        ("a and log.info()\n", "is used"),
        ("f = lambda: log.info()\n", "is used"),
        ("x = [*log.info()]\n", "is used"),
        ("async def f():\n  await log.info()\n", "is used"),
        ("log.info(n := 1)\nprint(n)\n", "assigns or yields"),
        ("log.info()\nlog.info()\n", "2 time(s) (line 1, 2)"),
        ("self.log.info()\n", "did you mean self.log.info?"),
        ("log.info_once()\n", "did you mean log.info_once?"),
        ("_log.info()\n", "did you mean _log.info?"),
        ("log.info_once(1)  # Was log.info(1).\n", "did you mean log.info_once?"),
        ("log.infos()\n", "did you mean log.infos?"),
    ],
)
def test_conflicts_change_nothing(source, note):
    outcome, text = removed(source)
    assert (outcome.state, text) == ("conflict", source)
    assert note in outcome.notes[0]


def test_within_picks_one_of_two_methods_of_the_same_name():
    method = "class {}:\n  @staticmethod\n  def apply():\n    {}\n"
    source = method.format("A", "log.info()") + method.format("B", "log.info()")
    assert removed(source, within="B.apply")[1] == (
        method.format("A", "log.info()") + method.format("B", "pass")
    )
    assert removed(source, within="apply")[0].state == "conflict"
    outcome, _ = removed(source, within="B.aply")
    assert outcome.state == "missing"
    assert "did you mean B.apply?" in outcome.notes[0]


def test_nested_functions_of_one_name_count_their_call_once():
    source = "class A:\n  def f():\n    def f():\n      log.info()\n"
    assert removed(source, within="f")[0].state == "applied"


def random_block(rng, depth):
    simple = ["log.info('é')", "log.info(\n1,  # 😀\n)", "(log.info())", "x = '日'", "other()"]

    def line():
        separator = rng.choice(["; ", ";", " ; \\\n "])
        tail = rng.choice(["", ";", "  # ü", " "])
        return separator.join(rng.choices(simple, k=rng.randint(1, 3))) + tail + "\n"

    indent, text = "  " * depth, ""
    for _ in range(rng.randint(1, 3)):
        head = rng.choice(["if a:", "while a:", "def f():", "with a:"])
        shape = rng.randrange(4 if depth < 3 else 2)
        if shape < 2:
            text += indent + (f"{head} " if shape else "") + line()
        else:
            text += f"{indent}{head}\n{random_block(rng, depth + 1)}"
        text += rng.choice(["", "", "\n", f"{indent}# note\n"])
    return text


def test_random_programs_agree_with_removal_from_pythons_own_tree():
    rng = random.Random(1)
    for _ in range(300):
        source = "log.info()\n" + random_block(rng, 0)
        source = source.replace("\n", rng.choice(["\n", "\r\n"]))
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if hasattr(node, "body"):
                kept = [s for s in node.body if not ast.unparse(s).startswith("log.info")]
                node.body = kept or ([] if node is tree else [ast.Pass()])
        outcome, text = removed(source, source.count("log.info"))
        assert outcome.state == "applied", (source, outcome.notes)
        assert ast.dump(ast.parse(text)) == ast.dump(tree), source

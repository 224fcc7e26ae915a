"""What the merge settles beyond Git's, and what it leaves to a person."""

import pytest

from tests.support.merges import function, merged, texts

LOAD, SAFE = "weights = load(path, device)", "weights = load(path, device, safe=True)"
FP8 = "weights = load(path, device, dtype=FP8)"
NOTE = 'note = """a\n     b"""'
SETTLED = {
    "a comment": (
        function("return x  # New words"),
        function("return x + 1  # New words"),
        function("return x  # Old words"),
        function("return x + 1  # New words"),
    ),
    "a docstring": (
        function('"""One.', "", "Two.", '"""', "return x"),
        function('"""One.', "", "Two, fixed.", '"""', "return x + 1"),
        function('"""One."""', "return x"),
        None,
    ),
    "neighbours": (
        function("a = 2", "return x"),
        function("a = 2", "return x + 1"),
        function("a = 1", "return x"),
        function("a = 1", "return x + 1"),
    ),
    "imports": (
        "from m import a, b, new\n\nprint(a, b)\n",
        "from m import a, b, c, new\n\nprint(a, b, c)\n",
        "from m import b, a\n\nprint(a, b)\n",
        "from m import b, a\nfrom m import c\n\nprint(a, b, c)\n",
    ),
    "an import that the fix removes": (
        "import a\nimport bad\nimport new\n",
        "import a\nimport new\n",
        "import bad\nimport a\n",
        "import a\n",
    ),
    "formatting": (
        function('return g(x, "a")'),
        function('return g(x, "b")'),
        function("return g(x,", "         'a')"),
        function('return g(x, "b")'),
    ),
    "a new function beside one that the base lacks": (
        f"{function('pass')}\n{function('pass', name='g')}",
        f"{function('pass')}\n{function('pass', name='g')}\n{function('pass', name='h')}",
        function("pass"),
        f"{function('pass')}\n{function('pass', name='h')}",
    ),
    "a new function with the decorator of one that the base has there": (
        function("pass"),
        f"{function('pass')}@contextmanager\n{function('yield', name='h')}",
        f"{function('pass')}@contextmanager\n{function('yield', name='g')}",
        f"{function('pass')}@contextmanager\n{function('yield', name='g')}"
        f"@contextmanager\n{function('yield', name='h')}",
    ),
    "a statement that upstream put into a block": (
        function("with lock:", f"    {LOAD}", "return x"),
        function("with lock:", "    # Why", f"    {NOTE}", f"    {SAFE}", "return x"),
        function(LOAD, "return x"),
        function("# Why", NOTE, SAFE, "return x"),
    ),
    "a statement under another condition": (
        function("if is_big(x):", f"    {LOAD}"),
        function("if is_big(x):", "    check()", f"    {SAFE}"),
        function("if _is_big(x):", f"    {LOAD}"),
        function("if _is_big(x):", "    check()", f"    {SAFE}"),
    ),
    "a condition at another depth": (
        function("with lock:", "    if x.is_ready and x.is_large:", "        a()"),
        function("with lock:", "    if x.is_ready or x.is_large:", "        a()"),
        function("if x.is_ready and x.is_large:", "    b()"),
        function("if x.is_ready or x.is_large:", "    b()"),
    ),
    "a statement that the fix only wraps anew": (
        function("g(x, 2)", "a()", "b()", "return x"),
        function("g(x,", "  2)", "a()", "b()", "return x + 1"),
        function("g(x, 1)", "a()", "b()", "return x"),
        function("g(x, 1)", "a()", "b()", "return x + 1"),
    ),
}


@pytest.mark.parametrize("case", SETTLED)
def test_conflicts_that_change_different_code_are_settled(case):
    *sides, expected = SETTLED[case]
    assert merged(*sides, settling=False).unresolved
    result = merged(*sides)
    assert result.settled
    assert texts(result)["a"] == expected if expected else "return x + 1" in texts(result)["a"]


LEFT = {
    "an argument that would take another's position": (
        function("return load(", "    path,", "    device,", ")"),
        function("return load(", "    path,", "    device,", "    dtype,", ")"),
        function("return load(", "    path,", ")"),
    ),
    "the same line": (function("return x + 2"), function("return x + 3"), function("return x")),
    "a string that is no docstring": (
        'T = """\n# two\n"""\n',
        'T = """\n# fixed\n"""\n',
        'T = """\n# one\n"""\n',
    ),
    "two insertions": ("a = 1\n", "a = 1\nb = 2\n", "a = 1\nb = 3\n"),
    "a line for a block that the base lacks": (
        function("if x:", "    a()", "if y:", "    b()"),
        function("if x:", "    a()", "if y:", "    b()", "    c()"),
        function("if x:", "    a()"),
    ),
    "a line for a function that the base lacks": (
        function("a()") + function("b()", name="g"),
        function("a()") + function("b()", "c()", name="g"),
        function("a()"),
    ),
    "a statement that upstream has twice": (
        function("if x:", f"    {LOAD}", "    a()", "else:", f"    {LOAD}"),
        function("if x:", f"    {SAFE}", "    a()", "else:", f"    {LOAD}"),
        function(LOAD),
    ),
    "a statement that the base has twice": (
        function("with lock:", f"    {LOAD}"),
        function("with lock:", f"    {SAFE}"),
        function(LOAD, "a()", LOAD),
    ),
    "a statement in the other branch": (
        function("with lock:", "    if x:", f"        {LOAD}"),
        function("with lock:", "    if x:", f"        {SAFE}"),
        function("if x:", "    a()", "else:", f"    {LOAD}"),
    ),
    "a jump for a loop that the base lacks": (
        function("for path in x:", f"    {LOAD}"),
        function("for path in x:", "    if not path:", "        return", f"    {SAFE}"),
        function(LOAD),
    ),
    "a statement that the base has added itself": (
        function("with lock:", f"    {LOAD}"),
        function("with lock:", f"    {LOAD}", "    check(weights)"),
        function(LOAD, "a()", "check(weights)"),
    ),
    "a step that the base lacks, in the midst of a rewrite": (
        function(LOAD, "strip(weights)", "return sum(weights) / len(weights)"),
        function(SAFE, "strip(weights)", "return mean(weights)"),
        function(LOAD, "return sum(weights) / len(weights)"),
    ),
    "the removal of what a line that the base lacks has replaced": (
        function("g(", "    old_buffers(),", "    new_buffers,", ")"),
        function("g(", "    new_buffers,", ")"),
        function("g(", "    old_buffers(),", ")"),
    ),
    "a statement for a branch that the base lacks": (
        function("if x.is_fp8:", f"    {LOAD}", "else:", "    stream()"),
        function("if x.is_fp8:", f"    {FP8}", "else:", "    stream()"),
        function(LOAD),
    ),
    "a statement under the opposite condition": (
        function("if x.is_fp8:", f"    {LOAD}"),
        function("if x.is_fp8:", f"    {FP8}"),
        function("if not x.is_fp8:", f"    {LOAD}"),
    ),
    "a statement under a test for another value": (
        function("if x == 'fp8':", f"    {LOAD}"),
        function("if x == 'fp8':", f"    {FP8}"),
        function("if x == 'int8':", f"    {LOAD}"),
    ),
    "a statement in a branch that upstream has besides": (
        function("if x.is_fp8:", f"    {LOAD}", "if x.is_int8:", "    b()"),
        function("if x.is_fp8:", f"    {FP8}", "if x.is_int8:", "    b()"),
        function("if x.is_int8:", f"    {LOAD}"),
    ),
    "a step that would get into a loop": (
        function(LOAD),
        function(SAFE, "device.close()"),
        function("for path in x:", f"    {LOAD}"),
    ),
    "an exception for a handler that the base lacks": (
        function("try:", f"    {LOAD}", "except KeyError:", "    b()"),
        function("try:", "    if x: raise KeyError", f"    {SAFE}", "except KeyError:", "    b()"),
        function(LOAD),
    ),
    "an extracted function's parameter, which its caller has with another value": (
        function("g(x.draft)", "b()") + function("open_it()", LOAD, name="g"),
        function("g(x.draft)", "b()") + function("open_it()", "weights = load(x)", name="g"),
        function("open_it()", LOAD, "b()"),
    ),
    "an extracted function's new variable, which its caller uses": (
        function("n = 1", "g(x)", "b(n)") + function("open_it()", LOAD, name="g"),
        function("n = 1", "g(x)", "b(n)") + function("open_it()", "n = 2", SAFE, name="g"),
        function("n = 1", "open_it()", LOAD, "b(n)"),
    ),
    "a new function with the statements that an unrelated one had": (
        function("open_it()", "stream()") + function("open_it()", LOAD, name="load_fp8"),
        function("open_it()", "stream()") + function("open_it()", FP8, name="load_fp8"),
        function("open_it()", LOAD),
    ),
    "decorators from both sides": (
        function("pass"),
        f"@property\n{function('pass')}",
        f"@property\n@cache\n{function('pass')}",
    ),
    "an inner function and its call, amid code that the base has otherwise": (
        function("a()", "b()"),
        function("a()", "def g(y): pass", "x = g(x)", "b()"),
        function("use(x)"),
    ),
    "a short step that the base has a line further on": (
        function("a()", "b()"),
        function("a()", "x += 1", "b()"),
        function("a()", "b(1)", "x += 1"),
    ),
    "an import that must follow other code": (
        "import a\nimport n\n\nsetup()\n",
        "import a\nimport c\nimport n\n\nsetup()\nimport late\n",
        "import a\nimport m\n\nsetup()\n",
    ),
    "an import that the fix moves below other code": (
        "import cycle\nimport n\n\nX = 1\nsetup()\n",
        "import n\n\nX = 2\nsetup()\nimport cycle\n",
        "import cycle\nimport m\n\nX = 1\nsetup()\n",
    ),
    "one name from two modules": (
        "import a\n",
        "import a\nfrom b import f\n",
        "import a\nfrom c import f\n",
    ),
    "a patch of which nothing would be left": ("a = 2\n", "a = 2  # Why\n", "a = 1\n"),
}


@pytest.mark.parametrize("case", LEFT)
def test_other_conflicts_stay(case):
    assert merged(*LEFT[case]).unresolved == ("app/a.py",)


def test_an_import_that_the_fix_relies_on_is_brought():
    rest = "\nA = 1\nB = 2\n\n"
    before, after = (f"import os\nimport sys\n{rest}{function(it)}" for it in ("x", "sys.exit(x)"))
    result = merged(before, after, f"import os\n{rest}{function('x')}")
    assert texts(result) == {"a": after}


CLAMP = function("low, high = 0, 9", "return max(low, x)", name="clamp")
FIXED = CLAMP.replace("max(low, x)", "min(max(low, x), math.floor(high))")
OTHER = "".join(f"{name} = {name!r}\n" for name in ("first", "second", "third", "fourth", "fifth"))


def test_a_moved_function_is_fixed_where_the_base_has_it():
    result = merged(
        {"new": CLAMP, "old": OTHER},
        {"new": f"import math\n{FIXED}", "old": OTHER},
        {"old": OTHER + CLAMP},
    )
    assert texts(result) == {"old": f"import math\n{OTHER}{FIXED}"}


def test_a_conflict_in_a_moved_function_is_marked_where_the_base_has_it():
    onto = {"old": OTHER + CLAMP.replace("low, x", "x, low")}
    result = merged({"new": CLAMP, "old": OTHER}, {"new": FIXED, "old": OTHER}, onto)
    assert (result.unresolved, list(result.files)) == (("app/old.py",), ["app/old.py"])


@pytest.mark.parametrize(
    ("before", "after", "there"),
    [
        ("from app.fast import max\n", "from app.exact import max\n", "from app.fast import max\n"),
        ("", "import math\n", "from triton import math\n"),
        ("math = Exact()\n", "math = Exact()\n", "math = Fast()\n"),
        ("", "import math\nimport plugin\n", ""),
    ],
)
def test_a_moved_function_is_not_fixed_among_other_globals(before, after, there):
    old = there + OTHER * 3
    sides = {"new": before + CLAMP, "old": old}, {"new": after + FIXED, "old": old}
    assert merged(*sides, {"old": old + CLAMP}).unresolved


def test_a_function_that_was_copied_is_not_taken_for_moved():
    old = {"old": OTHER + CLAMP}
    assert merged({"new": CLAMP, **old}, {"new": FIXED, **old}, old).unresolved == ("app/new.py",)


def test_a_function_that_was_extracted_is_fixed_where_the_base_has_its_statements():
    caller = function("a()", "helper(x)", "b()")
    before, after = (caller + function("open_it()", it, name="helper") for it in (LOAD, SAFE))
    unlike = function("a()", LOAD, "b()", "c()")

    result = merged(before, after, function("a()", "if x:", "    open_it()", f"    {LOAD}", "b()"))

    assert texts(result) == {"a": function("a()", "if x:", "    open_it()", f"    {SAFE}", "b()")}
    assert "`helper` of app/a.py in `f`" in result.moved[0]
    assert merged(before, after, unlike).unresolved

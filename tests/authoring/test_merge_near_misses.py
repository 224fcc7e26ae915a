"""Merges that are settled, each beside similar ones that must stay conflicts."""

import pytest

from tests.support.merges import function, merged, texts

LOAD, SAFE = "weights = load(path, device)", "weights = load(path, device, safe=True)"


def under(header, other):
    """The three sides of a fix to a statement whose block begins otherwise in the base."""
    locked = ["with lock:", *(f"    {line}" for line in header.splitlines())]
    before, after = (function(*locked, f"        {line}") for line in (LOAD, SAFE))
    return before, after, function(*other.splitlines(), f"    {LOAD}")


@pytest.mark.parametrize(
    ("upstream", "base"),
    [
        ("if x.is_fp8:", "if x._is_fp8:"),
        ("if x.is_fp8:", "if x.is_fp8 and x.is_large:"),
        ("if x.is_fp8 or x.is_int8:", "if x.is_fp8:"),
        ("if a and b:", "if b and a:"),
        ("if a and b:\n    pass\nelse:", "if a:\n    pass\nelse:"),
    ],
)
def test_a_fix_is_made_under_a_condition_that_implies_upstreams(upstream, base):
    *_, onto = sides = under(upstream, base)
    assert texts(merged(*sides)) == {"a": onto.replace(LOAD, SAFE)}


@pytest.mark.parametrize(
    ("upstream", "base"),
    [
        ("if x.is_fp8:", "if x.is_int8:"),
        ("if draft.is_fp8:", "if target.is_fp8:"),
        ("if x.size > limit:", "if x.size < limit:"),
        ("if x.is_fp8 and x.is_large:", "if x.is_fp8:"),
        ("if x.is_fp8:", "if x.is_fp8 or x.is_int8:"),
        ("if a and b:", "if a or b:"),
        ("if a:\n    pass\nelse:", "if a and b:\n    pass\nelse:"),
        ("try:\n    pass\nexcept KeyError:", "try:\n    pass\nexcept OSError:"),
    ],
)
def test_a_fix_is_not_made_under_a_condition_that_may_hold_in_other_cases(upstream, base):
    assert merged(*under(upstream, base)).unresolved


def test_imports_that_a_fix_swaps_are_swapped_in_the_base():
    result = merged(
        "import torch\nimport newer\nimport setup_env\n\nA = 1\n",
        "import setup_env\nimport torch\nimport newer\n\nA = 2\n",
        "import torch\nimport older\nimport setup_env\n\nA = 1\n",
    )
    assert texts(result) == {"a": "import older\nimport setup_env\nimport torch\n\nA = 2\n"}


def test_imports_are_not_swapped_across_code_that_the_base_has_between_them():
    assert merged(
        "import torch\nimport newer\nimport setup_env\n\nA = 1\n",
        "import setup_env\nimport torch\nimport newer\n\nA = 2\n",
        "import torch\nimport older\ntorch.init()\nimport setup_env\n\nA = 1\n",
    ).unresolved


def test_the_order_of_imports_that_a_fix_leaves_is_the_bases():
    result = merged(
        "import a\nimport b\n", "import a\nimport b\nimport c\n", "import b\nimport a\n"
    )
    assert texts(result)["a"].startswith("import b\n")


def test_a_statement_is_added_beside_an_absent_one_although_both_pass_arguments():
    absent, added = ("warn(", "    x,", ")"), ("limit(", "    x.timeout,", ")")
    result = merged(function("a()", *absent), function("a()", *absent, *added), function("a()"))
    assert texts(result) == {"a": function("a()", *added)}


def test_an_argument_is_not_added_below_one_that_the_base_lacks_on_the_calls_first_lines():
    assert merged(
        function("return load(path,", "    device,", ")"),
        function("return load(path,", "    device,", "    dtype,", ")"),
        function("return read(path,", ")"),
    ).unresolved


def signed(types):
    before, after = (f"def f(x: list[int] | None{it}) -> dict[str, int]:\n" for it in ("", ", y=0"))
    return [f"{line}    pass\n" for line in (before, after, f"def f(x: {types}:\n")]


@pytest.mark.parametrize(
    "types",
    ["Optional[List[int]]) -> Dict[str, int]", "Union[list[int], None]) -> dict[str, int]"],
)
def test_types_that_are_only_spelled_otherwise_are_no_conflict(types):
    _, after, _ = sides = signed(types)
    assert texts(merged(*sides)) == {"a": after}


@pytest.mark.parametrize(
    "types",
    [
        "List[int]) -> Dict[str, int]",
        "Optional[List[str]]) -> Dict[str, int]",
        "Optional[List[int]] = None) -> Dict[str, int]",
    ],
)
def test_other_types_and_defaults_are_a_conflict(types):
    assert merged(*signed(types)).unresolved


@pytest.mark.parametrize(("above", "is_settled"), [(LOAD, True), ("weights = None", False)])
def test_a_short_condition_is_known_by_the_statement_above_it(above, is_settled):
    result = merged(
        function(LOAD, "if x.mla:", "    split(x.size)"),
        function(LOAD, "if x.mla or x.sparse:", "    split(x.size)"),
        function(above, "if x.mla:", "    split(x._size)"),
    )
    if is_settled:
        assert texts(result) == {"a": function(LOAD, "if x.mla or x.sparse:", "    split(x._size)")}
    else:
        assert result.unresolved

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


def test_a_name_that_both_sides_use_is_not_taken_for_its_private_twin():
    sides = under("if x._graph:", "if x.graph:")
    assert merged(*(f"{side}    return x.graph\n" for side in sides)).unresolved


@pytest.mark.parametrize(
    ("base", "is_settled"), [("if b and a:", True), ("if a and b and c:", False)]
)
def test_a_statement_is_not_added_at_the_edge_of_a_narrower_branch(base, is_settled):
    before, _, onto = under("if a and b:", base)
    after = before.replace(LOAD, f"{SAFE}\n            x.ready.set()")
    assert bool(merged(before, after, onto).unresolved) != is_settled


def imports(names, value=1):
    return "".join(f"import {name}\n" for name in names.split()) + f"\nA = {value}\n"


def test_imports_that_a_fix_swaps_are_swapped_in_the_base_and_no_others():
    result = merged(
        imports("torch triton setup_env"),
        imports("setup_env torch triton", 2),
        imports("torch triton setup_env older"),
    )
    assert texts(result) == {"a": imports("setup_env torch triton older", 2)}


def test_imports_are_not_swapped_across_one_that_only_the_base_has():
    assert merged(
        imports("torch newer setup_env"),
        imports("setup_env torch newer", 2),
        imports("torch older setup_env"),
    ).unresolved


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
def test_types_that_are_only_spelled_otherwise_keep_the_bases_spelling(types):
    *_, onto = sides = signed(types)
    assert texts(merged(*sides)) == {"a": onto.replace(") ->", ", y=0) ->")}


def test_a_type_that_the_fix_respells_has_the_fixs_spelling():
    before, after, onto = (
        f"def f(x: {it}):\n    pass\n"
        for it in ("Lock | None", "Optional[Lock]", "Union[Lock, None]")
    )
    assert texts(merged(before, after, onto)) == {"a": after}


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


@pytest.mark.parametrize(
    "block",
    [
        ["    warn(UNSUPPORTED)"],
        ["    raise Unsupported(split, x.size)"],
        ["    split(x._size)", "elif x.sparse:", "    gather(x)"],
    ],
    ids=["other code", "an exit", "one more branch"],
)
def test_a_condition_is_not_changed_above_other_blocks(block):
    assert merged(
        function(LOAD, "if x.mla:", "    split(x.size)"),
        function(LOAD, "if x.mla or x.sparse:", "    split(x.size)"),
        function(LOAD, "if x.mla:", *block),
    ).unresolved

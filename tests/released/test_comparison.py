"""What the comparison with a release lets through, and what it says when it does not."""

from typing import Literal

import click
import pytest

from tests.released.command_line import command_line
from tests.released.json_keys import keys_of
from tests.released.python_api import parameters, value
from tests.released.snapshots import breaks


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0: None, []),
        (lambda a=0, b=1, c=2: None, []),
        (lambda a, b=1: None, ["f(c) was removed or renamed"]),
        (lambda a, b=1, *, c=2, new: None, ["f(new) is now required"]),
        (lambda a, b=5, *, c=2: None, ["f(b) changed its default from '1' to '5'"]),
        (lambda a, new=0, b=1, *, c=2: None, ["f(b) changed its position from 1 to 2"]),
        (lambda a, *, b=1, c=2: None, ["f(b) changed its position from 1 to None"]),
        (lambda a, /, b=1, *, c=2: None, ["f(a) changed its keyword from True to None"]),
    ],
)
def test_parameters(current, expected):
    released = {"f": {}, **parameters("f", lambda a, b=1, *, c=2: None)}
    assert breaks(released, {"f": {}, **parameters("f", current)}) == expected


def test_a_new_function_may_require_parameters():
    assert breaks({"f": {}}, {"f": {}, "g": {}, **parameters("g", lambda a: None)}) == []


def test_a_value_may_be_added_but_not_removed():
    released = value("f()", list[Literal["a", "b"] | None])
    assert breaks(released, value("f()", tuple[Literal["a", "b", "c"], ...])) == []
    assert breaks(released, value("f()", list[Literal["a"]])) == ["f()[] lost 'b' from its values"]


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ({"a": [{"b": {"c": 2.5}, "new": 1}]}, []),
        ({"a": [{"b": None}, {"b": {"c": None}}]}, []),
        ({"a": [{"renamed": {"c": 1}}]}, ["$.a[].b was removed or renamed"]),
        ({"a": [{"b": {"c": "1"}}]}, ["$.a[].b.c changed its type from 'number' to 'string'"]),
    ],
)
def test_json_keys(current, expected):
    assert breaks(keys_of("$", {"a": [{"b": {"c": 1}}]}), keys_of("$", current)) == expected


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ([click.Option(["-t", "--to", "renamed"]), click.Option(["--new"])], []),
        ([click.Option(["--to"])], ["topstitch -t was removed or renamed"]),
        (
            [click.Option(["-t", "--to"]), click.Argument(["new"])],
            ["topstitch <argument 1> is now required"],
        ),
    ],
)
def test_flags(current, expected):
    released = command_line(click.Command("any", params=[click.Option(["-t", "--to"])]))
    assert breaks(released, command_line(click.Command("any", params=current))) == expected

"""Classes and attribute names that code chooses as it runs. Python itself says which calls work."""

from textwrap import dedent

import pytest

from tests.support.findings import checked, listed

KINDS = """
from dataclasses import dataclass
from typing import Generic, TypeVar

class Note:
    @classmethod
    def blank(cls):
        return cls

@dataclass
class Bill(Note):
    cents: int = 0

class Coupon(Note):
    def __init__(self, code): ...

@dataclass
class Unrelated:
    euros: int

T = TypeVar(
    "T",
    bound=Note,
)

class Printer(Generic[T]):
    kind: type[T]
"""
HOLDERS = {
    "a type variable": """
        class Till(Printer[Bill]):
            kind = Bill
        class Drawer(Printer[T]):
            def make(self):
                return self.kind(ARGUMENTS)
        Drawer.make(Till())
    """,
    "a parameter": "def make(kind: type[Note]):\n    return kind(ARGUMENTS)\nmake(Bill)",
    "a result": "def pick() -> type[Note]:\n    return Bill\nkind = pick()\nkind(ARGUMENTS)",
    "its own class": """
        class Slip:
            @classmethod
            def make(cls):
                return cls(ARGUMENTS)
            def again(self):
                return type(self)(ARGUMENTS)
        class Receipt(Slip):
            def __init__(self, cents): ...
        Receipt.make().again()
    """,
}


def runs(code):
    try:
        exec(code, {"__name__": __name__})
    except (TypeError, AttributeError):
        return False
    return True


@pytest.mark.parametrize("code", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("arguments", ["cents=1", "1", "euros=1", "1, 2, 3"])
def test_a_held_class_may_be_any_subclass(project, code, arguments):
    code = KINDS + dedent(code).replace("ARGUMENTS", arguments)

    found = listed(checked(project, {}, {"shop/till.py": code}))

    assert runs(code) == (arguments in ("cents=1", "1"))
    assert runs(code) != bool(found), found


@pytest.mark.parametrize("call", ["Note(cents=1)", "kind = Note\nkind(cents=1)"])
def test_a_class_that_is_known_is_held_to_its_own_constructor(project, call):
    (found,) = listed(checked(project, {}, {"shop/till.py": KINDS + call}))

    assert "`cents` does not match" in found


SETTINGS = [
    'setattr(self, f"{name}_total", 0)',
    'setattr(self, name + "_total", 0)',
    'setattr(self, "%s_total" % name, 0)',
    'self.__setattr__("{}_total".format(name), 0)',
    'key = f"{name}_total"; setattr(self, key, 0)',
]
TILL = """
class Base:
    def __init__(self):
        for name in ("net", "gross"):
            {setting}
    {fallback}
class Other:
    def __init__(self):
        for name in ("net", "gross"):
            {other}
class Till(Base):
    def read(self):
        return self.{member}
Till().read()
"""
FALLBACK = "def __getattr__(self, name): return vars(self).get(name) or object().absent"


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("member", ["net_total", "tax_total", "net_sum"])
def test_an_attribute_may_have_a_name_that_is_put_together(project, setting, member):
    other = 'setattr(self, f"{name}_sum", 0)'
    code = TILL.format(setting=setting, member=member, fallback="", other=other)

    found = listed(checked(project, {}, {"shop/till.py": code}))

    assert runs(code) == (member == "net_total")
    assert runs(code) != bool(found), found


@pytest.mark.parametrize("member", ["net_total", "tax_total"])
def test_so_may_that_of_an_object_with_getattr(project, member):
    code = TILL.format(setting=SETTINGS[0], member=member, fallback=FALLBACK, other="pass")

    found = listed(checked(project, {}, {"shop/till.py": code}))

    assert runs(code) == (member == "net_total")
    assert runs(code) != bool(found), found

"""Python that applies cleanly and cannot work, and Python that only looks that way."""

import pytest

from tests.support.findings import CONFIG, SITE, checked, installed, listed, only_patch, overwriting
from tests.support.python_images import debian_python

KINDS = """
    from dataclasses import dataclass

    LIMIT = 3

    class Basket:
        def __init__(self, owner):
            self.owner = owner

        def add(self, item, count=1):
            return item

    @dataclass
    class Price:
        cents: int

    def total(basket, /, tax, *, rounded=False):
        return 0
"""
ENVS = """
    from typing import TYPE_CHECKING

    if TYPE_CHECKING:
        SHOP_PORT: int = 80

    settings = {"SHOP_PORT": lambda: 80, "SHOP_HOST": lambda: ""}

    def __getattr__(name):
        return settings[name]()
"""
BASE = {
    "shop/kinds.py": KINDS,
    "shop/envs.py": ENVS,
    "shop/till.py": "",
    "shop/_C.abi3.so": "ELF",
    "shop/made.py": "globals().update(made=1)\n",
    "shop/lazy.py": "from bank import LazyLoader\nnp = LazyLoader('np', globals(), 'numpy')\n",
    "shop/starred.py": "from shop._C import *\n",
    "shop/parts/__init__.py": "from shop.kinds import *\n",
    "shop/parts/scale.py": "",
}
NEIGHBOUR = installed("bank", {"bank/__init__.py": "def pay(amount): ...\n"})

FAULTS = {
    "from shop.kinds import Cart": "unresolved-import 1 `shop.kinds` has no `Cart`",
    "def f():\n  from .kinds import Cart": "unresolved-import 2 `shop.kinds` has no `Cart`",
    "from shop.parts import Cart": "unresolved-import 1 `shop.parts` has no `Cart`",
    "from shop.lazy import Cart": "unresolved-import 1 `shop.lazy` has no `Cart`",
    "conversion = id\nif conversion(1):\n  from .kinds import Cart": "unresolved-import 3 `shop",
    "import sys\nif sys.version_info >= (3, 9):\n  from .kinds import Cart": "unresolved-import 3 ",
    "from .kinds import total\ndef f(gpu):\n  if gpu.is_available:\n    total(1)": "bad-call 4 ",
    "import typing\nif typing.TYPE_CHECKING: ...\nelse:\n  import shop.no": "unresolved-import 4 ",
    "import typing\nif not typing.TYPE_CHECKING:\n  import shop.no": "unresolved-import 3 there",
    "try:\n  from .kinds import Cart\nexcept Exception:\n  raise": "unresolved-import 2 `shop",
    "from . import carts": "unresolved-import 1 `shop` has no `carts`",
    "import shop.carts": "unresolved-import 1 there is no module `shop.carts`",
    "from .carts import Cart": "unresolved-import 1 there is no module `shop.carts`",
    "from shop.carts import *": "unresolved-import 1 there is no module `shop.carts`",
    "from bank import refund": "unresolved-import 1 `bank` has no `refund`",
    "from typing import TypeIs": "unresolved-import 1 `typing` has no `TypeIs` in Python 3.12",
    "from shop.kinds import Cart  # type: ignore": "unresolved-import 1 `shop.kinds` has no `Cart`",
    "try:\n  from shop.kinds import Cart\nexcept OSError: pass": "unresolved-import 2 `shop.kinds`",
    "try:\n  def f():\n    import shop.carts\nexcept ImportError: pass": "unresolved-import 3 ",
    "def f():\n  return os.sep": "unresolved-name 2 `os` is not defined",
    "def f(x: Cart): ...": "unresolved-name 1 `Cart` is not defined",
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n  from shop.kinds import Basket\n"
    "def f():\n  return Basket(1)": "unresolved-name 5 `Basket` is defined only under `TYPE_CHE",
    "from shop import kinds\nkinds.MOST": "missing-attribute 2 `shop.kinds` has no `MOST`",
    "import shop.kinds\nshop.kinds.MOST": "missing-attribute 2 `shop.kinds` has no `MOST`",
    "from shop.kinds import total\ntotal(1)": "bad-call 2 no argument provided for required",
    "from shop.kinds import total\ntotal(1, 2, 3)": "bad-call 2 too many positional arguments",
    "from shop.kinds import total\ntotal(1, 2, tax=2)": "bad-call 2 multiple values provided",
    "from shop.kinds import total\ntotal(tax=1, basket=1)": "bad-call 2 positional-only",
    "from shop.kinds import total\ntotal(1, 2, net=1)": "bad-call 2 argument `net` does not match",
    "from shop.parts import Basket\nBasket(1, size=2)": "bad-call 2 argument `size`",
    "from shop.kinds import Price\nPrice(1, currency=2)": "bad-call 2 argument `currency`",
    "from shop.kinds import Basket\ndef f(b: Basket):\n  b.add(1, free=1)": "bad-call 3 argument",
    "from shop.kinds import Basket\nclass B(Basket):\n  def __init__(self):\n"
    "    super().__init__()": "bad-call 4 no argument provided for required parameter `owner`",
    "import bank\nbank.pay(1, instant=True)": "bad-call 2 argument `instant`",
    "def f[T = int](): ...": "syntax 1 cannot set default type for a type parameter on Python 3.12",
}


@pytest.mark.parametrize(("code", "expected"), FAULTS.items(), ids=range(len(FAULTS)))
def test_what_cannot_work_is_an_error(project, code, expected):
    kind, line, message = expected.split(" ", 2)

    (finding,) = listed(checked(project, BASE, {"shop/till.py": code}, NEIGHBOUR))

    assert finding.startswith(f"error {kind} shop/till.py:{line} {message}")


SOUND = """
    from __future__ import annotations
    import contextlib, os, sys, typing
    from typing import TYPE_CHECKING
    import bank, shop.parts.scale
    from shop import _C, envs, kinds, parts
    from shop._C import anything
    from shop.kinds import Basket, Price, total
    from shop.parts import LIMIT, scale
    from os import _exit

    if TYPE_CHECKING:
        from shop.kinds import Cart
        from shop.carts import Trolley
    if typing.TYPE_CHECKING:
        import nowhere
    try:
        from shop.kinds import Wagon
    except ImportError:
        Wagon = None
    try:
        from shop.kinds import LIMIT as MOST
    except (ImportError, OSError):
        from shop.old_kinds import MOST
    with contextlib.suppress(ModuleNotFoundError):
        import shop.carts
    if sys.version_info >= (3, 13):
        from typing import TypeIs
    if hasattr(kinds, "Cart"):
        kinds.Cart()
    try:
        total(1, 2, net=True)
    except TypeError:
        total(1, 2)
    try:
        unicode
    except NameError:
        pass

    def early():
        if not hasattr(kinds, "Sack"):
            return
        from shop.kinds import Sack

    def f(cart: Cart, other: "Trolley", *args, **options) -> Cart:
        mismatch: int = total("no basket", tax=[])
        Basket(*args, **options).add(1, count="many")
        return _C.op(envs.SHOP_PORT, envs.SHOP_HOST, Price("free"), parts.Basket(1), __file__)
"""


def test_guards_compiled_modules_and_type_mismatches_are_no_findings(project):
    patch = checked(project, BASE, {"shop/till.py": SOUND}, NEIGHBOUR)

    assert (listed(patch), patch["not_judged"]) == ([], [])


def test_a_setting_that_a_module_hides_behind_getattr_gets_a_warning(project):
    code = "import shop.envs as envs\nenvs.SHOP_PORT, envs.SHOP_TLS\n"

    (finding,) = listed(checked(project, BASE, {"shop/till.py": code}))

    assert finding.startswith("warning missing-attribute shop/till.py:2 `shop.envs` has no `SHOP_T")


def test_an_attribute_that_a_class_never_sets_gets_a_warning(project):
    code = "from shop.kinds import Basket\ndef f(b: Basket):\n  return b.owner, b.colour\n"

    assert listed(checked(project, BASE, {"shop/till.py": code})) == [
        "warning missing-attribute shop/till.py:3 `Basket` has no attribute `colour`"
    ]


@pytest.mark.parametrize(
    ("code", "unseen"),
    [
        ("if id(1):\n  import torch", "`torch`, not in the image but seemingly optional"),
        ("from shop.made import made", "`shop.made.made`, which may be defined at run time"),
        ("from shop.starred import op", "`shop.starred.op`, which may be defined at run time"),
        ("from shop._C import *\nop()", "`op`, which may be defined at run time"),
        ("import shop._C.ops", "`shop._C.ops`, which shop._C may provide as it runs"),
    ],
)
def test_what_cannot_be_seen_is_not_judged(project, code, unseen):
    patch = checked(project, BASE, {"shop/till.py": code})

    assert (listed(patch), patch["not_judged"]) == ([], [unseen])


def test_a_branch_for_another_version_is_said_to_be_not_judged(project):
    code = "def f(shop_version):\n  if shop_version > 2:\n    from shop.kinds import Cart"

    patch = checked(project, BASE, {"shop/till.py": code})

    assert (patch["findings"], patch["not_judged"][0][:31]) == (
        [],
        "line 3, which may not run here:",
    )


def test_faults_of_the_base_are_not_the_patchs_wherever_they_move(project):
    broken = "def f():\n    import shop.carts\n    return gone\n"
    patched = f"import os\n\n{broken}\ndef g():\n    return gone + 1\n"

    patch = checked(project, {"shop/till.py": broken}, {"shop/till.py": patched})

    assert listed(patch) == ["error unresolved-name shop/till.py:8 `gone` is not defined"]


def test_an_import_that_goes_while_it_is_still_used(project):
    body = "def f():\n    return os.sep\n"

    patch = checked(project, {"shop/till.py": f"import os\n{body}"}, {"shop/till.py": body})

    assert listed(patch) == ["error unresolved-name shop/till.py:2 `os` is not defined"]


USERS = {
    "shop/kinds.py": KINDS,
    "shop/__init__.py": "from shop.kinds import Basket\n",
    "shop/a.py": "def f():\n    from shop.kinds import LIMIT\n",
    "shop/b.py": "from shop import kinds\n\ndef f():\n    return kinds.total(1, tax=2)\n",
    "shop/c.py": "from shop import Basket as B\n\ndef f():\n    B(owner=1).add(1, count=2)\n",
    "shop/d.py": "from shop.kinds import Price\n\nFREE = Price(0)\n",
    "shop/e.py": "from shop import Basket\n\nclass Big(Basket):\n    def f(self):\n"
    "        return self.owner\n",
}


@pytest.mark.parametrize(
    ("old", "new", "places"),
    [
        ("LIMIT", "MOST", ["unresolved-import shop/a.py:2"]),
        ("def total", "def sum_up", ["missing-attribute shop/b.py:4"]),
        ("tax, *", "tax, region, *", ["bad-call shop/b.py:4"]),
        ("count=1", "amount=1", ["bad-call shop/c.py:4"]),
        ("self, owner)", "self, owner, size)", ["bad-call shop/c.py:4"]),
        ("def add", "def put", ["missing-attribute shop/c.py:4"]),
        ("self.owner =", "self.holder =", ["missing-attribute shop/e.py:5"]),
        ("cents: int", "cents: int\n        currency: str", ["bad-call shop/d.py:3"]),
        ("rounded=False", "rounded=False, net=False", []),
        ("return 0", "return 1", []),
    ],
)
def test_users_in_files_that_the_patch_does_not_touch(project, old, new, places):
    found = listed(checked(project, USERS, {"shop/kinds.py": KINDS.replace(old, new)}))

    assert [" ".join(each.split()[:3]) for each in found] == [f"error {it}" for it in places]


def test_a_deleted_module_breaks_its_users_in_other_packages_too(project):
    plugin = installed("plugin", {"plugin/hook.py": "\nimport shop.till\n"})
    base = {"shop/till.py": "", "shop/a.py": "from . import till\n"}

    assert listed(checked(project, base, {"shop/till.py": None}, plugin)) == [
        "error unresolved-import plugin/hook.py:1 there is no module `shop.till`",
        "error unresolved-import shop/a.py:1 `shop` has no `till`",
    ]


def test_a_rename_with_all_its_users_is_sound(project):
    after = {name: text.replace("Basket", "Cart") for name, text in USERS.items()}

    assert listed(checked(project, USERS, {k: v for k, v in after.items() if v != USERS[k]})) == []


def test_a_new_module_is_judged_with_all_of_sys_path(project):
    code = "import json\nimport absent\nfrom shop.kinds import Basket\nimport imp\n"

    assert listed(checked(project, BASE, {"shop/new.py": code})) == [
        "error unresolved-import shop/new.py:2 there is no module `absent`",
        "error unresolved-import shop/new.py:4 there is no module `imp` in Python 3.12",
    ]


@pytest.mark.parametrize("path", ["/serve.py", "/opt/my tools/serve-it.py", "/usr/bin/serve"])
def test_a_script_anywhere(project, path):
    code = "#!/usr/bin/env python3\nfrom shop.kinds import Cart\n"

    assert listed(checked(project, BASE, {path: code})) == [
        f"error unresolved-import {path}:2 `shop.kinds` has no `Cart`"
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("utf-8", "latin-1").encode("latin-1"),
        lambda text: text.replace("\nimport", "\n\fimport").encode(),
    ],
    ids=["CRLF", "byte order mark", "Latin-1", "form feed"],
)
def test_however_the_file_is_saved(project, saved):
    code = "# coding: utf-8\nimport os\ntry: é = 'é'; import shop.a\nexcept ImportError: gone\n"

    assert listed(checked(project, BASE, {"shop/till.py": saved(code)})) == [
        "error unresolved-name shop/till.py:4 `gone` is not defined"
    ]


@pytest.mark.parametrize(("version", "count"), [("3.11", 1), ("3.12", 0)])
def test_syntax_is_judged_by_the_images_python(project, version, count):
    shop = installed("shop", {"shop/till.py": ""}, SITE.replace("3.12", version))
    project.base.image([debian_python(version), shop], config=CONFIG)
    after = {"shop/till.py": "type Size = int\n"}
    project.recipe(overwriting(project, "fix", {"shop/till.py": ""}, after))

    assert [each["kind"] for each in only_patch(project)["findings"]] == ["syntax"] * count


def test_a_change_that_only_type_checkers_see_gets_a_warning(project):
    patch = checked(project, BASE, {"shop/envs.py": ENVS.replace("int = 80", "int = 8080")})

    assert patch["findings"] == [
        {
            "severity": "warning",
            "kind": "type-checking-only",
            "file": f"{SITE}/shop/envs.py",
            "line": 4,
            "message": "the change is only in a `TYPE_CHECKING` block, which never runs",
            "allowed": False,
        }
    ]


def test_an_unseen_base_and_an_ignored_attribute_are_no_errors(project):
    code = """
        from dataclasses import dataclass
        from shop._C import Base
        from shop.kinds import Price

        @dataclass
        class Wide(Base): ...

        def f(price: Price):
            return Wide(size=1), price.cents  # type: ignore[attr-defined]
    """
    changes = {"shop/till.py": code, "shop/kinds.py": KINDS.replace("cents", "pence")}

    assert [each for each in listed(checked(project, BASE, changes)) if "error" in each] == []


@pytest.mark.parametrize(
    ("other", "severity"),
    [("def f(car):\n  return car.owner\n", "error"), ("def f(it):\n  it.owner = 1\n", "warning")],
)
def test_a_removed_attribute_is_certain_unless_any_file_sets_it(project, other, severity):
    user = "from shop.kinds import Basket\ndef f(basket: Basket):\n  return basket.owner\n"
    base = {**BASE, "shop/till.py": user, "shop/other.py": other}

    patch = checked(project, base, {"shop/kinds.py": KINDS.replace("self.owner", "self.buyer")})

    found = [(each["severity"], each["file"], each["line"]) for each in patch["findings"]]
    assert found == [(severity, f"{SITE}/shop/till.py", 3)]


def test_a_name_that_another_package_makes_is_shown_by_its_use_in_the_base(project):
    bank = installed("bank", {"bank/__init__.py": "globals().update(coin=1, note=2)\n"})
    before = {"shop/till.py": "import bank\nbank.coin\n"}
    after = {"shop/till.py": "import bank\nbank.coin\nprint(bank.coin, bank.note)\n"}

    patch = checked(project, before, after, bank)

    assert listed(patch) == []
    assert patch["not_judged"] == ["`bank.note`, which may be defined at run time"]


@pytest.mark.parametrize(("caught", "lines"), [("ImportError", []), ("KeyError", [14])])
def test_guards_are_found_across_the_definitions_of_a_module(project, caught, lines):
    code = f"""
        import typing

        class Till:
            def __init__(self):
                self.expected = ({caught},)

        if typing.TYPE_CHECKING:
            from shop.kinds import Cart

        @typing.final
        class Drawer(Till):
            def open(self):
                try:
                    from shop.kinds import Key
                except self.expected:
                    pass
    """
    patch = checked(project, BASE, {"shop/till.py": code})

    assert [each["line"] for each in patch["findings"]] == lines


@pytest.mark.parametrize(
    "string",
    [
        '"\\\ndef f(): pass"',
        'f"""{f"""\ndef f(): pass\n"""}"""',
        'f"{vars()["#"]}" + """\ndef f(): pass\n"""',
    ],
)
@pytest.mark.parametrize(("caught", "count"), [("ImportError", 0), ("KeyError", 1)])
def test_a_definition_within_a_string_does_not_end_a_guard(project, string, caught, count):
    code = f"try:\n    text = {string}\n    from shop.kinds import Key\nexcept {caught}: pass\n"

    assert len(checked(project, BASE, {"shop/till.py": code})["findings"]) == count

"""Search an image for code that sets or replaces a name, a method or a module as it runs."""

import re
from collections.abc import Collection, Iterable

from topstitch.plan.findings.python.definitions import Definition
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.outline import has_word
from topstitch.plan.findings.python.sources import Sources, sets_from_outside

_WRITES_MODULES = re.compile(r"modules(?:\[.*\] *=(?!=)|\.(?:setdefault|update)\()")
_SETS_COMPUTED_NAMES = re.compile(
    r"""setattr\([^,]*,\s*[^\s"']|(?:__dict__|__globals__|vars\(\w+\))(?:\[.*\] *=(?!=)|\.update)"""
)
_SETS_OWN_NAMES = re.compile(r"""setattr(?:__)?\(\s*self,\s*[^\s"']|self\.__dict__\.update""")


def is_set_on(sources: Sources, owner: str, name: str, package: str) -> bool:
    """Whether some code sets `name` on the module or class `owner`, which is part of `package`.

    That package and its plug-ins are searched too: `torch_npu` replaces functions of `torch`.
    """
    last, family = owner.rpartition(".")[2], sources.with_plugins(package)
    if sources.matching(f"{last}.{name}", rf"\b{last}\.{name} *=(?!=)", *family):
        return True
    # A loop over a table of names sets each with `setattr`.
    quoted = rf"""["']{name}["']"""
    texts = (each.source for each in sources.matching(name, quoted))
    direct = re.compile(rf"setattr\(\s*(?:[\w.]+\.)?{last},\s*{quoted}")
    return any(
        has_word(text, last) and (direct.search(text) or _SETS_COMPUTED_NAMES.search(text))
        for text in texts
    )


def is_function_replaced(sources: Sources, module: Module, name: str) -> bool:
    """Whether some code gives another value to a top-level name of a module."""
    return (
        sources.is_set_from_outside(name)
        or bool(re.search(rf"global [\w, ]*\b{name}\b", module.source))
        or is_set_on(sources, module.name, name, module.top)
        or has_stand_in(sources, module.name)
    )


def is_method_replaced(sources: Sources, owners: Collection[str], name: str) -> bool:
    """Whether some code sets this method on one of the classes `owners`, or on an unknown one."""
    if not sources.is_set_from_outside(name):
        return False
    on_a_class = re.compile(rf"\b[A-Z]\w*\.{name} *=".encode())
    texts = map(sources.text_of, sources.holders(name))
    return any(
        any(re.search(rf"\b{owner}\b".encode(), text) for owner in owners)
        # Code that replaces a constructor and never names our class is about another.
        or (not name.startswith("__") and sets_from_outside(on_a_class.sub(b"", text), name))
        for text in texts
        if sets_from_outside(text, name)
    )


def is_class_replaced(sources: Sources, name: str, user: str) -> bool:
    """Whether some code puts another class in this one's place, other than the class `user`."""
    by_user = re.compile(rf"\.{name} *= *\(?\s*{user}\b" if user else "(?!)")
    texts = (each.source for each in sources.matching(name, rf"""\.{name} *=|["']{name}["']"""))
    return any(sets_from_outside(by_user.sub("", text).encode(), name) for text in texts)


def is_lent(sources: Sources, owner: str, method: str) -> bool:
    """Whether a method is given to another class, so that its `self` is not of its own."""
    lent = rf"(?:=|setattr\(.*,)[\s(\\]*(?:[\w.]+\.)?{owner}\.{method}\b(?!\()"
    return bool(sources.matching(f"{owner}.{method}", lent))


def sets_own_names(owner: Definition) -> bool:
    """Whether a class gives its objects attributes whose names are computed."""
    methods = (each for each in owner.module.outline.sections if each.owner == owner.name)
    return any(_SETS_OWN_NAMES.search(each.text) for each in methods)


def has_stand_in(sources: Sources, name: str, packages: Iterable[str] = ()) -> bool:
    """Whether some code, or that of these further packages, puts a module into `sys.modules`."""
    family = [each for package in packages for each in sources.with_plugins(package)]
    quoted = rf"""["']{re.escape(name)}["']"""
    # A top-level name is quoted for many reasons, so it must be the key itself.
    key = quoted if "." in name else rf"modules(?:\[|\.setdefault\(\s*){quoted}"
    return any(_WRITES_MODULES.search(it.source) for it in sources.matching(name, key, *family))

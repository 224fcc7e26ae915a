"""Which classes a file's new lines name, where those are defined, and what they are based on."""

import ast
import builtins
import posixpath
import sys

from topstitch.authoring.python_merge.source import Source

_WITHOUT_BEHAVIOUR = {"abc", "typing", "object"}


def newly_named(old: Source | None, new: Source) -> dict[str, int]:
    """The capitalised names that a file's new lines use, each with the number of one such line."""
    known = set(old.texts if old else ())
    names = (each for each in ast.walk(new.tree) if isinstance(each, ast.Name))
    used = (each for each in names if new.texts[each.lineno - 1] not in known)
    return {each.id: each.lineno for each in used if each.id.lstrip("_")[:1].isupper()}


def class_named(word: str, source: Source | None) -> ast.ClassDef | None:
    """The class of this name at the top level of a file."""
    body = source.tree.body if source else []
    return next((it for it in body if isinstance(it, ast.ClassDef) and it.name == word), None)


def defining_file(word: str, name: str, source: Source) -> str:
    """The module from which the file `name` imports a word, or else that file itself."""
    for node in (each for each in source.tree.body if isinstance(each, ast.ImportFrom)):
        if node.module and any(it.name == word and not it.asname for it in node.names):
            folder = posixpath.join(name, *[".."] * node.level) if node.level else ""
            return posixpath.normpath(posixpath.join(folder, *node.module.split("."))) + ".py"
    return name


def standard_bases(word: str, source: Source | None) -> set[str]:
    """The classes of Python's own that a class names as its bases, such as `IntEnum` or `dict`."""
    if not (source and (node := class_named(word, source))):
        return set()
    modules = {name: name for name in vars(builtins)}
    for each in source.tree.body:
        if isinstance(each, ast.Import):
            modules |= {it.asname or it.name.partition(".")[0]: it.name for it in each.names}
        elif isinstance(each, ast.ImportFrom):
            module = "" if each.level else each.module or ""
            modules |= {it.asname or it.name: module for it in each.names}
    found = set()
    for base in node.bases:
        parts = ast.unparse(base).partition("[")[0].split(".")
        module = modules.get(parts[0], "").partition(".")[0]
        is_standard = module in sys.stdlib_module_names or module in vars(builtins)
        if is_standard and module not in _WITHOUT_BEHAVIOUR:
            found.add(parts[-1])
    return found

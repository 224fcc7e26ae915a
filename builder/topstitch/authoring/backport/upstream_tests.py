"""The tests that a change adds or edits, with the files that they need."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from topstitch.authoring.python_merge.source import Source, changed_definitions, parse
from topstitch.files.view import ancestors
from topstitch.tracking.vendoring import UpstreamChange

_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
_TEST_FOLDER = re.compile(r"(?:^|.*?/)(?:tests?|testing)(?=/)")
_LARGEST_DATA = 1 << 20
_MOST_IN_A_FOLDER = 40  # A larger folder is no single test's data.


@dataclass(frozen=True)
class UpstreamTests:
    """The pytest IDs of a fix's own tests, with the files that they need."""

    ids: tuple[str, ...]  # As pytest names them, without parameters.
    files: Mapping[str, bytes]  # By their path from the folder that holds the test folder.
    others: tuple[str, ...]  # The tests in the same files that the change leaves as they are.


def upstream_tests(change: UpstreamChange) -> UpstreamTests:
    """Find the tests that a change adds or edits, with the files needed to run them."""
    ids: list[str] = []
    others: list[str] = []
    files: dict[str, bytes] = {}
    for path in filter(_TEST_FILE.search, change.files(change.end, change.paths)):
        found = _TEST_FOLDER.match(path)
        folder = found[0] if found else path
        top, new = posixpath.dirname(folder), parse(change.read(change.end, path))
        was_there = change.files(change.start, [path])
        old = parse(change.read(change.start, path) if was_there else b"")
        if new and old and (names := list(_changed_tests(old, new))):
            for name in (each for each in new.definitions if _is_test(each, new)):
                test = "::".join([_below(top, path), *name.split(".")])
                (ids if name in names else others).append(test)
            needed = _with_needed_files(change, path, change.files(change.end, [folder]), top)
            files |= {_below(top, each): data for each, data in needed.items()}
    return UpstreamTests(tuple(ids), files, tuple(others))


def _changed_tests(old: Source, new: Source) -> Iterator[str]:
    """The tests whose code differs, or that name a helper, fixture or table whose code does."""
    changed = changed_definitions(new, old)
    tests = [name for name in new.definitions if _is_test(name, new)]
    helpers = [name.rpartition(".") for name in changed if name not in tests]
    for test in tests:
        owner = test.rpartition(".")[0]
        # A member of another class counts by that class: its own name may be any common word.
        named = {last if its in ("", owner) else its.partition(".")[0] for its, _, last in helpers}
        if test in changed or not named.isdisjoint(
            re.findall(r"\w+", "\n".join(new.code_of(test)))
        ):
            yield test


def _is_test(name: str, source: Source) -> bool:
    """Whether a definition is a pytest test function, and no fixture."""
    last, code = name.rpartition(".")[2], "\n".join(source.code_of(name))
    return last.startswith("test") and f"def {last}" in code and ".fixture" not in code


def _with_needed_files(
    change: UpstreamChange, test: str, tree: list[str], top: str
) -> dict[str, bytes]:
    """The test's file, the conftest.py files above it, what they import, and data they name."""
    taken: dict[str, bytes] = {}
    pending, known = [test], set(tree)
    while pending:
        path = pending.pop()
        if path in known and path not in taken:
            taken[path] = change.read(change.end, path)
            for folder in ancestors(f"/{path}"):
                pending += [f"{folder[1:]}/{name}" for name in ("__init__.py", "conftest.py")]
            for stem in _imported(path, taken[path], top):
                pending += [f"{stem}.py", f"{stem}/__init__.py"]
    text = b"\n".join(taken.values()).decode(errors="replace")
    named = (path for path in _named_data(text, test, tree) if path not in taken)
    data = {path: change.read(change.end, path) for path in named}
    return taken | {path: each for path, each in data.items() if len(each) <= _LARGEST_DATA}


def _named_data(text: str, test: str, tree: list[str]) -> Iterator[str]:
    """The files that code names, and those in the folders that its strings name.

    Tests pick from such a folder by names that they put together as they run.
    """
    words = set(re.findall(r"[\w.-]+", text))
    yield from (path for path in tree if posixpath.basename(path) in words)
    quoted = set(re.findall(r"""["'/]([\w.-]+)(?=["'/])""", text))
    folders: defaultdict[str, list[str]] = defaultdict(list)
    for path in (each for each in tree if not _TEST_FILE.search(each)):
        for folder in ancestors(f"/{path}"):
            if posixpath.basename(folder) in quoted and folder not in ancestors(f"/{test}"):
                folders[folder].append(path)
    for paths in folders.values():
        yield from paths if len(paths) <= _MOST_IN_A_FOLDER else ()


def _imported(path: str, data: bytes, top: str) -> Iterator[str]:
    """The paths, without `.py`, at which each module that a file imports may lie."""
    source, folder = parse(data), posixpath.dirname(path)
    for node in ast.walk(source.tree) if source else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            starts = [folder + "/.." * (level - 1)] if level else [top, folder]
            for name in (module, *(f"{module}.{each.name}" for each in node.names)):
                stems = (posixpath.join(start, *name.split(".")) for start in starts)
                yield from map(posixpath.normpath, stems)


def _below(top: str, path: str) -> str:
    """A path relative to the folder `top`."""
    return path.removeprefix(f"{top}/") if top else path

"""The tests that a change adds or edits, with the files that they need."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from topstitch.authoring.python_merge.source import Source, changed_definitions, parse
from topstitch.files.view import ancestors
from topstitch.layers.credentials import is_named_like_a_credential
from topstitch.tracking.vendoring import UpstreamChange

_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
_TEST_FOLDER = re.compile(r"(?:^|.*?/)(?:tests?|testing)(?=/)")
_LARGEST_DATA = 1 << 20
# A larger folder is no single test's data.
_MOST_IN_A_FOLDER, _LARGEST_FOLDER = 40, 2 << 20
# Git lets a tree hold names that lead out of it, or that are not UTF-8.
_UNUSABLE_PATH = re.compile(r"(?:^|/)(?:\.\.|\.git)(?:/|$)|\ufffd", re.IGNORECASE)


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
    for path in filter(_TEST_FILE.search, _usable_files(change, change.paths)):
        found = _TEST_FOLDER.match(path)
        folder = found[0] if found else path
        top, new = posixpath.dirname(folder), parse(change.read(change.end, path))
        was_there = change.files(change.start, [path])
        old = parse(change.read(change.start, path) if was_there else b"")
        if new and old and (names := list(_changed_tests(old, new))):
            for name in (each for each in new.definitions if _is_test(each, new)):
                test = "::".join([_below(top, path), *name.split(".")])
                (ids if name in names else others).append(test)
            needed = _with_needed_files(change, path, _usable_files(change, [folder]), top)
            files |= {_below(top, each): data for each, data in needed.items()}
    return UpstreamTests(tuple(ids), files, tuple(others))


def _usable_files(change: UpstreamChange, paths: list[str]) -> list[str]:
    """The files at or below these paths, after a change, that a patch's folder can hold."""
    return [each for each in change.files(change.end, paths) if not _UNUSABLE_PATH.search(each)]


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
    words = set(re.findall(r"[\w.-]+", text))
    named = [path for path in tree if posixpath.basename(path) in words]
    folders = _named_folders(text, test, tree)
    if wanted := sorted(set(chain(named, *folders)) - taken.keys()):
        change.clone.prefetch(["--no-walk", change.end], [f":(literal){it}" for it in wanted])
    data = _small_files(change, named)
    for paths in folders:
        files = _small_files(change, paths)
        data |= files if sum(map(len, files.values())) <= _LARGEST_FOLDER else {}
    return data | taken


def _small_files(change: UpstreamChange, paths: list[str]) -> dict[str, bytes]:
    """The content of those of these files that are small enough to be stored with a patch."""
    files = {path: change.read(change.end, path) for path in paths}
    return {path: data for path, data in files.items() if len(data) <= _LARGEST_DATA}


def _named_folders(text: str, test: str, tree: list[str]) -> list[list[str]]:
    """The files of each folder that the strings in some code name. Tests and credentials aside.

    Tests pick from such a folder by names that they put together as they run.
    """
    quoted = set(re.findall(r"""["'/]([\w.-]+)(?=["'/])""", text))
    folders: defaultdict[str, list[str]] = defaultdict(list)
    for path in tree:
        if not (_TEST_FILE.search(path) or is_named_like_a_credential(f"/{path}")):
            for folder in ancestors(f"/{path}"):
                if posixpath.basename(folder) in quoted and folder not in ancestors(f"/{test}"):
                    folders[folder].append(path)
    return [paths for paths in folders.values() if len(paths) <= _MOST_IN_A_FOLDER]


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

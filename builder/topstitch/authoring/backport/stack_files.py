"""The Python files that a stack changes, beside upstream's versions and their history."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from topstitch.authoring.backport.attempt import UpstreamFiles
from topstitch.authoring.python_merge.source import (
    BLOCKS,
    Source,
    changed_definitions,
    header_of,
    parse,
    python_source,
    span_of,
)
from topstitch.authoring.snapshot import LiveFiles
from topstitch.errors import OutsideError
from topstitch.tracking.vendoring import UpstreamChange

_MOST_COMMITS = 12  # That are read for one file.


@dataclass(frozen=True)
class StackFile:
    """One Python file that a stack changes."""

    path: str  # In the repository.
    name: str  # In the image.
    base: Source | None
    patched: Source
    upstream: Source  # With the fix.


class StackFiles:
    """Reads the files of the stacks for one fix, in the image and upstream."""

    def __init__(self, upstream: UpstreamFiles):
        self._upstream, self.fix, self.path_of = upstream, upstream.change, upstream.path_of
        self.source, self.log = cache(self._source), cache(self._log)

    def changed(self, earlier: Sequence[UpstreamChange], patched: LiveFiles) -> list[StackFile]:
        """The files that these commits and the fix touch, and that upstream still has with it."""
        read = ((path, name, source_in(patched, name)) for path, name in self._names(earlier))
        there = [(path, name, ours) for path, name, ours in read if ours]
        self.fetch([path for path, _, _ in there])
        return [
            StackFile(path, name, source_in(self._upstream.live, name), ours, theirs)
            for path, name, ours in there
            if (theirs := self.source(self.fix.end, path))
        ]

    def base_statements(self, earlier: Sequence[UpstreamChange]) -> set[str]:
        """The `statements` of all files that a stack touches, as the base has them."""
        sources = (source_in(self._upstream.live, name) for _, name in self._names(earlier))
        nodes = (node for each in sources if each for node in ast.walk(each.tree))
        return {header_of(node) for node in nodes if isinstance(node, ast.stmt)}

    def fixed_functions(self, file: StackFile) -> list[str]:
        """The functions of a file that the fix itself changes."""
        old = self.source(self.fix.start, file.path) if file.path in self.fix.paths else None
        return changed_definitions(old, file.upstream, old.functions) if old else []

    def fetch(self, paths: Sequence[str]) -> None:
        """Fetch in one request those of these files that the fix has not brought already."""
        if wanted := sorted(set(paths) - set(self.fix.paths)):
            self.fix.clone.prefetch(["--no-walk", self.fix.end], wanted)

    def _names(self, earlier: Sequence[UpstreamChange]) -> Iterator[tuple[str, str]]:
        """Each path that a stack touches, with its name in the image."""
        for path in dict.fromkeys(it for each in (*earlier, self.fix) for it in each.paths):
            names = (root.name_for(path) for root in self._upstream.resolved.roots)
            if name := next(filter(None, names), None):
                yield path, name

    def _source(self, commit: str, path: str) -> Source | None:
        """A Python file at a commit. None if it is absent or invalid."""
        try:
            return parse(self.fix.read(commit, path))
        except OutsideError:
            return None

    def _log(self, path: str, *options: str) -> dict[str, str]:
        """The last commits before the fix that `git log` picks for a file, oldest first.

        Each comes with its title.
        """
        clone, start = self.fix.clone, self.fix.start
        clone.prefetch(["--max-count=100", start], [path])
        form = ("--no-patch", "--no-merges", "--format=%H %s", f"--max-count={_MOST_COMMITS}")
        listed = clone.git("log", *form, start, *options)
        return dict(reversed(re.findall(r"(?m)^([0-9a-f]{40,64}) (.*)", listed)))


def source_in(files: LiveFiles, name: str) -> Source | None:
    """Parse a file of an image. None if it is absent, or no valid Python."""
    return python_source(name, files.snapshot([name]).get(name)) if name.endswith(".py") else None


def statements(source: Source | None, name: str) -> Counter[str]:
    """A key for each statement of a definition, without the blocks in it. Docstrings aside."""
    span, found = source.definitions.get(name) if source else None, Counter[str]()
    if not (source and span):
        return found
    pending = list[ast.AST](source.tree.body)
    for node in pending:
        if isinstance(node, ast.stmt):
            if node.lineno > span.stop or span_of(node).stop <= span.start:
                continue
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            found.update([header_of(node)] if node.lineno > span.start and not is_text else ())
        pending += (each for block in BLOCKS for each in getattr(node, block, ()))
    return found

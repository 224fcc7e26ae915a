"""An image's modules by their dotted names. Each file is read only when it is asked for."""

import ast
import io
import posixpath
import re
import sys
import tokenize
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from topstitch.files.view import FileView, Kind, kind_at, real_path
from topstitch.plan.findings.python.outline import ModuleOutline, SourceSection
from topstitch.plan.findings.python.signatures import ReturnShape, return_shape
from topstitch.plan.findings.python.texts import packed, unpacked
from topstitch.plan.findings.python.tree import (
    FunctionNode,
    Position,
    SyntaxTree,
    function_at,
    last_name,
    tree_of,
)
from topstitch.python_env.site_hooks import SiteHooks

# A listing keeps no larger file, so reading one would fetch its layer again.
LARGEST_SOURCE = 4 << 20
_COMPILED = re.compile(r"(\w+)(?:(?:\.[\w-]+)?\.so|\.pyc)")
_MAKES_NAMES = re.compile(
    r"(?:globals|vars|locals)\(\)(?:\[.*\] *=(?!=)|\.update|\.setdefault)"
    r"|[(,=] *globals\(\) *[,)\n]"
    r"|sys\.modules\[__name__\](?!\.\w+[,)])|^exec\(|@(?:enum\.)?global_enum",
    re.MULTILINE,
)
_PLAIN_IMPORT = re.compile(r"import ([\w., ]*\.[\w., ]+)")
# It is given the namespace, but only to bind the one name that it is assigned to.
_LAZY_IMPORT = re.compile(r"""Lazy\w*\(\s*["'][\w.]+["'],\s*globals\(\)""")


class UnreadLayersError(Exception):
    """An analysis of the top layers has come to a question that only all layers can answer."""


@dataclass(frozen=True)
class Module:
    """A module or package in an image, whose source is read and parsed on first use."""

    name: str
    files: FileView
    path: str | None  # Its source; None for a compiled module and for a namespace package.
    folders: tuple[str, ...] = ()  # Where its submodules are.
    is_compiled: bool = False
    excerpt: str | None = None  # A part of the source that stands in for the whole.

    @property
    def source(self) -> str:
        return self.excerpt if self.excerpt is not None else _source_of(self._packed)

    @cached_property
    def _packed(self) -> bytes:
        """The source as it is kept. A large change reads thousands of modules."""
        source = self.excerpt
        if source is None:
            source = read_source(self.files, self.path) if self.path else ""
        return packed(source.encode(errors="surrogatepass"))

    @cached_property
    def outline(self) -> ModuleOutline:
        return _outline_of(self._packed, self.package)

    @property
    def tree(self) -> SyntaxTree:
        """The syntax tree. Only the last few are kept, since each is sixty times its source."""
        return tree_of(self.source)

    def positions(
        self, sections: Collection[SourceSection], *kinds: type[ast.AST]
    ) -> Iterator[Position]:
        """These sections' nodes of some kinds. Other functions are not parsed, if that works."""
        wanted = {line for section in sections for line in section.lines}
        if not wanted:
            return iter(())
        lines = self.source.split("\n")
        for other in self.outline.sections:
            if other.keyword == "def" and other.lines.start not in wanted:
                stand_in = f"{other.text[other.start :][: other.indent]}pass"
                lines[other.lines.start - 1 : other.lines.stop - 1] = [stand_in] + [""] * (
                    len(other.lines) - 1
                )
        tree = SyntaxTree("\n".join(lines))
        return (tree if tree.root.body else self.tree).positions(wanted, kinds)

    def calls_of(self, name: str) -> list[ast.Call]:
        """The calls of any function or method of this name."""
        holders = [each for each in self.outline.sections if f"{name}(" in each.text]
        nodes = (at.node for at in self.positions(holders, ast.Call))
        return [each for each in nodes if isinstance(each, ast.Call) and last_name(each) == name]

    def function(self, owner: str, name: str) -> FunctionNode | None:
        """The last definition of a method, or with an empty `owner` of a top-level function.

        Only its own lines are parsed if that works, since most modules are asked for one or two.
        """
        section = self.outline.section(owner, name)
        if section is None or section.keyword != "def" or bool(section.indent) != bool(owner):
            return None
        first, end = section.lines.start, section.lines.stop
        lines = self.source.split("\n", end - 1)[first - 1 : end - 1]
        alone = function_at("\n".join(lines), first, is_method=bool(owner))
        return alone or self.tree.functions.get((owner, name))

    def return_shape(self, owner: str, name: str) -> ReturnShape | None:
        """How many values the function of this name returns, if that can be told."""
        if (owner, name) not in self._shapes:
            function = self.function(owner, name)
            self._shapes[owner, name] = return_shape(function) if function else None
        return self._shapes[owner, name]

    @cached_property
    def _shapes(self) -> dict[tuple[str, str], ReturnShape | None]:
        return {}

    @property
    def top(self) -> str:
        """The name of the module's top-level package."""
        return top_of(self.name)

    @property
    def package(self) -> str:
        """The package against which the module's relative imports resolve."""
        return self.name if self.folders else self.name.rpartition(".")[0]

    @property
    def imported_packages(self) -> list[str]:
        """The top-level packages that the module imports."""
        origins = (origin for each in self.outline.imports.values() for origin in each)
        return list(dict.fromkeys(top_of(origin.module) for origin in origins if origin.module))

    @cached_property
    def has_getattr(self) -> bool:
        """Whether it defines `__getattr__` at its top level."""
        return "\ndef __getattr__(" in f"\n{self.source}"

    @cached_property
    def dotted_imports(self) -> list[str]:
        """The names in its `import a.b` statements, of which an outline has only the start."""
        lists = _PLAIN_IMPORT.findall(self.source)
        return [each.strip() for listed in lists for each in listed.split(",")]

    @cached_property
    def makes_names(self) -> bool:
        """Whether it fills its own namespace as it runs, which no analyser can follow."""
        return bool(_MAKES_NAMES.search(_LAZY_IMPORT.sub("", self.source)))


@lru_cache(1 << 5)
def _source_of(data: bytes) -> str:
    return unpacked(data).decode(errors="surrogatepass")


@lru_cache(1 << 12)
def _outline_of(data: bytes, package: str) -> ModuleOutline:
    """Cached by content, since both sides of a change, and a merge's attempts, share most files."""
    return ModuleOutline(_source_of(data), package)


class Modules:
    """Finds modules by name as Python would, except in the standard library, which ty knows."""

    def __init__(self, files: FileView, hooks: SiteHooks, whole: Collection[str] | None = None):
        """If `files` has only the top layers, `whole` names the packages that lie wholly there."""
        self.files, self.hooks, self._whole = files, hooks, whole
        self.find = cache(self._find)
        self._names = cache(lambda folder: frozenset(files.names(folder)))

    def require_all_layers(self) -> None:
        """Raise UnreadLayersError if only the top layers are in view, to restart on all of them."""
        if self._whole is not None:
            raise UnreadLayersError

    def has(self, name: str) -> bool:
        """Whether these layers hold the module. Unlike `find`, it never asks for lower ones."""
        try:
            return bool(name and self.find(name))
        except UnreadLayersError:
            return False

    def _find(self, name: str) -> Module | None:
        """Find a module. If the top layers do not settle it, ask for all layers to be read."""
        module = self._search(name)
        if not (module and module.path) and top_of(name) not in (self._whole or ()):
            self.require_all_layers()
        return module

    def _search(self, name: str) -> Module | None:
        """Look for a module in its parent's folders, or on sys.path, as Python's import does."""
        parent_name, _, last = name.rpartition(".")
        if not last.isidentifier() or is_standard(name):
            return None
        parent = self.find(parent_name) if parent_name else None
        folders = (parent.folders if parent else ()) if parent_name else self.hooks.folders
        places = [posixpath.join(folder, last) for folder in folders]
        early, late = self.hooks.early.get(name), self.hooks.late.get(name)
        portions = []
        for place in filter(None, [early, *places, late]):
            if module := self._regular(name, place):
                return module
            if kind_at(self.files, place) is Kind.FOLDER:
                portions.append(real_path(self.files, place))
        return Module(name, self.files, None, tuple(portions)) if portions else None

    def _regular(self, name: str, place: str) -> Module | None:
        """The regular package or module at `place`, which is a path with no extension."""
        folder, stem = posixpath.split(place)
        if stem in self._names(folder):
            inside = real_path(self.files, place)
            if module := self._file(name, inside, "__init__", (inside,)):
                return module
        return self._file(name, folder, stem, ())

    def _file(self, name: str, folder: str, stem: str, folders: tuple[str, ...]) -> Module | None:
        """The source or compiled module `stem` in a folder. A huge source counts as compiled."""
        names = self._names(folder)
        if f"{stem}.py" in names:
            path = real_path(self.files, posixpath.join(folder, f"{stem}.py"))
            if (entry := self.files.entry(path)) and entry.kind is Kind.FILE:
                if entry.size <= LARGEST_SOURCE:
                    return Module(name, self.files, path, folders)
                return Module(name, self.files, None, folders, is_compiled=True)
        similar = (_COMPILED.fullmatch(each) for each in names if each.startswith(f"{stem}."))
        return Module(name, self.files, None, folders, is_compiled=True) if any(similar) else None


def top_of(name: str) -> str:
    """Return the first part of a dotted name."""
    return name.partition(".")[0]


def is_standard(name: str) -> bool:
    """Whether a module belongs to Python's standard library."""
    return top_of(name) in sys.stdlib_module_names


def dotted_name(path: str, root: str) -> str:
    """Convert a file's path below a root folder to its module's name."""
    relative = posixpath.relpath(path, root).removesuffix(".py").removesuffix("/__init__")
    return relative.replace("/", ".")


def read_source(files: FileView, path: str) -> str:
    """A file's text as Python decodes it, with plain line ends; empty if there is none."""
    entry = files.entry(path)
    data = files.read(path) if entry and entry.kind is Kind.FILE else b""
    try:
        text = data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0], "replace")
    except (SyntaxError, LookupError):
        text = data.decode(errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")

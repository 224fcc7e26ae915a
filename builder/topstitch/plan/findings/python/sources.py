"""The text of whole packages, in which to search for the users and the definitions of a name."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import islice

from topstitch.files.view import FileView, Kind, read_file
from topstitch.plan.findings.python.modules import (
    LARGEST_SOURCE,
    Module,
    Modules,
    is_standard,
    top_of,
)
from topstitch.plan.findings.python.texts import on_disk
from topstitch.plan.findings.python.word_search import WordSearch

_MOST_NEIGHBOURS = 500
_MOST_IMPORTED = 6
_IMPORTED_TOP = re.compile(rb"\n(?:from|import) (\w+)")


class Sources:
    """Text search over the changed packages and those that require them.

    In a small image, all packages are searched. Nothing is read before the first search.
    """

    def __init__(self, modules: Modules, changed: Iterable[str], also: Iterable[str] = ()):
        """`changed` and `also` name top-level packages. Dependants of `also` are not searched."""
        self._modules, self._files = modules, modules.files
        self._changed, self._also = sorted(changed), sorted(also)
        self.package = cache(self._package)
        self.holders, self.matching = cache(self._holders), cache(self._matching)
        self._search = cache(lambda top: WordSearch(self.package(top)))
        self.most_imported = cache(self._most_imported)
        self.is_set_from_outside = cache(self._is_set_from_outside)

    @cached_property
    def tops(self) -> list[str]:
        """The packages that are searched."""
        others = self._other_tops if self.is_whole_image else self._dependants()
        return list(dict.fromkeys([*self._changed, *self._also, *others]))

    @cached_property
    def is_whole_image(self) -> bool:
        """Whether the image is small enough for all of its packages to be searched."""
        others = (each for top in self._other_tops for each in self.files_of(top))
        return next(islice(others, _MOST_NEIGHBOURS, None), None) is None

    def text_of(self, name: str) -> bytes:
        """The source of a module that a search has named."""
        return self.package(top_of(name))[name]

    def mentioning(self, text: str) -> list[Module]:
        """Return the modules whose source has this text, as whole words."""
        return self.found(self.holders(text))

    def _matching(self, text: str, pattern: str, *also: str) -> list[Module]:
        """The modules that hold the text and match the pattern. `also` has further packages."""
        names = set(self.holders(text))
        for top in set(also) - set(self.tops):
            names.update(self.holders_in(top, text))
        wanted = re.compile(pattern.encode(), re.MULTILINE) if names else None
        return self.found(name for name in names if wanted and wanted.search(self.text_of(name)))

    def with_plugins(self, top: str) -> list[str]:
        """A top-level package, and those named after it, such as `torch_npu` for `torch`."""
        return [top, *(each for each in self.all_tops if each.startswith(f"{top}_"))]

    def found(self, names: Iterable[str]) -> list[Module]:
        """The modules of these names that exist and have a source file, sorted by name."""
        return [each for each in map(self._modules.find, sorted(names)) if each and each.path]

    def holders_in(self, top: str, text: str) -> list[str]:
        """The names of the modules in the package `top` that have a text, as whole words."""
        return self._search(top).holders(text)

    def holding(self, top: str, word: str) -> Iterator[tuple[str, str]]:
        """The name and text of each module in the package `top` that has this word."""
        for name in self.holders_in(top, word):
            yield name, self.package(top)[name].decode(errors="replace")

    def _most_imported(self, top: str) -> list[str]:
        """The few packages outside the standard library that a package imports most often."""
        texts = (b"\n" + text for text in self.package(top).values())
        counts = Counter(name.decode() for text in texts for name in _IMPORTED_TOP.findall(text))
        return [name for name, _ in counts.most_common() if not is_standard(name)][:_MOST_IMPORTED]

    def _is_set_from_outside(self, attribute: str) -> bool:
        """Whether some code sets this attribute on a module, a class or another's object."""
        texts = map(self.text_of, self.holders(attribute))
        return any(sets_from_outside(text, attribute) for text in texts)

    def _holders(self, text: str) -> frozenset[str]:
        """The names of the modules whose source has a text, as whole words."""
        return frozenset(name for top in self.tops for name in self.holders_in(top, text))

    def _package(self, top: str) -> Mapping[str, bytes]:
        """The source of each module in a top-level package, by module name.

        An unchanged package is seldom searched, and may be as large as PyTorch, so it goes to disk.
        """
        texts = ((name, self._files.read(path)) for name, path in self.files_of(top))
        return dict(texts) if top in (*self._changed, *self._also) else on_disk(texts)

    @cached_property
    def all_tops(self) -> list[str]:
        """Every name on `sys.path` that could be a package or a module."""
        self._modules.require_all_layers()
        hooks = self._modules.hooks
        names = [name for each in hooks.folders for name in self._files.names(each)]
        tops = {name.removesuffix(".py") for name in (*names, *hooks.early, *hooks.late)}
        return sorted(top for top in tops if top.isidentifier())

    @property
    def _other_tops(self) -> list[str]:
        """The searched top-level packages that the change does not touch."""
        return [top for top in self.all_tops if top not in self._changed]

    def _dependants(self) -> Iterator[str]:
        """Plug-ins named after a changed package, and distributions that require one."""
        tops = "|".join(re.escape(top).replace("_", "[-_.]") for top in self._changed)
        requirement = rf"^Requires-Dist: *(?:{tops})(?![\w.-])(?!.*\bextra *==)"
        requires = re.compile(requirement.encode(), re.IGNORECASE | re.MULTILINE)
        requiring = set()
        for folder in self._modules.hooks.folders:
            for name in self._files.names(folder):
                info = f"{folder}/{name}"
                if name.endswith(".dist-info") and requires.search(self._read(info, "METADATA")):
                    listed = re.findall(rb"^(\w+)/__init__\.py,", self._read(info, "RECORD"), re.M)
                    requiring |= {name.partition("-")[0].lower(), *map(bytes.decode, listed)}
        named_after = re.compile(rf"(?:{tops})_")
        return (t for t in self._other_tops if {t, t.lower()} & requiring or named_after.match(t))

    def _read(self, folder: str, name: str) -> bytes:
        """Return a file's content, or nothing if it is absent."""
        return read_file(self._files, f"{folder}/{name}") or b""

    def files_of(self, top: str) -> Iterator[tuple[str, str]]:
        """The name and path of each module of a package."""
        module = self._modules.find(top)
        if module and module.path and not module.folders:
            yield top, module.path
        # With / on sys.path, /usr is a namespace package too.
        is_searched = module and (module.path or top in (*self._changed, *self._also))
        for folder in module.folders if module and is_searched else ():
            yield from modules_below(self._files, folder, top)


def sets_from_outside(source: bytes, attribute: str) -> bool:
    """Whether source code sets this attribute with `setattr`, or on anything but `self`."""
    name = re.escape(attribute)
    # Two patterns that each start with a literal are many times faster than one for both.
    ways = (rf"\.{name}(?<!\bself\.{name}) *=(?!=)", rf"setattr\(\s*[^,]*,\s*['\"]{name}['\"]")
    return any(re.search(way.encode(), source) for way in ways)


def modules_below(files: FileView, folder: str, package: str) -> Iterator[tuple[str, str]]:
    """The name and path of each source file in a package's folder."""
    for name in files.names(folder):
        path = posixpath.join(folder, name)
        if name.endswith(".py"):
            entry = files.entry(path)
            if entry and entry.kind is Kind.FILE and entry.size <= LARGEST_SOURCE:
                yield f"{package}.{name[:-3]}".removesuffix(".__init__"), path
        elif name.isidentifier() and name != "__pycache__":
            yield from modules_below(files, path, f"{package}.{name}")

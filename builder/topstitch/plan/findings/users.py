"""Files that no patch touches, and that use a name which a patch changes."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import islice

from topstitch.files.view import FileView, Kind, read_file
from topstitch.plan.findings.interface import ChangedNames
from topstitch.plan.findings.modules import LARGEST_SOURCE, Module, Modules, dotted_name
from topstitch.plan.findings.outline import SourceSection, has_word

_MOST_NEIGHBOURS = 500
MOST_USERS = 300


class Users:
    """Searches the patched packages and those that require them; in a small image, all."""

    def __init__(self, modules: Modules, tops: Iterable[str]):
        self._modules, self._files, self._tops = modules, modules.files, set(tops)
        self.searched_all = True
        self.importers: set[str] = set()  # The users that import a changed name.
        self._mentions = cache(self._search)

    def of(self, changes: Mapping[str, ChangedNames]) -> list[tuple[Module, list[SourceSection]]]:
        """From the changed names of each module to their users, with the sections that count."""
        words: dict[str, set[str]] = {}
        for module, names in changes.items():
            for importer, word in self._importers(module, names.of_module):
                words.setdefault(importer, set()).add(word)
        self.importers.update(words)
        for name in sorted({name for names in changes.values() for name in names.of_classes}):
            attribute = re.compile(rf"\.{re.escape(name)}\b".encode())
            for holder in sorted(self._mentions(f".{name}")):
                if attribute.search(self._sources[holder]):
                    words.setdefault(holder, set()).add(f".{name}")
        found = []
        for name, used in words.items():
            if (user := self._modules.find(name)) and (chosen := _sections_using(user, used)):
                found.append((user, chosen))
        return found

    def mentioning(self, text: str) -> list[Module]:
        return self._found(self._mentions(text))

    def base_imports(self, top: str, patched: Iterable[str]) -> bool:
        """Whether a file that is not patched imports this package."""
        statement = re.compile(rf"^[ \t]*(?:from|import) +{re.escape(top)}\b", re.MULTILINE)
        others = (user for user in self.mentioning(top) if user.name not in patched)
        return any(statement.search(user.source) for user in others)

    def _importers(self, module: str, names: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each user with its word for a name. The name "" stands for the module itself."""
        pending = [(module, name) for name in sorted(names)]
        seen = set(pending)
        while pending:
            holder, name = pending.pop()
            last = holder.rpartition(".")[2]
            is_any = not name or name.startswith("*")
            # A package's own modules can import from it without its name.
            inside = {each for each in self._sources if each.startswith(f"{holder}.")}
            near = self._mentions(last) | inside
            word = (last if is_any else name).encode()
            for user in self._found(each for each in near if word in self._sources[each]):
                if is_any:
                    yield from [(user.name, "*")] if _may_import(user, holder) else []
                    continue
                if has_word(user.source, f".{name}") and _may_import(user, holder):
                    yield user.name, name
                for bound in _bindings(user, holder, name):
                    yield user.name, bound
                    if (user.name, bound) not in seen:
                        seen.add((user.name, bound))
                        pending.append((user.name, bound))

    def _search(self, text: str) -> set[str]:
        wanted = text.encode()
        return {name for name, data in self._sources.items() if wanted in data}

    def _found(self, names: Iterable[str]) -> list[Module]:
        return [each for each in map(self._modules.find, sorted(names)) if each and each.path]

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        own = [each for top in sorted(self._tops) for each in self._files_of(top)]
        others = (each for top in self._other_tops() for each in self._files_of(top))
        neighbours = list(islice(others, _MOST_NEIGHBOURS + 1))
        if len(neighbours) > _MOST_NEIGHBOURS:
            self.searched_all = False
            neighbours = [each for top in self._dependants() for each in self._files_of(top)]
        return {name: self._files.read(path) for name, path in (*own, *neighbours)}

    def _other_tops(self) -> Iterator[str]:
        hooks = self._modules.hooks
        names = [name for each in hooks.folders for name in self._files.names(each)]
        tops = (name.removesuffix(".py") for name in (*names, *hooks.early, *hooks.late))
        return (top for top in dict.fromkeys(tops) if top.isidentifier() and top not in self._tops)

    def _dependants(self) -> Iterator[str]:
        """Plug-ins named after a patched package, and distributions that require one."""
        tops = "|".join(re.escape(top).replace("_", "[-_.]") for top in sorted(self._tops))
        requires = re.compile(rf"^Requires-Dist: *(?:{tops})(?![\w.-])".encode(), re.I | re.M)
        requiring = {
            name.partition("-")[0].lower()
            for folder in self._modules.hooks.folders
            for name in self._files.names(folder)
            if name.endswith(".dist-info")
            and requires.search(read_file(self._files, f"{folder}/{name}/METADATA") or b"")
        }
        named_after = re.compile(rf"(?:{tops})_")
        return (t for t in self._other_tops() if t.lower() in requiring or named_after.match(t))

    def _files_of(self, top: str) -> Iterator[tuple[str, str]]:
        module = self._modules.find(top)
        if module and module.path and not module.folders:
            yield top, module.path
        # With / on sys.path, /usr is a namespace package too.
        for folder in module.folders if module and (module.path or top in self._tops) else ():
            for path in _sources_below(self._files, folder):
                yield top + dotted_name(f"/_/{path[len(folder) + 1 :]}", "/")[1:], path


def _sources_below(files: FileView, folder: str) -> Iterator[str]:
    for name in files.names(folder):
        path = posixpath.join(folder, name)
        if name.endswith(".py"):
            entry = files.entry(path)
            if entry and entry.kind is Kind.FILE and entry.size <= LARGEST_SOURCE:
                yield path
        elif name.isidentifier() and name != "__pycache__":
            yield from _sources_below(files, path)


def _sections_using(user: Module, words: set[str]) -> list[SourceSection]:
    sections = user.outline.sections
    if "*" in words:
        return sections
    using = [each for each in sections if any(has_word(each.text, word) for word in words)]
    # A subclass calls the constructor without its name.
    heirs = {each.name for each in using if each.keyword == "class"}
    return [*using, *(each for each in sections if each.owner in heirs and _is_init(each))]


def _is_init(section: SourceSection) -> bool:
    return section.name in ("__init__", "__new__")


def _bindings(user: Module, holder: str, name: str) -> Iterator[str]:
    """The names under which a module imports one of another's."""
    for bound, origins in user.outline.imports.items():
        for origin in origins:
            if origin.module == holder and origin.member in (name, "*"):
                yield name if bound == "*" else bound


def _may_import(user: Module, module: str) -> bool:
    for origins in user.outline.imports.values():
        for origin in origins:
            if module in (origin.module, f"{origin.module}.{origin.member}"):
                return True
            if origin.member is None and module.startswith(f"{origin.module}."):
                return has_word(user.source, module)
    return False

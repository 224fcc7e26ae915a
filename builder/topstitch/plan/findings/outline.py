"""A rough outline of Python source: its sections, its imports and what its names lead to.

It only decides which files the analyser is given, so it trades exactness for speed: regular
expressions read a module in a tenth of a parser's time, and take any version's syntax.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

_COMMENT = re.compile(r"#.*")
_SECTION_START = re.compile(r"\n(?=[^\W\d]|@|(?: {1,4}|\t)(?:@|(?:async +)?def |class ))")
_HEADING = re.compile(r"^([ \t]*)(?:async +)?(def|class) +(\w+)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"^([ \t]*)(self\.)?(\w+(?:, *\w+)*) *(?::|=(?!=))(.*)", re.MULTILINE)
_PARAMETER = re.compile(r"(\w+) *: *([^,=\n]+)")
# In two parts, since a pattern that begins with a literal is searched for many times faster.
_IMPORT = re.compile(r"import\b(?=(\s*\([^)]*\)|.+))")
_BEFORE_IMPORT = re.compile(r"(?:\bfrom +([\w.]+) +|(?:^|[:;])[ \t]*)\Z", re.MULTILINE)
_CHAIN = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.[^\W\d]\w*)*")
_BRACKET_OR_COLON = re.compile(r"[()\[\]{}:]")


@dataclass(frozen=True)
class Imported:
    module: str  # Absolute.
    member: str | None = None


@dataclass(frozen=True)
class SourceSection:
    """A function, a method, a class up to its first method, or a top-level statement."""

    text: str
    keyword: str = ""  # `def` or `class`.
    name: str = ""
    indent: int = 0
    owner: str = ""  # The top-level class that it is in.
    start: int = 0  # Of its heading in the text, after the decorators.

    @property
    def decorators(self) -> str:
        return self.text[: self.start]

    @cached_property
    def heading(self) -> str:
        """From `def` or `class` to the colon."""
        depth = 0
        for mark in _BRACKET_OR_COLON.finditer(self.text, self.start):
            if mark[0] == ":" and not depth:
                return self.text[self.start : mark.end()].strip()
            depth += (mark[0] in "([{") - (mark[0] in ")]}")
        return self.text[self.start :].strip()

    def assignments(self) -> Iterator[tuple[str, str]]:
        """Each variable or attribute that is set, but not a function's locals, with its value."""
        for indent, of_self, names, value in _ASSIGNMENT.findall(self.text):
            if of_self or self.keyword != "def" or len(indent) <= self.indent:
                yield from ((name.strip(), value) for name in names.split(","))


class Outline:
    def __init__(self, source: str, package: str):
        """Relative imports start from `package`."""
        self._text = _COMMENT.sub("", source).replace("\\\n", " ")
        self._package = package

    @cached_property
    def sections(self) -> list[SourceSection]:
        sections, decorators, owner = [], "", ""
        for text in _SECTION_START.split(self._text):
            if text.lstrip().startswith("@"):
                decorators += f"{text}\n"
                continue
            text, start, decorators = decorators + text.rstrip(), len(decorators), ""
            if heading := _HEADING.match(text, start):
                indent, keyword, name = heading.groups()
                owner = owner if indent else ""
                sections.append(SourceSection(text, keyword, name, len(indent), owner, start))
                owner = name if keyword == "class" and not indent else owner
            else:
                sections.append(SourceSection(text))
                owner = ""
        return sections

    @cached_property
    def imports(self) -> dict[str, list[Imported]]:
        """By the name that each binds, which is `*` for a star."""
        imports = defaultdict(list)
        for name, imported in self.imports_in(self._text):
            imports[name].append(imported)
        return dict(imports)

    def imports_in(self, text: str) -> Iterator[tuple[str, Imported]]:
        for found in _IMPORT.finditer(text):
            line_start = text.rfind("\n", 0, found.start()) + 1
            if not (before := _BEFORE_IMPORT.search(text, line_start, found.start())):
                continue
            origin, listed = before[1], found[1]
            for item in listed.partition(";")[0].strip("() \t\n").split(","):
                name, *alias = item.split() or [""]
                if origin and name:
                    yield (alias or [name])[-1], Imported(absolute(origin, self._package), name)
                elif alias:
                    yield alias[-1], Imported(name)
                elif name:
                    top = name.partition(".")[0]
                    yield top, Imported(top)

    @cached_property
    def definitions(self) -> dict[str, list[SourceSection]]:
        """Classes, functions and methods by their name."""
        definitions = defaultdict(list)
        for section in self.sections:
            if section.name:
                definitions[section.name].append(section)
        return dict(definitions)

    @cached_property
    def values(self) -> dict[str, list[str]]:
        """For each variable, attribute and constructor parameter: its annotations and values."""
        values = defaultdict(list)
        for section in self.sections:
            parameters = _PARAMETER.findall(section.heading) if section.name == "__init__" else []
            for name, value in (*section.assignments(), *parameters):
                values[name].append(value)
        return dict(values)

    def sections_not_in(self, other: "Outline") -> list[SourceSection]:
        known = {(section.owner, section.text) for section in other.sections}
        return [section for section in self.sections if (section.owner, section.text) not in known]


@lru_cache(1 << 14)
def chains(text: str) -> frozenset[str]:
    """The names in a text, each with its attributes, as in `torch.nn.Module`."""
    return frozenset(_CHAIN.findall(text))


def has_word(text: str, word: str) -> bool:
    """A word that begins with a dot is an attribute, of anything."""
    if word not in text:
        return False
    literal = re.escape(word)
    start = "" if word.startswith(".") else rf"(?<!\w{literal})"
    return bool(re.search(rf"{literal}{start}\b", text))


def absolute(module: str, package: str) -> str:
    name = module.lstrip(".")
    if level := len(module) - len(name):
        parts = package.split(".")
        return ".".join(filter(None, [*parts[: max(0, len(parts) - level + 1)], name]))
    return name

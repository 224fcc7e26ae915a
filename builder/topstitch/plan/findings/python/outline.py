"""A rough outline of Python source: its sections, its imports and what its names lead to.

It chooses which of thousands of files are worth parsing, so it trades exactness for speed: regular
expressions read a module in a tenth of a parser's time. What a finding claims comes from a parser.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from topstitch.syntax.lexer import BRACKET_DEPTH, PYTHON_COMMENT_OR_STRING, SHORT_STRING

_SECTION_START = re.compile(r"\n(?=[^\W\d]|@|(?: {1,4}|\t)(?:@|(?:async +)?def |class ))")
_HEADING = re.compile(r"^([ \t]*)(?:async +)?(def|class) +(\w+)", re.MULTILINE)
# A value is the rest of its line, or the few lines in a parenthesis that opens there.
_ASSIGNMENT = r"\n(%s)(self\.)?(\w++(?:, *+\w++)*+) *+(?::|=(?!=))(?=( \((?:\n\1 .*){1,8}|.*))"
_PARAMETER = re.compile(r"(\w+) *: *([^,=\n]+)")
# In two parts, since a pattern that begins with a literal is searched for many times faster.
_IMPORT = re.compile(r"import\b(?=(\s*\([^)]*\)|.+))")
_BEFORE_IMPORT = re.compile(r"(?:\bfrom +([\w.]+) +|(?:^|[:;])[ \t]*)\Z", re.MULTILINE)
_CHAIN = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.[^\W\d]\w*)*")
_WORD_CHARACTER, _WORD_BOUNDARY = re.compile(r"\w"), re.compile(r"\b")
_BRACKET_OR_COLON = re.compile(rf"[()\[\]{{}}:]|{SHORT_STRING}")


@dataclass(frozen=True, slots=True)
class ImportSource:
    """The module, and for `from` imports the member, that an imported name comes from."""

    module: str  # Absolute.
    member: str | None = None


# Not frozen, which would make it slower to build. A large change has a hundred thousand.
@dataclass(slots=True, unsafe_hash=True)
class SourceSection:
    """A function, a method, a class up to its first method, or a top-level statement."""

    text: str
    keyword: str = ""  # `def` or `class`.
    name: str = ""
    indent: int = 0
    owner: str = ""  # The top-level class that it is in.
    start: int = 0  # Of its heading in the text, after the decorators.
    lines: range = field(default=range(0), compare=False)  # Counted from 1.
    _heading: str = field(default="", init=False, compare=False, repr=False)

    @property
    def decorators(self) -> str:
        return self.text[: self.start]

    @property
    def heading(self) -> str:
        """From `def` or `class` to the colon."""
        self._heading = self._heading or self._find_heading()
        return self._heading

    def _find_heading(self) -> str:
        depth = 0
        for mark in _BRACKET_OR_COLON.finditer(self.text, self.start):
            if mark[0] == ":" and not depth:
                return self.text[self.start : mark.end()].strip()
            depth += BRACKET_DEPTH.get(mark[0], 0)
        return self.text[self.start :].strip()

    def assignments(self) -> Iterator[tuple[str, str]]:
        """Each variable or attribute that is set, but not a function's locals, with its value."""
        pattern = _assignment(self.indent if self.keyword == "def" else None)
        for _, _, names, value in pattern.findall(f"\n{self.text}"):
            yield from ((name.strip(), value) for name in names.split(","))


@cache
def _assignment(indent: int | None) -> re.Pattern[str]:
    """The pattern of an assignment. Past a function's `indent`, it must be to `self`."""
    lead = r"[ \t]*+" if indent is None else rf"[ \t]*+(?=self\.)|[ \t]{{0,{indent}}}+"
    return re.compile(_ASSIGNMENT % lead)


class ModuleOutline:
    """A module's sections, imports and definitions, read with regular expressions."""

    def __init__(self, source: str, package: str):
        """Relative imports start from `package`."""
        # False if a line within a string may have been taken for the start of a section.
        self.is_exact = True
        text = PYTHON_COMMENT_OR_STRING.sub(self._without_prose, source)
        self._package = package
        self.sections = self._sections_in(text)
        # By the name that each binds, or by `*` for a star import.
        self.imports: dict[str, list[ImportSource]] = {}
        for name, imported in self.imports_in(text):
            self.imports.setdefault(name, []).append(imported)

    def _without_prose(self, token: re.Match[str]) -> str:
        """Drop a comment and empty a long string, which could pass for code. Lines stay put."""
        text = token[0]
        if text[0] == "#":
            return ""
        if "{" in text and _is_formatted(token):
            # Since Python 3.12, a field may hold the string's own quotes, which ends it too soon.
            fields = text.replace("{{", "")
            self.is_exact &= fields.count("{") <= fields.replace("}}", "").count("}")
        if text[:3] not in ('"""', "'''"):
            self.is_exact &= "\n" not in text
            return text
        if _is_formatted(token):
            return text.replace("\n", "\n" + " " * 8)
        return text[:3] + "\n" * text.count("\n") + text[:3]

    @staticmethod
    def _sections_in(code: str) -> list[SourceSection]:
        """Cut a module into functions, methods, class heads and top-level statements."""
        sections: list[SourceSection] = []
        decorators, owner, first, end = "", "", 1, 1
        for chunk in _SECTION_START.split(code):
            end += chunk.count("\n") + 1
            if chunk.lstrip().startswith("@"):
                decorators += f"{chunk}\n"
                continue
            text, start, lines = decorators + chunk.rstrip(), len(decorators), range(first, end)
            decorators, first = "", end
            if not (heading := _HEADING.match(text, start)):
                sections.append(SourceSection(text, lines=lines))
                owner = ""
                continue
            indent, keyword, name = len(heading[1]), *map(sys.intern, heading.group(2, 3))
            if sections and (outer := sections[-1]).keyword == "def" and indent > outer.indent:
                whole = range(outer.lines.start, end)
                sections[-1] = replace(outer, text=f"{outer.text}\n{text}", lines=whole)
                continue
            owner = owner if indent else ""
            sections.append(SourceSection(text, keyword, name, indent, owner, start, lines))
            owner = name if keyword == "class" and not indent else owner
        return sections

    def imports_in(self, text: str) -> Iterator[tuple[str, ImportSource]]:
        """Each name that the imports in a text bind, with where it comes from."""
        text = text.replace("\\\n", " ")
        for found in _IMPORT.finditer(text):
            line_start = text.rfind("\n", 0, found.start()) + 1
            if not (before := _BEFORE_IMPORT.search(text, line_start, found.start())):
                continue
            origin, listed = before[1], found[1]
            module = sys.intern(absolute(origin or "", self._package))
            for item in listed.partition(";")[0].strip("() \t\n").split(","):
                name, *alias = map(sys.intern, item.split() or [""])
                if origin and name:
                    yield (alias or [name])[-1], ImportSource(module, name)
                elif alias:
                    yield alias[-1], ImportSource(name)
                elif name:
                    top = name.partition(".")[0]
                    yield top, ImportSource(top)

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

    def section(self, owner: str, name: str) -> SourceSection | None:
        """The last definition of a method, or with an empty `owner` of a top-level name."""
        named = reversed(self.definitions.get(name, ()))
        return next((each for each in named if each.owner == owner), None)

    @cached_property
    def members(self) -> dict[str, set[str]]:
        """The methods and attributes of each class, and under "" the module's own names."""
        members = defaultdict(set)
        for section in self.sections:
            if section.name:
                members[section.owner].add(section.name)
            owner = section.name if section.keyword == "class" else section.owner
            members[owner].update(name for name, _ in section.assignments())
            if owner and section.text.count("def ") > (section.keyword == "def"):  # Under an `if`.
                members[owner].update(name for _, _, name in _HEADING.findall(section.text))
        return dict(members)

    def sections_not_in(self, other: "ModuleOutline") -> list[SourceSection]:
        """The sections that are new or changed, compared with another outline."""
        known = {(section.owner, section.text) for section in other.sections}
        return [section for section in self.sections if (section.owner, section.text) not in known]


def _is_formatted(string: re.Match[str]) -> bool:
    """Whether a string has the prefix `f`."""
    return "f" in string.string[max(string.start() - 2, 0) : string.start()].lower()


def chains(text: str) -> frozenset[str]:
    """The names in a text, each with its attributes, as in `torch.nn.Module`."""
    return frozenset(_CHAIN.findall(text))


def has_word(text: str, word: str) -> bool:
    """Whether the text has a whole word. One that begins with a dot is any object's attribute."""
    start = text.find(word)
    while start >= 0:
        is_joined = start and word[:1] != "." and _WORD_CHARACTER.match(text, start - 1)
        if not is_joined and _WORD_BOUNDARY.match(text, start + len(word)):
            return True
        start = text.find(word, start + 1)
    return False


def lines_with(text: str, word: str) -> Iterator[str]:
    """Yield each line of a text that contains `word`."""
    end = 0
    while (found := text.find(word, end)) >= 0:
        end = text.find("\n", found) + 1 or len(text)
        yield text[text.rfind("\n", 0, found) + 1 : end]


def absolute(module: str, package: str) -> str:
    """Resolve a relative module name, such as `..utils`, from within `package`."""
    name = module.lstrip(".")
    if level := len(module) - len(name):
        parts = package.split(".")
        return ".".join(filter(None, [*parts[: max(0, len(parts) - level + 1)], name]))
    return name

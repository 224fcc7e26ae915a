"""The words of shell commands, and their values as far as the text tells them."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from ast_grep_py import SgNode

SHELLS = ("sh", "bash", "dash", "ash", "zsh")
# Stands in a value for a part that only the running shell knows.
UNKNOWN = "\ufffd"
_VARIABLE = re.compile(r"\$\{?(\w+|[@*])(?:\[[@*0]\])?(?::?([-=?]).*)?\}?", re.DOTALL)
_LOOK_UP = re.compile(r"\$\((?:which|command -v) ([\w.-]+)\)")


@dataclass(frozen=True)
class Word:
    """One word of a shell command, with its expanded value and its source text."""

    value: str
    text: str  # As it is written in the shell text that holds it.

    @classmethod
    def literal(cls, value: str) -> Self:
        """Make a word with this value, quoted as the shell would need it."""
        return cls(value, shlex.quote(value))

    @property
    def name(self) -> str:
        """The last path component of the word's value, as for a program's name."""
        return posixpath.basename(self.value)


@dataclass
class Variables:
    """A shell's variables, arrays and arguments, with every assignment taken to be reached."""

    values: dict[str, list[str]] = field(default_factory=dict)
    script: str = ""  # $0
    arguments: Sequence[str] = ()
    unset: str = UNKNOWN  # What a variable expands to that has no value here.

    @classmethod
    def of(cls, env: Mapping[str, str]) -> Self:
        """The variables with which a shell starts in this environment."""
        return cls({name: [value] for name, value in env.items()})

    @property
    def env(self) -> dict[str, str]:
        """Each variable's value, which for an array is its first item."""
        return {name: values[0] for name, values in self.values.items() if values}

    def assign(self, statement: SgNode) -> None:
        """Set the variables that an assignment, an `export` or the start of a command sets."""
        if statement.kind() == "variable_assignment":
            self._assign(statement)
            return
        for part in statement.children():
            if part.kind() == "variable_assignment":
                self._assign(part)
            elif statement.kind() == "declaration_command":  # As in `export "A=1"`.
                name, equals, value = self._text(part).partition("=")
                if equals and name.isidentifier():
                    self.values[name] = [value]

    def command_words(self, command: SgNode) -> list[Word]:
        """What a command's name and arguments expand to. Other statements have no words."""
        name = command.field("name") if command.kind() == "command" else None
        written = [*name.children(), *command.field_children("argument")] if name else []
        return [word for node in written for word in self.words(node)]

    def _assign(self, assignment: SgNode) -> None:
        """Record a shell assignment, of an array or with `+=` too, in the variables."""
        name, operator, *right = assignment.children()
        old = self.values.get(name.text(), []) if operator.text() == "+=" else []
        if right and right[0].kind() == "array":
            items = (item for item in right[0].children() if item.is_named())
            new = [*old, *(word.value for item in items for word in self.words(item))]
        else:
            new = ["".join([*old[:1], *map(self._text, right)])]
        self.values[name.text()] = new

    def words(self, node: SgNode) -> list[Word]:
        """What one written word expands to."""
        is_quoted = node.kind() == "string"
        parts = [part for part in node.children() if part.is_named()] if is_quoted else [node]
        if len(parts) == 1 and parts[0].kind() in ("simple_expansion", "expansion"):
            values = self._lookup(parts[0])
            if not is_quoted:
                values = " ".join(values).split()
            if len(values) != 1 or "@" in node.text():
                return [Word.literal(value) for value in values]
        return [Word(self._text(node), node.text())]

    def _text(self, node: SgNode) -> str:
        """The value of a node after expansion, with UNKNOWN for each part that cannot be told."""
        text = node.text()
        match node.kind():
            case "simple_expansion" | "expansion":
                return " ".join(self._lookup(node))
            case "raw_string":
                return text[1:-1]
            case "string" | "concatenation" | "command_name":
                return self._joined(node)
            case "command_substitution":
                if "dirname" in text and re.search(r"\$\{?0|BASH_SOURCE", text):
                    return posixpath.dirname(self.script)
                found = _LOOK_UP.fullmatch(text)
                return found[1] if found else UNKNOWN
            case "string_content":
                return re.sub(r'\\([$`"\\])', r"\1", text)
            case "word" | "number":
                return re.sub(r"\\(.)", r"\1", text)
        return UNKNOWN if node.is_named() else text.strip('"')

    def _joined(self, node: SgNode) -> str:
        """Join the values of a node's parts, with the spaces that the parser leaves out."""
        start, text, joined, end = node.range().start.index, node.text(), "", 0
        for part in node.children():
            leading = part.text()[: len(part.text()) - len(part.text().lstrip())]
            gap = text[end : part.range().start.index - start]
            joined += gap + (leading if "expansion" in part.kind() else "") + self._text(part)
            end = part.range().end.index - start
        return joined

    def _lookup(self, expansion: SgNode) -> list[str]:
        """The values of an expansion such as `$NAME`, `$@` or `${NAME:-default}`."""
        found = _VARIABLE.fullmatch(expansion.text().strip())
        if found is None:
            return [UNKNOWN]
        name = "0" if found[1] == "BASH_SOURCE" else found[1]
        if name in "@*":
            values = list(self.arguments)
        elif name.isdigit():
            values = [self.script, *self.arguments][int(name) : int(name) + 1]
        else:
            values = self.values.get(name, [] if found[2] in ("-", "=") else [self.unset])
        if found[2] in ("-", "=") and not any(values):
            default = [part for part in expansion.children() if part.is_named()][1:]
            return ["".join(map(self._text, default))]
        return values


def shell_operand(words: Sequence[str]) -> tuple[int, bool]:
    """Where the options of the shell `words[0]` end, and whether `-c` is among them."""
    has_text = False
    for at in range(1, len(words)):
        if words[at].startswith(("-", "+")):
            has_text |= bool(re.fullmatch(r"-[a-z]*c[a-z]*", words[at]))
        elif not re.fullmatch(r"[-+][a-z]*[oO]|--rcfile|--init-file", words[at - 1]):
            return at, has_text
    return len(words), has_text


def shell_text_positions(words: Sequence[str]) -> Iterator[int]:
    """Yield the index of each word of a command that is shell text, as in `tini sh -c TEXT`."""
    for start, word in enumerate(words):
        if posixpath.basename(word) in SHELLS:
            at, has_text = shell_operand(words[start:])
            if has_text and start + at < len(words):
                yield start + at


def shebang_words(script: str) -> list[str]:
    """The interpreter and the arguments that a script's `#!` line names; empty if it has none."""
    # Installers hide a long path to Python on the second line, behind /bin/sh.
    line = re.match(r"#!(?:/bin/sh\n'''exec' )?(.*)", script)
    return re.findall(r"[^\s'\"]+", line[1]) if line else []

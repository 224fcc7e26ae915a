"""Compose's variables: `.env` files, and `${NAME:-default}` in values."""

import re
from collections.abc import Mapping
from pathlib import Path

from topstitch.errors import InputError, Place
from topstitch.recipe.yaml_document import LARGEST_FILE

_REFERENCE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::?[-+?])?|(\{))")
_ASSIGNMENT = re.compile(
    r"""[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*(?:[=:][ \t]*
        (?:'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|(?P<bare>(?!['"])[^\n]*?))
    )?(?:[ \t]+\#[^\n]*|(?<=['"])\#[^\n]*|[ \t]*)$""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_BLANK = re.compile(r"(?:\s+|#.*)*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "$": "$$", '"': '"', "\\": "\\"}


class Variables:
    """Values to put into text. It remembers which were asked for, and which were not set."""

    def __init__(self, values: Mapping[str, str]):
        self.values = values
        self.used: dict[str, str] = {}
        self.unset: set[str] = set()

    def expanded(self, text: str) -> str:
        """Raise ValueError with the reason."""
        pieces, position = [], 0
        while found := _REFERENCE.search(text, position):
            pieces.append(text[position : found.start()])
            position = found.end()
            if found[4]:
                raise ValueError("`${` is not followed by a variable's name; write $$ for a $")
            if found[3]:
                end = _closing_brace(text, position)
                operator, argument = found[0][2 + len(found[3]) :], text[position:end]
                if argument and not operator:
                    raise ValueError(f"Compose has no such form as {text[found.start() : end + 1]}")
                pieces.append(self._value(found[3], operator, argument))
                position = end + 1
            else:
                pieces.append(found[1] or self._value(found[2], "", ""))
        return "".join([*pieces, text[position:]])

    def _value(self, name: str, operator: str, argument: str) -> str:
        value = self.values.get(name)
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return self.expanded(argument) if is_set else ""
        if operator.endswith("-") and not is_set:
            value = self.expanded(argument)
        elif operator.endswith("?") and not is_set:
            raise UnsetVariableError(name, argument)
        if value is None:
            self.unset.add(name)
        self.used[name] = value or ""
        return value or ""


class UnsetVariableError(ValueError):
    def __init__(self, name: str, reason: str):
        super().__init__(f"the variable {name} must be set" + (f": {reason}" if reason else ""))
        self.name = name


def read_env_file(file: Path, outer: Mapping[str, str]) -> dict[str, str]:
    """Its values may use its earlier variables and those of `outer`, which win."""
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise InputError("the file is past the limit of 1 MiB", "Check the path.", Place(file))
        text = file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(f"cannot read it: {reason}", "Check the file.", Place(file)) from None
    values: dict[str, str] = {}
    position = 0
    while (blank := _BLANK.match(text, position)) and (position := blank.end()) < len(text):
        place = Place(file, text.count("\n", 0, position) + 1)
        found = _ASSIGNMENT.match(text, position)
        if found is None:
            # The line is not quoted, since it may hold a secret.
            raise InputError("this line is not NAME=VALUE", "Check its name and quotes.", place)
        position, name = found.end(), found["name"]
        written = found["bare"]
        if found["double"] is not None:
            written = re.sub(r"\\(.)", lambda e: _ESCAPES.get(e[1], e[0]), found["double"])
        try:
            if written is not None:
                values[name] = Variables({**values, **outer}).expanded(written)
            elif (
                value := outer.get(name) if found["single"] is None else found["single"]
            ) is not None:
                values[name] = value
        except ValueError as error:
            raise InputError(str(error), "Correct the value.", place) from None
    return values


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.finditer("[{}]", text[start:]):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return start + brace.start()
    raise ValueError("a `${` is not closed; write $$ for a $")

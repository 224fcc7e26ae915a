"""Split text into words, numbers, operators, strings and comments, without parsing it."""

import posixpath
import re
from enum import Enum
from functools import cache

from topstitch.syntax.tree import language_of

_HASH_COMMENTS = (".bash", ".cfg", ".conf", ".env", ".ini", ".sh", ".toml", ".yaml", ".yml", "")
SHORT_STRING = "|".join(rf"{q}(?:[^{q}\\\n]++|\\[\s\S])*+{q}" for q in "\"'")
_LONG_STRING = "|".join(rf"{q * 3}(?:[^{q}\\]++|\\[\s\S]|{q}(?!{q * 2}))*+{q * 3}" for q in "\"'")
PYTHON_COMMENT_OR_STRING = re.compile(f"#.*|{_LONG_STRING}|{SHORT_STRING}")
# How each bracket changes the depth of nesting.
BRACKET_DEPTH = {**dict.fromkeys("([{", 1), **dict.fromkeys(")]}", -1)}
# A number with its fraction, exponent and suffix; or a version, such as 1.2.3.
_WORD = r"(?:(?<![\w.)\]])\.)?\d(?:(?<=\d)[eE][-+]\d|\.(?=\d)|\w)*+(?:\.(?![\w.])%s)?|\w+"
_OPERATOR = r"\*\*=?|//=?|<<=?|>>=?|[-+*/%&|^@<>=!:]=|->|\.\.\."


class Dialect(Enum):
    """A family of file types, with its patterns for comments, strings and operators."""

    PYTHON = (r"#.*", f"{_LONG_STRING}|{SHORT_STRING}", f"{_OPERATOR}|")
    C_LIKE = (r"//.*|/\*[\s\S]*?(?:\*/|\Z)", SHORT_STRING, rf"&&|\|\||::|{_OPERATOR}|")
    SETTINGS = (r"(?<!\S)#(?!!).*", SHORT_STRING, "")  # Shell scripts too.
    TEXT = ("(?!)", "(?!)", "")

    @property
    def is_code(self) -> bool:
        """Whether this is a programming language, rather than settings or plain text."""
        return self in (Dialect.PYTHON, Dialect.C_LIKE)


def dialect_of(path: str, text: str) -> Dialect:
    """Choose how to split a file into tokens, by its extension or its `#!` line."""
    extension = posixpath.splitext(path)[1]
    if not extension and re.match(r"#!.*python", text):
        return Dialect.PYTHON
    if extension in _HASH_COMMENTS:
        return Dialect.SETTINGS
    if language := language_of(path):
        return Dialect.PYTHON if language == "python" else Dialect.C_LIKE
    return Dialect.TEXT


@cache
def token_pattern(dialect: Dialect) -> re.Pattern[str]:
    """The regex that matches one token, in a group `comment`, `string`, `word` or `mark`."""
    comment, string, operators = dialect.value
    word = _WORD % ("" if dialect.is_code else "(?!)")  # In prose, `10.` ends a sentence.
    return re.compile(
        rf"(?P<comment>{comment})|(?P<string>{string})|(?P<word>{word})"
        rf"|(?P<mark>{operators}[^\s\\\ufeff])"
    )


@cache
def coarse_token_pattern(dialect: Dialect) -> re.Pattern[str]:
    """Like `token_pattern`, but each mark is one character, and a word may start with `$`."""
    comment, string, _ = dialect.value
    return re.compile(rf"(?P<comment>{comment})|{string}|\$*\w+|[^\s\\]")


def bare_python(text: str) -> list[str]:
    """The lines of Python source, without comments and without the content of strings."""

    def blank(found: re.Match[str]) -> str:
        """Drop a comment, or replace a string by brackets with as many line breaks."""
        return "" if found[0][0] == "#" else "(" + "\n" * found[0].count("\n") + ")"

    return PYTHON_COMMENT_OR_STRING.sub(blank, text.removeprefix("\ufeff")).split("\n")

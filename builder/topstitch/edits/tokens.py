"""Find a template's code by its tokens, because it need not be a single syntax node."""

import re
from collections.abc import Iterator

from topstitch.edits.patterns import VARIABLE
from topstitch.syntax.lexer import BRACKET_DEPTH, Dialect, coarse_token_pattern

Tokens = list[re.Match[str]]


def find_code(template: str, text: str, language: str) -> Iterator[tuple[int, int]]:
    """The spans whose tokens match the template's, ignoring layout and comments."""
    wanted = [token[0] for token in _tokens(template, language)]
    # A variable at either end could stand for anything; the span is that of the rest.
    while wanted and VARIABLE.fullmatch(wanted[0]):
        del wanted[0]
    while wanted and VARIABLE.fullmatch(wanted[-1]):
        del wanted[-1]
    tokens = _tokens(text, language)
    for at, token in enumerate(tokens if wanted else ()):
        is_attribute = at > 0 and tokens[at - 1][0] == "." and token[0].isidentifier()
        if token[0] == wanted[0] and not is_attribute and (end := _end(wanted, tokens, at)):
            yield token.start(), tokens[end - 1].end()


def _tokens(text: str, language: str) -> Tokens:
    """Split code into tokens, dropping comments and commas before a closing bracket."""
    pattern = coarse_token_pattern(Dialect.PYTHON if language == "python" else Dialect.C_LIKE)
    code = [token for token in pattern.finditer(text) if not token["comment"]]
    closers = {at for at, token in enumerate(code) if BRACKET_DEPTH.get(token[0]) == -1}
    return [token for at, token in enumerate(code) if token[0] != "," or at + 1 not in closers]


def _end(wanted: list[str], tokens: Tokens, start: int) -> int | None:
    """Match `wanted` against the tokens from `start`. Return the index after it, or None."""
    for offset, word in enumerate(wanted):
        at, rest = start + offset, wanted[offset + 1 :]
        is_closing = at < len(tokens) and BRACKET_DEPTH.get(tokens[at][0]) == -1
        if word == "," and is_closing and rest and rest[0].startswith("$$$"):
            return _end(rest[1:], tokens, at)
        if not VARIABLE.fullmatch(word):
            if at >= len(tokens) or tokens[at][0].replace("'", '"') != word.replace("'", '"'):
                return None
            continue
        is_list = word.startswith("$$$")
        if is_list and (end := _end(rest[1:] if rest[:1] == [","] else rest, tokens, at)):
            return end
        ends = (_end(rest, tokens, stop) for stop in _stops(tokens, at, is_list))
        return next(filter(None, ends), None)
    return start + len(wanted)


def _stops(tokens: Tokens, start: int, is_list: bool) -> Iterator[int]:
    """Yield each token index at which the code that a variable matches could end.

    Brackets must be closed there. A single-node variable also stops at a comma or a line break.
    """
    depth = 0
    for at in range(start, len(tokens)):
        token = tokens[at]
        breaks_line = at > start and "\n" in token.string[tokens[at - 1].end() : token.start()]
        if depth == 0 and not is_list and (token[0] == "," or breaks_line):
            return
        depth += BRACKET_DEPTH.get(token[0], 0)
        if depth < 0:
            return
        if depth == 0:
            yield at + 1

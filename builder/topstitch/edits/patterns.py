"""Syntax patterns: code in which $NAME stands for one node and $$$NAME for any number."""

import itertools
import re

from ast_grep_py import SgNode

from topstitch.syntax.tree import EXTENSIONS, language_of, parse, span

VARIABLE = re.compile(r"\$(?:\$\$)?([A-Z_][A-Z0-9_]*)|\$\$\$")

_QUOTED = re.compile(r"""(["'])(?:(?!\1)[^\\\n]|\\.)*\1""")


def check_rewrite(path: str, pattern: str, template: str) -> None:
    """Validate a pattern. Raises ValueError with the reason."""
    language = language_of(path)
    if language is None:
        raise ValueError(f"`rewrite` reads {', '.join(EXTENSIONS)}; use `replace` for {path}")
    if not _is_pattern(pattern, language):
        raise ValueError(f"`rewrite` must be one whole expression or statement of {language}")
    known = {found[0] for found in VARIABLE.finditer(pattern) if _is_named(found)}
    for found in VARIABLE.finditer(_QUOTED.sub("", template)):
        if found[0] not in known:
            choice = f"; it has {', '.join(sorted(known))}" if known else ""
            raise ValueError(f"`with` uses {found[0]}, which `rewrite` does not capture{choice}")


def _is_named(variable: re.Match[str]) -> bool:
    """Whether a pattern's variable captures: it has a name that does not start with `_`."""
    return not (variable[1] or "_").startswith("_")


def _is_pattern(code: str, language: str) -> bool:
    """Whether the pattern is a single expression or statement."""
    if language == "python" and parse(VARIABLE.sub("x", code)).find(kind="ERROR"):
        return False
    try:
        parse("", language).find(pattern=code)
    except RuntimeError:
        return False
    return True


def find_matches(region: SgNode, pattern: str, language: str) -> list[SgNode]:
    """The nodes that match, except those with extra parts, such as an `else` after an `if`."""
    numbers = itertools.count()

    def named(found: re.Match[str]) -> str:
        """Give an anonymous variable a name of its own, so that its match is captured."""
        sigil = "$$$" if found[0].startswith("$$$") else "$"
        return found[0] if _is_named(found) else f"{sigil}UNNAMED{next(numbers)}"

    pattern = VARIABLE.sub(named, pattern)
    fixed = _without_layout(VARIABLE.sub("", pattern))
    if language == "c" and re.fullmatch(r"[$\w]+\(.*\)", pattern, re.DOTALL):
        # On its own, C's grammar reads a call as a macro that names a type.
        context = f"void f() {{ {pattern}; }}"
        nodes = region.find_all(
            pattern={"context": context, "selector": "call_expression", "strictness": "smart"}
        )
    else:
        nodes = region.find_all(pattern=pattern)
    return [node for node in nodes if _rest(node, pattern) == fixed]


def captured(match: SgNode, variable: str) -> list[SgNode]:
    """The nodes that a pattern variable, such as `$A` or `$$$ARGS`, matched."""
    if variable.startswith("$$$"):
        return match.get_multiple_matches(variable[3:])
    node = match.get_match(variable[1:])
    return [node] if node else []


def _rest(match: SgNode, pattern: str) -> str:
    """The matched code that no variable captured, without comments, spacing or separators."""
    nodes = [node for found in VARIABLE.finditer(pattern) for node in captured(match, found[0])]
    spans, texts = set(map(span, nodes)), [node.text() for node in nodes]
    names = [found[0] for found in VARIABLE.finditer(pattern)]
    is_repeating = len(set(names)) < len(names)
    pieces, pending = [], [match]
    while pending:
        node = pending.pop()
        is_variable = span(node) in spans or (is_repeating and node.text() in texts)
        if not is_variable and "comment" not in node.kind():
            is_whole = node.is_leaf() or node.kind() == "string_content"
            pieces.append(node.text() if is_whole else "")
            pending += [] if is_whole else reversed(node.children())
    return _without_layout("".join(pieces))


def _without_layout(code: str) -> str:
    """Strip whitespace, commas, semicolons and backslashes, so that layout is not compared."""
    return re.sub(r"[\s,;\\]", "", code)

"""Parse Python source and check its syntax, even syntax newer than this interpreter's."""

import ast
import hashlib
import re
import warnings
from collections.abc import Iterator

from ast_grep_py import SgNode

from topstitch.syntax.tree import descendants, is_fault, line_of, parse, span

_DEFINITIONS = ("class_definition", "function_definition")
_COMPLAINTS: dict[bytes, str | None] = {}  # Compile errors, by the hash of the source.


def is_python(path: str) -> bool:
    """Whether a path ends in `.py` or `.pyi`."""
    return path.endswith((".py", ".pyi"))


def exact_python_tree(source: str | bytes) -> ast.Module | None:
    """Parse the source with `ast`, or return None if this interpreter cannot."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def python_tree(text: str) -> ast.Module | None:
    """Parse the source with `ast`, with placeholders for syntax newer than this interpreter's.

    Returns None if it still does not parse.
    """
    source = text.encode(errors="surrogateescape")
    return exact_python_tree(source.decode(errors="replace")) or exact_python_tree(
        _without_newer_syntax(source).decode(errors="replace")
    )


def scope_of(node: SgNode) -> list[str]:
    """The names of the classes and functions around a node, outermost first."""
    around = (each for each in reversed(node.ancestors()) if each.kind() in _DEFINITIONS)
    return [name.text() for each in around if (name := each.field("name"))]


def scopes(root: SgNode) -> Iterator[tuple[str, SgNode]]:
    """Yield the dotted name and the node of every class and function."""
    for node in root.find_all(any=[{"kind": kind} for kind in _DEFINITIONS]):
        if name := node.field("name"):
            yield ".".join([*scope_of(node), name.text()]), node


def statements(block: SgNode) -> list[SgNode]:
    """Return a block's statements, without its comments."""
    ignored = ("comment", "line_continuation")
    return [child for child in block.children() if child.is_named() and child.kind() not in ignored]


def broken_syntax(path: str, before: bytes | None, after: bytes) -> str | None:
    """Describe the syntax error that a change introduced in a Python file, or return None."""
    if not is_python(path) or _host_complaint(after) is None:
        return None
    complaint = _host_complaint(_without_newer_syntax(after))
    if complaint is None:
        return None
    if _host_complaint(_without_newer_syntax(before or b"")) is None:
        return f"the result no longer parses: {complaint}"
    faults, earlier = _fault_lines(after), _fault_lines(before or b"")
    if len(faults) > len(earlier):
        return f"the result no longer parses near line {min(set(faults) - set(earlier) or faults)}"
    return None


def _host_complaint(source: bytes) -> str | None:
    """The error from compiling the source with this interpreter, or None.

    It is cached because writing a diff and applying it compile the same source.
    """
    digest = hashlib.sha256(source).digest()
    if digest not in _COMPLAINTS:
        _COMPLAINTS[digest] = _compile_error(source)
    return _COMPLAINTS[digest]


def _compile_error(source: bytes) -> str | None:
    """Return the error that this Python raises on compiling the source, or None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<image>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it nests too deeply"
    return None


def _without_newer_syntax(source: bytes) -> bytes:
    """Rewrite newer syntax as Python 3.11, whose compiler finds more errors than tree-sitter."""
    text = source.decode(errors="surrogateescape")
    root = parse(text)
    swaps: list[tuple[int, int, str]] = []
    for _, definition in scopes(root):
        if (parameters := definition.field("type_parameters")) and parameters.text()[-1] == "]":
            swaps.append((*span(parameters), " \\\n" * parameters.text().count("\n")))
    for alias in root.find_all(kind="type_alias_statement"):
        # The grammar also reads `type(x).y = z` as an alias.
        if re.match(r"type\s+\w", alias.text()) and (name := alias.field("left")):
            swaps.append((span(alias)[0], span(name)[1], "_" + " \\\n" * name.text().count("\n")))
    for string in root.find_all(kind="string", regex="^[rR]?[fFtT]"):
        if not any(map(is_fault, descendants(string))):
            swaps.append((*span(string), ' f""" ' + "\n" * string.text().count("\n") + '""" '))
    pieces, taken = [], 0
    for start, end, swap in sorted(swaps):
        if start >= taken:
            is_indented = not text[text.rfind("\n", 0, start) + 1 : start].strip()
            pieces += [text[taken:start], swap.lstrip(" ") if is_indented else swap]
            taken = end
    return "".join([*pieces, text[taken:]]).encode(errors="surrogateescape")


def _fault_lines(source: bytes) -> list[int]:
    """The line numbers of tree-sitter's errors, and of the indentation errors that it accepts."""
    text = source.decode(errors="surrogateescape").removeprefix("\ufeff")
    lines = text.split("\n")
    faults = []
    for node in descendants(parse(text)):
        if is_fault(node):
            faults.append(line_of(node))
        elif node.kind() in ("block", "module"):
            starts = [statement.range().start for statement in statements(node)]
            leading = [at for at in starts if not lines[at.line][: at.column].strip()]
            column = leading[0].column if leading and node.kind() == "block" else 0
            faults += [at.line + 1 for at in leading if at.column != column]
    return sorted(faults)


def statement_lines(node: ast.stmt) -> range:
    """The numbers of a statement's lines, with its decorators."""
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)

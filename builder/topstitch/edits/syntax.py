"""Python syntax, also where it is newer than the host's."""

import warnings
from collections.abc import Iterator

from ast_grep_py import SgNode, SgRoot

_DEFINITIONS = ("class_definition", "function_definition")


def parse(text: str, language: str = "python") -> SgNode:
    """Node offsets index `text`: each byte that is not UTF-8 becomes one placeholder."""
    return SgRoot(text.encode(errors="replace").decode(), language).root()


def scope_of(node: SgNode) -> list[str]:
    """The names of the classes and functions around a node, outermost first."""
    around = (each for each in reversed(node.ancestors()) if each.kind() in _DEFINITIONS)
    return [name.text() for each in around if (name := each.field("name"))]


def scopes(root: SgNode) -> Iterator[tuple[str, SgNode]]:
    for node in root.find_all(any=[{"kind": kind} for kind in _DEFINITIONS]):
        if name := node.field("name"):
            yield ".".join([*scope_of(node), name.text()]), node


def statements(block: SgNode) -> list[SgNode]:
    ignored = ("comment", "line_continuation")
    return [child for child in block.children() if child.is_named() and child.kind() not in ignored]


def broken_syntax(path: str, before: bytes | None, after: bytes) -> str | None:
    """Why a Python file no longer parses, if the change is to blame."""
    if not path.endswith((".py", ".pyi")):
        return None
    complaint = _host_complaint(after)
    if complaint is None:
        return None
    if before is not None and _host_complaint(before) is None and not _is_newer_syntax(after):
        return f"the result no longer parses: {complaint}"
    faults = _fault_lines(after)
    if len(faults) > len(_fault_lines(before or b"")):
        return f"the result no longer parses near line {faults[0]}"
    return None


def _host_complaint(source: bytes) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<image>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error)
    return None


def _is_newer_syntax(source: bytes) -> bool:
    """Whether the file declares type parameters or aliases, which Python 3.11 cannot compile."""
    root = parse(source.decode(errors="surrogateescape"))
    generic = (node.field("type_parameters") for _, node in scopes(root))
    return any(generic) or root.find(kind="type_alias_statement") is not None


def _fault_lines(source: bytes) -> list[int]:
    """Tree-sitter's errors, and the faults of indentation that it lets pass."""
    text = source.decode(errors="surrogateescape").removeprefix("\ufeff")
    lines = text.split("\n")
    faults, pending = [], [parse(text)]
    while pending:
        node = pending.pop()
        span = node.range()
        was_inserted = span.start.index == span.end.index and node.kind() != "module"
        if node.kind() in ("ERROR", "print_statement") or was_inserted:
            faults.append(span.start.line + 1)
        elif node.kind() in ("block", "module"):
            starts = [statement.range().start for statement in statements(node)]
            leading = [at for at in starts if not lines[at.line][: at.column].strip()]
            column = leading[0].column if leading and node.kind() == "block" else 0
            faults += [at.line + 1 for at in leading if at.column != column]
        pending += node.children()
    return sorted(faults)

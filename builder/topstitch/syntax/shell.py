"""Parse shell text into commands and assignments, and work around the grammar's faults."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ast_grep_py import SgNode

from topstitch.syntax.tree import parse, span

SUBSTITUTIONS = ("command_substitution", "process_substitution")
# How a Bash script names its own file.
OWN_PATH = re.compile(r"\$BASH_SOURCE\b|\$\{BASH_SOURCE(?:\[0\])?\}")
# The parser does not know extended globs, and NVIDIA's entrypoint has one.
_EXTENDED_GLOB = re.compile(r"(?<=[@*+?!])\([^\s()]*\)")
_LINE_END = re.compile(r"([ \t]+(#.*)?)?\n")


def parse_shell(text: str) -> SgNode:
    """Parse shell text as it is written, so that each node's text is a part of it."""
    return parse(text, "bash")


def parse_repaired_shell(text: str) -> SgNode:
    """Parse shell text, after rewording what the grammar would misread.

    The nodes' offsets still index `text`, but their own text may differ from it.
    """
    text = _EXTENDED_GLOB.sub(lambda glob: "_" * len(glob[0]), text)
    root = parse_shell(text)
    # The parser joins a line such as `A=1 B=2` to the next one, even if that is `else`.
    while (end := _end_of_joined_line(root, text)) is not None:
        text = f"{text[:end]};{text[end + 1 :]}"
        root = parse_shell(text)
    return root


def simple_statements(root: SgNode) -> Iterator[SgNode]:
    """Yield a script's simple commands, declarations such as `export`, and assignments, in order.

    Those in a substitution are left out, as are top-level statements that do not parse.
    """

    def below(node: SgNode) -> Iterator[SgNode]:
        """Yield the commands and assignments below a node, except inside substitutions."""
        if node.kind() in ("command", "declaration_command", "variable_assignment"):
            yield node
        elif node.kind() not in SUBSTITUTIONS:
            for child in node.children():
                yield from below(child)

    return (each for top in root.children() if is_parsed(top) for each in below(top))


def word_nodes(command: SgNode) -> list[SgNode]:
    """A command's name and arguments, without its assignments and redirections."""
    name = command.field("name")
    return [name, *command.field_children("argument")] if name else []


def single_quoted_spans(text: str) -> list[tuple[int, int]]:
    """Where shell text is in single quotes, within which the shell expands nothing."""
    return [span(each) for each in parse_shell(text).find_all(kind="raw_string")]


def is_parsed(node: SgNode) -> bool:
    """Whether the grammar could read all of a node."""
    return node.find(kind="ERROR") is None


def is_conditional(statement: SgNode) -> bool:
    """Whether a statement lies in a branch or a loop, or is a later part of an `&&`/`||` list."""
    branches = ("if_statement", "case_statement", "while_statement", "for_statement")
    parent = statement.parent()
    if parent and parent.kind() == "list" and span(parent)[0] != span(statement)[0]:
        return True
    return any(above.kind() in branches for above in statement.ancestors())


def missed_line_end(program: SgNode, script: str) -> int | None:
    """Find a line end that the grammar missed, as it may after a pipeline of three commands."""
    for command in program.find_all(any=[{"kind": "command"}, {"kind": "redirected_statement"}]):
        words = [each.range() for each in command.children() if each.kind() != "comment"]
        for word, following in pairwise(words):
            gap = script[word.end.index : following.start.index]
            if re.search(r"(?<!\\)\n", gap) and not gap.startswith(";"):
                return word.end.index
    return None


def _end_of_joined_line(root: SgNode, text: str) -> int | None:
    """The offset at which a line of assignments ends that the parser joined to the next line."""
    for assignment in root.find_all(kind="variable_assignment", inside={"kind": "command"}):
        if _LINE_END.match(text, end := span(assignment)[1]):
            return end
    return None

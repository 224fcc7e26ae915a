"""An entrypoint's shell text, cut down to what prepares the server's environment."""

import re
from collections.abc import Mapping, Sequence

from ast_grep_py import SgNode

from topstitch.syntax.shell import (
    OWN_PATH,
    SUBSTITUTIONS,
    is_conditional,
    is_parsed,
    parse_repaired_shell,
    simple_statements,
)
from topstitch.syntax.tree import span

# Programs that prepare files and end by themselves. A mount that they need may be absent.
FILE_TOOLS = frozenset(
    {"cat", "chmod", "cp", "ldconfig", "ln", "mkdir", "mv", "rm", "sed", "tee", "touch"}
)
# Programs whose answer a script's conditions need.
QUERIES = frozenset({"[", "false", "grep", "id", "test", "true", "which"})
# These would wait, end the test, or need privileges. Some are built into the shell.
SKIPPED = frozenset({"exit", "kill", "sleep", "tail", "trap", "ulimit", "wait"})
# With this variable set, the text goes on after a command that fails.
IGNORE_ERRORS = "TOPSTITCH_IGNORE_ERRORS"
# A variable that the deployment would set must not end the text.
_RELAX = f"set +u ${{{IGNORE_ERRORS}:++e}}"
_REQUIRED = re.compile(r"(\$\{\w+:?)\?")


class ShellScript:
    """A parsed shell script, which can be rewritten to only set up the server's environment."""

    def __init__(self, text: str):
        # A variable that the deployment must set, as in ${MODEL:?}, is not set in a test.
        self._text = _REQUIRED.sub(r"\1-", text)
        self.root = parse_repaired_shell(self._text)

    def required_sources(self) -> set[int]:
        """The offsets of the `source` commands that stand under no condition and have no `||`."""
        return {
            span(each)[0]
            for each in simple_statements(self.root)
            if (name := each.field("name")) and name.text() in (".", "source")
            if not is_conditional(each) and not any(map(_may_skip, each.ancestors()))
        }

    def setup_only(self, replacements: Mapping[int, str], last: str, path: str) -> str:
        """Rewrite the script so that no program in it can start a server or wait for one.

        `replacements` replace the commands that start at those offsets, from their names on. `last`
        runs if none of them is reached. `path` is the script's file, if it has one.
        """
        text = self._rewritten(self.root, replacements)
        text = OWN_PATH.sub(lambda own: path or own[0], text)
        return f"{_RELAX}; {text}\n\n{last}\n"

    def _rewritten(self, node: SgNode, replacements: Mapping[int, str]) -> str:
        """A node's text with the server replaced, and with other programs and waits disabled."""
        start, end = span(node)
        kind, parent = node.kind(), node.parent()
        holds_server = any(start <= offset < end for offset in replacements)
        if parent and parent.kind() == "program" and not is_parsed(node):
            return "true"
        if kind == "command":
            name = node.field("name")
            if name and start in replacements:
                return self._text[start : span(name)[0]] + replacements[start]
            return _without_programs(node, self._text[start:end])
        if kind in SUBSTITUTIONS or node.is_leaf():
            return self._text[start:end]
        if kind == "while_statement" and not holds_server and _names(node, "sleep"):
            return "true"
        children = node.children()
        is_redirected = kind == "redirected_statement" and not holds_server
        if is_redirected and children[0].kind() == "command":
            own_end = span(children[0])[1]
            redirections = self._joined(children[1:], own_end, end, replacements)
            return _without_programs(children[0], self._text[start:own_end] + redirections)
        return self._joined(children, start, end, replacements)

    def _joined(
        self, nodes: Sequence[SgNode], start: int, end: int, replacements: Mapping[int, str]
    ) -> str:
        """Rewrite sibling nodes, and join them with the text between them.

        A pipe, `&` or redirection after the server is dropped, since its replacement must run in
        the foreground and keep its output.
        """
        text, was_server = "", False
        for node in nodes:
            first, after = span(node)
            if was_server and node.kind() in ("|", "|&"):
                return text
            if was_server and node.kind() == "&":
                text += ";"
            elif was_server and node.kind() == "file_redirect":
                start = after
                continue
            else:
                text += self._text[start:first] + self._rewritten(node, replacements)
            start, was_server = after, any(first <= offset < after for offset in replacements)
        return text + self._text[start:end]


def _without_programs(command: SgNode, text: str) -> str:
    """A command's text, changed so that it runs no program but the quick and harmless ones."""
    name, parent = command.field("name"), command.parent()
    program = name.text() if name else "true"
    tool = program.rpartition("/")[2]
    if tool in QUERIES or (program == "exit" and parent and parent.kind() == "program"):
        return text
    if tool in FILE_TOOLS:
        return f"{{ {{ {text}\n}} || true; }}"
    if program == "set":
        return f"{{ {text}; {_RELAX}; }}"
    if program in SKIPPED or not re.fullmatch(r"[\w.:-]+", program) or _runs_a_program(command):
        return "true"
    # Only the running shell knows its functions, such as `conda` after conda.sh was sourced.
    return f"case $(command -v {program}) in ({program}) {text}\n;; esac"


def _may_skip(node: SgNode) -> bool:
    """Whether a command in this node may never run, or may fail harmlessly because of `||`."""
    has_or = any(child.kind() == "||" for child in node.children())
    return has_or or node.kind() == "function_definition"


def _runs_a_program(command: SgNode) -> bool:
    """Whether a built-in would run its arguments. `eval "$(conda shell.bash hook)"` does not."""
    arguments = [argument.text() for argument in command.field_children("argument")]
    name = (command.field("name") or command).text()
    if name == "eval":
        return command.find(kind="command_substitution") is None
    if name == "command":
        return not any(argument in ("-v", "-V") for argument in arguments[:1])
    return name in ("exec", "time", "coproc")


def _names(node: SgNode, program: str) -> bool:
    """Whether any command within a node runs this program."""
    return any(name.text() == program for name in node.find_all(kind="command_name"))

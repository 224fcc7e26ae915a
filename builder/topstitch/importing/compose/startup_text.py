"""A service's entrypoint and command, as commands that can be watched or taken out."""

import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ast_grep_py import SgNode

from topstitch.importing.compose.commands import (
    Command,
    Role,
    is_harmless,
    is_known_server,
    program_position,
    program_words,
    role_of,
    words_of,
    writes_file,
)
from topstitch.importing.compose.service import ComposeService
from topstitch.syntax.shell import OWN_PATH, parse_shell, word_nodes
from topstitch.syntax.shell_words import SHELLS, UNKNOWN, shebang_words, shell_operand
from topstitch.syntax.tree import span
from topstitch.yaml_source import Splice, spliced

# Linux passes no longer argument.
_LARGEST_SCRIPT = 100_000
_DEEPEST_SCRIPT = 4
_BLOCKS = ("program", "compound_statement", "do_group", "else_clause", "case_item", "subshell")
_BRANCHING = ("if_statement", "elif_clause")
_WRAPPING = ("case_statement", "for_statement", "c_style_for_statement", "while_statement")
_SIMPLE = ("command", "pipeline", "redirected_statement", "subshell", "ERROR")

# Gives the text that takes a command's place.
Replacer = Callable[[Command], str]
# A marker for a removed command. What follows it runs as if that command had succeeded.
REMOVED = "topstitch_removed_command"


@dataclass(frozen=True)
class StartupText:
    """A service's entrypoint and command, with the shell text in them.

    A mounted shell script that starts the server is read as if it stood in the entrypoint.
    """

    words: Sequence[str]
    workdir: str
    service: ComposeService

    def commands(self) -> list[Command]:
        """The server and the statements that may change files, in the order in which they stand."""
        rewriting = _Rewriting(self.service, self.workdir, lambda command: command.text)
        rewriting.words(self.words)
        return rewriting.commands

    def texts(self) -> list[str]:
        """The words, with the text of each mounted script that starts the server."""
        return [word for group in self.rewritten(lambda command: command.text) for word in group]

    def rewritten(self, replace: Replacer) -> list[list[str]]:
        """Replace each command by `replace`'s text. Returns each word's new words."""
        return _Rewriting(self.service, self.workdir, replace).words(self.words)

    def without(self, numbers: Collection[int]) -> list[list[str]]:
        """Remove the commands with these numbers. Returns each word's new words."""
        if not numbers:
            return [[word] for word in self.words]
        return self.rewritten(lambda each: REMOVED if each.number in numbers else each.text)


@dataclass
class _Rewriting:
    """One pass that finds the commands in start-up words and replaces each.

    Every pass gives the same commands the same numbers.
    """

    service: ComposeService
    workdir: str
    replace: Replacer
    commands: list[Command] = field(default_factory=list)
    depth: int = 0
    functions: set[str] = field(default_factory=set)
    # Whether the arguments of the text in hand are shell text too, for its `exec "$@"` to run.
    passes_on: bool = False

    def words(self, words: Sequence[str]) -> list[list[str]]:
        """Rewrite the shell text among start-up words. Return the new words for each old one."""
        groups = [[word] for word in words]
        found = list(self._shell_texts(words))
        for at, before, text, after in found:
            self.passes_on = at != found[-1][0]
            groups[at] = [*before, self._text(text), *after]
        return groups

    def _shell_texts(self, words: Sequence[str]) -> Iterator[tuple[int, list[str], str, list[str]]]:
        """Each word that is or names shell text, with the words to put around that text."""
        at = 0
        while (at := at + program_position(words[at:])) < len(words):
            is_shell = posixpath.basename(words[at]) in SHELLS
            offset, has_text = shell_operand(words[at:]) if is_shell else (0, False)
            if (at := at + offset) == len(words):
                return
            if has_text:
                yield at, [], words[at], []
                at += 1  # The shell takes the next word for its name.
            elif script := self._mounted_script(words[at], is_shell):
                shell, text = script
                yield at, [*([] if is_shell else shell), "-c"], text, [words[at]]
            elif not words[at].endswith(".sh"):  # The image's own scripts run their arguments.
                return
            at += 1

    def _mounted_script(self, word: str, is_shells: bool) -> tuple[list[str], str] | None:
        """The shell and the text of the mounted script that a word names."""
        file = self.service.local_file(posixpath.normpath(posixpath.join(self.workdir, word)))
        if file is None or file.stat().st_size > _LARGEST_SCRIPT or self.depth > _DEEPEST_SCRIPT:
            return None
        text = file.read_text("utf-8-sig", "replace")
        named = shebang_words(text)
        shell = named[program_position(named) :] or ["sh"]
        is_shell_text = posixpath.basename(shell[0]) in SHELLS and (named or word.endswith(".sh"))
        return (shell, OWN_PATH.sub("$0", text)) if is_shells or is_shell_text else None

    def _text(self, text: str) -> str:
        """Replace the commands in one piece of shell text."""
        root = parse_shell(text)
        definitions = root.find_all(kind="function_definition")
        self.functions |= {name.text() for each in definitions if (name := each.field("name"))}
        return without_removed(spliced(text, self._edits(root, True, False)))

    def _edits(self, node: SgNode, is_last: bool, is_condition: bool) -> Iterator[Splice]:
        """Yield the replacements for the commands in a statement.

        `is_last` says that only harmless statements follow it, so it may be the server.
        """
        kind, parts = node.kind(), [each for each in node.children() if each.is_named()]
        if kind in _SIMPLE and not _holds_statements(node, is_last):
            yield from self._simple(node, is_last, is_condition)
        elif kind in _BLOCKS:
            yield from self._block(parts, is_last)
        elif kind in _BRANCHING:
            yield from self._branches(node, parts, is_last)
        elif kind in _WRAPPING:
            for part in (each for each in parts if each.kind() in ("do_group", "case_item")):
                yield from self._edits(part, is_last, False)
        elif kind == "list":
            yield from self._list(node, parts, is_last, is_condition)
        elif kind == "function_definition":
            yield from self._edits(parts[-1], _is_called_last(node), False)
        elif kind in ("negated_command", "redirected_statement", "pipeline"):
            yield from self._edits(parts[0], is_last, is_condition)

    def _branches(self, node: SgNode, parts: Sequence[SgNode], is_last: bool) -> Iterator[Splice]:
        """Yield the replacements in an `if` or `elif`: its condition, its body, then the others."""
        then = next(span(each)[0] for each in node.children() if each.kind() == "then")
        branches = [each for each in parts if each.kind() in ("elif_clause", "else_clause")]
        own = [each for each in parts[: len(parts) - len(branches)] if span(each)[0] > then]
        for condition in (each for each in parts if span(each)[0] < then):
            yield from self._edits(condition, False, True)
        yield from self._block(own, is_last)
        for branch in branches:
            yield from self._edits(branch, is_last, False)

    def _list(
        self, node: SgNode, parts: Sequence[SgNode], is_last: bool, is_condition: bool
    ) -> Iterator[Splice]:
        """Yield the replacements on both sides of `&&` or `||`."""
        left, right = parts[0], parts[-1]
        is_idle = is_harmless(right, may_wait=False)
        is_test = not is_idle and any(each.kind() == "||" for each in node.children())
        yield from self._edits(left, is_last and is_idle, is_condition or is_test)
        yield from self._edits(right, is_last, is_condition)

    def _block(self, statements: Sequence[SgNode], is_last: bool) -> Iterator[Splice]:
        """Yield the replacements in a block. Background jobs are skipped, except the server."""
        busy = [at for at, each in enumerate(statements) if not is_harmless(each, may_wait=False)]
        for at, statement in enumerate(statements):
            following = statement.next()
            if not (following and following.kind() == "&") or _starts_server(statement):
                yield from self._edits(statement, is_last and [at] == busy[-1:], False)

    def _simple(self, node: SgNode, is_last: bool, is_condition: bool) -> Iterator[Splice]:
        """Record a simple command and yield its replacement, unless it needs no watching."""
        first = node.find(kind="command")
        words = words_of(first) if first else []
        program, role = program_words(words), role_of(words)
        if program[:1] == ["cd"] and UNKNOWN not in words[-1]:
            self.workdir = posixpath.join(self.workdir, words[-1])
        if is_harmless(node, may_wait=not is_last) and words[:1] != ["exec"]:
            return
        if self.functions.intersection(program[:1]) or words == ["exec"]:
            return
        if role is Role.SOURCED and not self._may_be_mounted(program[1:2]):
            return
        if first and (is_last or _starts_server(node)):
            if self.passes_on and re.search(r"\$\{?[@*]", node.text()):
                return
            if inner := list(self._wrapped(first)):
                yield from inner
                return
            role = Role.SERVER
        nodes = word_nodes(first) if first else []
        again = " ".join(each.text() for each in nodes if not re.search(r"[$<>]\(|`", each.text()))
        self.commands.append(
            Command(len(self.commands), node.text(), role, again, words, is_condition)
        )
        yield Splice(*span(node), self.replace(self.commands[-1]))

    def _wrapped(self, command: SgNode) -> Iterator[Splice]:
        """Yield the replacement for the shell text or mounted script that a command runs.

        It is for the command that stands in the server's place.
        """
        nodes = word_nodes(command)
        words = words_of(command)
        for at, before, text, after in list(self._shell_texts(words))[:1]:
            if UNKNOWN not in text:
                self.depth += 1
                yield Splice(*span(nodes[at]), shlex.join([*before, self._text(text), *after]))
                self.depth -= 1

    def _may_be_mounted(self, words: Sequence[str]) -> bool:
        """Whether any word may be the path of a file that the service mounts."""
        paths = (posixpath.normpath(posixpath.join(self.workdir, word)) for word in words)
        return any(UNKNOWN in path or self.service.local_file(path) for path in paths)


def _holds_statements(node: SgNode, is_last: bool) -> bool:
    """Whether to look for separate commands inside a subshell, pipeline or redirection.

    The parser gives `a && b > log` as one redirected list.
    """
    kind = node.kind()
    if kind == "subshell":
        return is_last or _starts_server(node)
    if kind not in ("pipeline", "redirected_statement"):
        return False
    body = node.children()[0]
    if body.kind() in _SIMPLE and not _holds_statements(body, is_last):
        return False
    is_plain = not any(map(writes_file, node.children()[1:])) and kind != "pipeline"
    has_document = any(each.kind() == "heredoc_redirect" for each in node.children())
    return is_last or _starts_server(node) or (is_plain and not has_document)


def _starts_server(statement: SgNode) -> bool:
    """Whether a statement runs a known server, or `exec`s any program."""
    commands = map(words_of, statement.find_all(kind="command"))
    return any(is_known_server(each) or (each[:1] == ["exec"] and each[1:]) for each in commands)


def _is_called_last(function: SgNode) -> bool:
    """Whether a shell function is the last command that its script calls."""
    name, later = function.field("name"), function.next_all()
    commands = [command for each in later for command in each.find_all(kind="command_name")]
    return name is not None and [each.text() for each in commands[-1:]] == [name.text()]


def without_removed(text: str) -> str:
    """Delete the `REMOVED` markers from shell text, with the syntax that they leave useless."""
    while mark := parse_shell(text).find(kind="command", regex=f"^{REMOVED}$"):
        start, end, new = _simplification(mark, text)
        text = text[:start] + new + text[end:]
    return text.replace(REMOVED, ":")


def _simplification(mark: SgNode, text: str) -> tuple[int, int, str]:
    """The edit that removes one marker, as its start, its end and the new text."""
    parent = mark.parent() or mark
    others = [
        each
        for each in parent.children()
        if each.is_named() and each.kind() != "comment" and span(each) != span(mark)
    ]
    if parent.kind() == "list":
        if any(each.kind() == "&&" for each in parent.children()):
            return *span(parent), others[0].text()
        if span(parent)[0] == span(mark)[0]:
            return *span(parent), REMOVED
    loop = parent.parent() if parent.kind() == "do_group" else None
    if loop and loop.kind() == "for_statement" and all(map(_only_talks, others)):
        return *span(loop), REMOVED
    if parent.kind() == "program" and others:
        start, end = span(mark)
        before = text[:start].rstrip(" \t")
        is_line_start = before.endswith("\n") or not before
        rest = re.sub(r"\A[ \t]*(?:;[ \t]*)?" + r"\n?" * is_line_start, "", text[end:])
        return (len(before) if is_line_start else start), len(text) - len(rest), ""
    return *span(mark), ":"


def _only_talks(statement: SgNode) -> bool:
    """Whether a statement changes no file and assigns no variable, like `echo`."""
    return is_harmless(statement) and not statement.find(kind="variable_assignment")

"""Classify the commands in a service's start-up text, without running them."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ast_grep_py import SgNode

from topstitch.syntax.shell import word_nodes
from topstitch.syntax.shell_words import UNKNOWN, Variables

# These change no file by themselves, or only the state of the shell.
_HARMLESS = frozenset(
    (
        *(":", "[", "[[", "break", "cd", "command", "continue", "echo", "eval", "exit", "export"),
        *("false", "getopts", "let", "popd", "printf", "pushd", "pwd", "read", "return", "set"),
        *("shift", "shopt", "test", "trap", "true", "type", "ulimit", "umask"),
        *("awk", "basename", "cat", "cut", "date", "df", "dirname", "env", "free", "getent"),
        *("grep", "head", "hostname", "id", "ls", "lscpu", "nproc", "printenv", "readlink", "seq"),
        *("sort", "tr", "uname", "wc", "which", "whoami"),
        *("nvidia-smi", "rocm-smi", "sycl-ls", "xpu-smi"),
    )
)
# These change no file either, but they may be what keeps the container running.
_WAITING = ("sleep", "tail", "wait")
_LAUNCHER = re.compile(r"exec|env|sudo|time|nohup|tini\S*|dumb-init|-\S*|\w+=.*", re.DOTALL)
_INTERPRETER = re.compile(r"(?:ba|da|a|z)?sh|python[\d.]*|perl|source|\.")
_KNOWN_SERVER = re.compile(
    r"\b(?:vllm|sglang|lmdeploy|ollama) serve\b|-m (?:vllm\.entrypoints|sglang\.launch_server)"
    r"|\b(?:llama-server|trtllm-serve|tritonserver|text-generation-launcher)(?= |$)"
)
_EDITOR = re.compile(r"(?:sed|perl) (?:\S+ )*-(?:[a-zA-Z]*i|-in-place)|patch\b|git (?:.* )?apply")


class Role(Enum):
    """What a start-up command is for: the server, a script, an editor of files, or other."""

    SERVER = auto()
    SOURCED = auto()  # A script that the shell reads itself, often only to set variables.
    SCRIPT = auto()  # A file or a module that a program runs.
    EDITOR = auto()  # A command that has no purpose but to change files.
    OTHER = auto()


@dataclass(frozen=True)
class Command:
    """The server, or a statement before it that may change files."""

    number: int
    text: str
    role: Role
    words: str  # Shell text that expands to its words, and runs nothing.
    values: Sequence[str]  # Its words, as far as they are known without running the text.
    is_condition: bool  # Whether the text expects that it may fail.


def words_of(command: SgNode) -> list[str]:
    """A command's words, with a stand-in for what only the running shell knows."""
    variables = Variables(arguments=[UNKNOWN])
    return [" ".join(word.value for word in variables.words(node)) for node in word_nodes(command)]


def program_position(words: Sequence[str]) -> int:
    """The index of the program in a command, after launchers such as `exec` and `env A=1`."""
    names = (word if "=" in word else posixpath.basename(word) for word in words)
    return next((at for at, name in enumerate(names) if not _LAUNCHER.fullmatch(name)), len(words))


def program_words(words: Sequence[str]) -> list[str]:
    """A command's words from its program on, with the program's folder removed."""
    rest = list(words[program_position(words) :])
    return [posixpath.basename(rest[0]), *rest[1:]] if rest else []


def is_known_server(words: Sequence[str]) -> bool:
    """Whether a command's words start an LLM server that Topstitch knows."""
    program = program_words(words)
    is_searching = program[:1] in (["pgrep"], ["pkill"], ["sed"]) or _is_among(program, _HARMLESS)
    return not is_searching and bool(_KNOWN_SERVER.search(" ".join(words[:8])))


def is_harmless(statement: SgNode, *, may_wait: bool = True) -> bool:
    """Whether a statement cannot change a file."""
    harmless = _HARMLESS | {*(_WAITING if may_wait else ())}
    for command in statement.find_all(kind="command"):
        words = words_of(command)
        is_assigned = any(above.kind() == "variable_assignment" for above in command.ancestors())
        is_indirect = words[:1] in (["eval"], ["command"]) and not _is_query(command, words)
        program = program_words(words)
        if not is_assigned and (is_indirect or (program and not _is_among(program, harmless))):
            return False
    return not any(map(writes_file, statement.find_all(kind="file_redirect")))


def writes_file(redirect: SgNode) -> bool:
    """Whether a shell redirection writes to a file outside /dev and /proc."""
    return bool(re.match(r"(?:\d*|&)>[>|]?(?![>|&])\s*+(?!/dev/|/proc/)", redirect.text()))


def role_of(words: Sequence[str]) -> Role:
    """The role of a command that is not the server."""
    program = program_words(words)
    if program[:1] in (["source"], ["."]):
        return Role.SOURCED
    if _EDITOR.match(" ".join(program)):
        return Role.EDITOR
    written = "".join(words[program_position(words) :][:1])
    is_interpreted = bool(program) and _INTERPRETER.fullmatch(program[0]) and "-c" not in program
    is_own = not re.fullmatch(r"(?:(?:/usr)?(?:/local)?/s?bin/)?[\w-]*", written)
    return Role.SCRIPT if is_interpreted or is_own else Role.OTHER


def _is_among(program: Sequence[str], names: frozenset[str]) -> bool:
    """Whether a command's program is one of these names."""
    return bool(program) and program[0] in names


def _is_query(command: SgNode, words: Sequence[str]) -> bool:
    """Whether a command is like `command -v x` or `eval "$(conda shell.bash hook)"`.

    Such a command runs none of the service's own programs.
    """
    return "-v" in words[1:2] or command.find(kind="command_substitution") is not None

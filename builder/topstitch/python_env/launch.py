"""How an image starts its server, as far as its config tells."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from topstitch.oci.config import DEFAULT_PATH, Config
from topstitch.syntax.shell import parse_repaired_shell, simple_statements
from topstitch.syntax.shell_words import SHELLS, UNKNOWN, Variables, shell_text_positions

PYTHON_NAME = re.compile(r"python(3(\.\d+t?)?)?")
# Commands that are never the server, even where they come last.
_NOT_SERVERS = ("echo", "exit", "sleep", "tail", "tee", "trap", "wait")
# Programs that go on to run their arguments, as entrypoint scripts do by custom.
_WRAPPER = re.compile(r"exec|env|source|\.|tini.*|dumb-init|catatonit|.*\.sh|-.*")
# These run their arguments too, but after options and values of their own.
_RUNNER = re.compile(r"numactl|taskset|nice|chrt|nohup|stdbuf|timeout|gosu|su-exec|setpriv|mpirun")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Launch:
    """The environment, folder, user and interpreter with which an image's server starts."""

    env: Mapping[str, str]
    workdir: str
    user: str
    python: str | None = None  # The interpreter, if the recipe or the command names one.
    program: str | None = None  # Otherwise the program, whose `#!` line may name it.
    flags: str = ""  # Those of the interpreter's options that change where it imports from.
    first_folder: str | None = None  # What `-m`, `-c` or a script puts at the head of sys.path.

    @property
    def search_path(self) -> list[str]:
        """The folders of PATH, made absolute."""
        folders = self.env.get("PATH", DEFAULT_PATH).split(":")
        return [self.absolute(folder) for folder in folders if folder]

    @property
    def leading_folders(self) -> list[str]:
        """The part of sys.path that outranks everything installed."""
        return self.first_folders + self.python_path

    @property
    def first_folders(self) -> list[str]:
        """`first_folder` as a list, which is empty if -I, -P or PYTHONSAFEPATH turns it off."""
        is_safe = self.setting("PYTHONSAFEPATH") or {"I", "P"} & set(self.flags)
        return [self.first_folder] if self.first_folder and not is_safe else []

    @property
    def python_path(self) -> list[str]:
        """The folders of PYTHONPATH. An empty entry stands for the working folder."""
        listed = self.setting("PYTHONPATH")
        return [self.absolute(folder) for folder in listed.split(":") if listed]

    @property
    def allows_user_site(self) -> bool:
        """Whether Python would use the user's site folder: no PYTHONNOUSERSITE, -I or -s."""
        return not (self.setting("PYTHONNOUSERSITE") or {"I", "s"} & set(self.flags))

    @property
    def is_root(self) -> bool:
        """Whether the server runs as root."""
        return self.user in ("", "0", "root")

    def setting(self, name: str) -> str:
        """The value of a variable such as PYTHONPATH, or "" if -E or -I makes Python ignore it."""
        return "" if {"E", "I"} & set(self.flags) else self.env.get(name, "")

    def absolute(self, path: str) -> str:
        """Resolve a path against the server's working folder."""
        return posixpath.normpath("/" + posixpath.join(self.workdir, path).lstrip("/"))

    def places_of(self, command: str) -> list[str]:
        """The paths at which a shell would look for a command, in order."""
        if "/" in command:
            return [self.absolute(command)]
        return [posixpath.join(folder, command) for folder in self.search_path]


def read_launch(config: Config, chosen_python: str | None = None) -> Launch:
    """Work out the launch from an image's config alone. `chosen_python` overrides its Python."""
    launch = Launch(config.env, config.workdir, config.user.partition(":")[0])
    command = config.command
    at = next(shell_text_positions(command), None)
    launch = _after(launch, command) if at is None else _after_shell_text(launch, command[at])
    return replace(launch, python=chosen_python) if chosen_python else launch


def _after_shell_text(launch: Launch, text: str) -> Launch:
    """The launch after each statement of shell text, in order."""
    for statement in simple_statements(parse_repaired_shell(text)):
        variables = replace(Variables.of(launch.env), arguments=[UNKNOWN], unset="")
        words = [word.value for word in variables.command_words(statement)]
        variables.assign(statement)
        launch = _after(replace(launch, env=variables.env), words)
    return launch


def _after(launch: Launch, words: Sequence[str]) -> Launch:
    """The launch after one simple command, which may set a variable, `cd`, or run a program.

    The last program that a shell runs is taken to be the server.
    """
    for index, word in enumerate(words):
        name = posixpath.basename(word)
        if assigned := _ASSIGNMENT.fullmatch(word):
            launch = replace(launch, env={**launch.env, assigned[1]: assigned[2]})
        elif word.endswith("bin/activate"):
            path = ":".join([posixpath.dirname(launch.absolute(word)), *launch.search_path])
            return replace(launch, env={**launch.env, "PATH": path})
        elif word == "cd" and words[index + 1 :]:
            return replace(launch, workdir=launch.absolute(words[index + 1]))
        elif name in _NOT_SERVERS:
            break
        elif PYTHON_NAME.fullmatch(name):
            return _with_arguments(replace(launch, python=word, program=None), words[index + 1 :])
        elif _RUNNER.fullmatch(name) and (command := _run_by(words[index + 1 :])):
            return _after(launch, command)
        elif not (_WRAPPER.fullmatch(name) or name in SHELLS):
            return replace(launch, python=None, program=word, flags="", first_folder=None)
    return launch


def _run_by(arguments: Sequence[str]) -> Sequence[str]:
    """The command that a launcher such as numactl runs, without the launcher's own options."""
    for index, word in enumerate(arguments):
        if PYTHON_NAME.fullmatch(word) or "bin/" in word:
            return arguments[index:]
    return ()


def _with_arguments(launch: Launch, arguments: Sequence[str]) -> Launch:
    """Add what Python's arguments do to imports: its flags, and the first folder of sys.path."""
    flags, option, at, _ = python_options(arguments)
    first_folder = None
    if at is not None:
        script_folder = posixpath.dirname(launch.absolute(arguments[at]))
        first_folder = launch.absolute(".") if option else script_folder
    return replace(launch, flags=flags, first_folder=first_folder)


def python_options(arguments: Sequence[str]) -> tuple[str, str, int | None, str]:
    """Read the interpreter's arguments.

    Returns the flags that change where it imports from; "m", "c", or "" for a script; the position
    of what it runs; and the value of `-m` or `-c` if that is attached, as in `-mapp`.
    """
    flags = ""
    remaining = enumerate(arguments)
    for at, argument in remaining:
        option = re.fullmatch(r"-([^cmWX]*)([cmWX]?)(.*)", argument, re.DOTALL)
        if option is None:
            return flags, "", at, ""
        flags += "".join(letter for letter in option[1] if letter in "EIPs")
        if option[2] in ("c", "m"):
            is_last = option[3] or at + 1 == len(arguments)
            return flags, option[2], at if is_last else at + 1, option[3]
        if option[2] and not option[3]:
            next(remaining, None)
    return flags, "", None, ""

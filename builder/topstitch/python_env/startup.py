"""Follow an image's command through launchers, shells and scripts to the server that it starts."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from topstitch.files.view import FileView, Kind, real_path
from topstitch.oci.config import Config
from topstitch.python_env.launch import PYTHON_NAME, Launch, python_options
from topstitch.python_env.server_entry import (
    SERVER_MODULES,
    EntryKind,
    ServerEntry,
    application_entry,
    program_entry,
)
from topstitch.python_env.shell_script import (
    FILE_TOOLS,
    QUERIES,
    SKIPPED,
    ShellScript,
)
from topstitch.syntax.shell import is_conditional, simple_statements
from topstitch.syntax.shell_words import (
    SHELLS,
    UNKNOWN,
    Variables,
    Word,
    shebang_words,
    shell_operand,
)

# These run their arguments, and change nothing that an import depends on.
_LAUNCHER = re.compile(
    r"exec|eval|command|time|tini.*|dumb-init|catatonit|numactl|taskset|nice|ionice|chrt|nohup"
    r"|setsid|stdbuf|timeout|gosu|su-exec|setpriv|mpirun|mpiexec"
)
# These choose the environment: `env`, and the others with `run`.
_ENVIRONMENT_TOOLS = ("env", "conda", "mamba", "micromamba", "uv", "poetry", "pixi")
_BUILT_INS = {".", ":", "cd", "echo", "printf", "read", "return", "set", "shift", "shopt", "source"}
_KNOWN_SERVER = re.compile(r"(^|[ /])(vllm|sglang) serve\b| -m [\w.]+\.(api|launch)_server\b")
_LARGEST_SCRIPT = 64 << 10
_MOST_NESTED = 8


@dataclass(frozen=True)
class StandIn:
    """A Python script to run in the server's place. It gets the entry's kind and target."""

    arguments: tuple[str, ...] = ()
    python: str = "python3"  # For a server that names no interpreter.
    is_forced: bool = False  # Use `python` even if the server names another.


@dataclass(frozen=True)
class Startup:
    """How an image's command starts its server, and a version of it that runs the stand-in."""

    words: tuple[Word, ...]  # The command, with the stand-in in the server's place.
    entry: ServerEntry | None = None  # None if no Python server was found.
    setup: tuple[str, ...] = ()  # The scripts, shell texts and tools that come before the server.
    workdir: str = "/"  # The server's working folder, after each `cd`.
    sourced: tuple[str, ...] = ()  # The absolute paths that the scripts source in any case.

    @property
    def command(self) -> list[str]:
        return [word.value for word in self.words]


# Marks a script that starts itself again, as another user. The stand-in runs in its first run.
_SAME_SCRIPT = Startup(())


def server_entry(files: FileView, config: Config) -> ServerEntry | None:
    """The Python server that the image's command starts, if any. Nothing is run to find it."""
    return trace_startup(files, config, StandIn()).entry


def trace_startup(files: FileView, config: Config, stand_in: StandIn) -> Startup:
    """Follow an image's command to its server, and rewrite it to run `stand_in` instead."""
    words = [Word.literal(word) for word in config.command]
    return _Tracer(files, stand_in, Variables.of(config.env), config.workdir).follow(words)


@dataclass(frozen=True)
class _Tracer:
    """Follows commands towards the server, with the variables and folder of one process."""

    files: FileView
    stand_in: StandIn
    variables: Variables
    workdir: str
    scripts: tuple[str, ...] = ()  # The scripts that led here, each by its path or $0.

    def follow(self, words: Sequence[Word]) -> Startup:
        """Trace one command, through any launchers, shells and scripts, to the server."""
        if not words or len(self.scripts) > _MOST_NESTED:
            return self._ending()
        name = words[0].name
        if name in ("exec", "eval") and len(words) > 1 and not words[1].value.startswith("-"):
            split = [Word.literal(part) for word in words[1:] for part in word.value.split()]
            return self.follow(split if name == "eval" else words[1:])
        if _LAUNCHER.fullmatch(name):
            return self.follow(words[self._launched(words) :])
        if name in _ENVIRONMENT_TOOLS:
            at = self._launched(words)
            inner, tool = self.follow(words[at:]), " ".join(word.value for word in words[:at])
            if at == len(words) or inner is _SAME_SCRIPT:
                return inner
            return replace(inner, words=(*words[:at], *inner.words), setup=(tool, *inner.setup))
        if PYTHON_NAME.fullmatch(name):
            return self._python(words)
        return self._shell(words) if name in SHELLS else self._program(words)

    def _launched(self, words: Sequence[Word]) -> int:
        """Where the command begins, after a launcher's own options and values."""
        for at, word in enumerate(words[1:], 1):
            is_value = words[at - 1].value in ("-n", "--name", "-u", "--extra", "--with")
            if not (is_value or re.match(r"-|\d|\w+=|run$", word.value)) and self._is_program(word):
                return at
        return len(words)

    def _is_program(self, word: Word) -> bool:
        """Whether a word names a shell, a Python, a known server, or a program in the image."""
        is_known = word.name in (*SHELLS, *SERVER_MODULES) or PYTHON_NAME.fullmatch(word.name)
        return bool(is_known or self._find(word.value))

    def _ending(
        self,
        entry: ServerEntry | None = None,
        target: Sequence[Word] = (),
        python: Word | None = None,
        flags: str = "",
    ) -> Startup:
        """End the trace with a command that runs the stand-in in the place of `entry`."""
        if python is None or self.stand_in.is_forced:
            python = Word.literal(self.stand_in.python)
        if application := application_entry(entry):
            entry, target = (
                application,
                [*map(Word.literal, [application.kind, application.target])],
            )
        own = map(Word.literal, [f"-B{flags}", *self.stand_in.arguments])
        return Startup((python, *own, *target), entry, workdir=self.workdir)

    def _python(self, words: Sequence[Word]) -> Startup:
        """Trace a `python` command to the module, script or code that it runs."""
        flags, option, at, attached = python_options([word.value for word in words[1:]])
        if at is None or "-" in (word.value for word in words[: at + 2]):
            return self._ending(python=words[0], flags=flags)
        target = Word.literal(attached) if attached else words[at + 1]
        kind = {"m": EntryKind.MODULE, "c": EntryKind.CODE, "": EntryKind.SCRIPT}[option]
        is_module = kind is EntryKind.MODULE and UNKNOWN not in target.value
        arguments = tuple(word.value for word in words[at + 2 :])
        entry = ServerEntry(kind, target.value, target.value if is_module else None, arguments)
        return self._ending(entry, [Word.literal(kind), target], words[0], flags)

    def _shell(self, words: Sequence[Word]) -> Startup:
        """Trace a shell command into its `-c` text or its script file."""
        at, has_text = shell_operand([word.value for word in words])
        if at == len(words):
            return self._ending()
        shell, operand, rest = words[:at], words[at].value, words[at + 1 :]
        if not has_text:
            path, text = self._find(operand if "/" in operand else f"./{operand}") or ("", "")
            return self._script_file(shell, path, text, rest) if text else self._ending()
        own_name, *arguments = [word.value for word in rest] or [words[0].value]
        text, inner = self._child(own_name, arguments)._script(operand, "")
        return replace(
            inner, words=(*shell, Word.literal(text), *rest), setup=(operand, *inner.setup)
        )

    def _program(self, words: Sequence[Word]) -> Startup:
        """Trace any other program by its `#!` line, as a shell script or a Python program."""
        path, text = self._find(words[0].value) or ("", "")
        named = [Word.literal(word) for word in shebang_words(text)]
        python = next((word for word in named if PYTHON_NAME.fullmatch(word.name)), None)
        shell = next((at for at, word in enumerate(named) if word.name in SHELLS), None)
        if shell is not None and not python:
            return self._script_file(named[shell:], path, text, words[1:])
        is_python = python or (not text and words[0].name in SERVER_MODULES)
        arguments = tuple(word.value for word in words[1:])
        entry = program_entry(words[0].value, text, arguments) if is_python else None
        # What is sourced can change PATH, so the stand-in looks for the program again.
        target = [Word.literal(EntryKind.PROGRAM), words[0]]
        is_absolute = python is not None and re.fullmatch(r"(/[^/]+){2,}", python.value)
        return self._ending(entry, target, python if is_absolute else None)

    def _script_file(
        self, shell: Sequence[Word], path: str, text: str, arguments: Sequence[Word]
    ) -> Startup:
        """Trace a script file, and turn its command into `SHELL -c REWRITTEN_TEXT`."""
        if path in self.scripts:
            return _SAME_SCRIPT
        text, inner = self._child(path, [word.value for word in arguments])._script(text, path)
        words = (*shell, *map(Word.literal, ["-c", text, path]), *arguments)
        return replace(inner, words=words, setup=(path, *inner.setup))

    def _child(self, script: str, arguments: Sequence[str]) -> "_Tracer":
        """A tracer for a script that this process starts, with a copy of the variables."""
        variables = Variables(dict(self.variables.values), script, arguments)
        return replace(self, variables=variables, scripts=(*self.scripts, script))

    def _script(self, text: str, path: str) -> tuple[str, Startup]:
        """Rewrite a script to run the stand-in wherever it may start the server.

        Returns the new text, and the start-up of the command that is likeliest to be the server.
        """
        script = ShellScript(text)
        endings: dict[int, Startup] = {}
        since_exec: list[tuple[int, list[Word], _Tracer]] = []
        commands, required = self._commands(script), script.required_sources()
        for offset, words, tracer in commands:
            line = " ".join(word.value for word in words)
            is_exec = words[0].value == "exec" and len(words) > 1
            is_known = _KNOWN_SERVER.search(line) and tracer._may_serve(words)
            ending = tracer.follow(words) if is_exec or is_known else None
            if ending and ending is not _SAME_SCRIPT and (is_exec or ending.entry):
                endings[offset], since_exec = ending, []
            else:
                since_exec.append((offset, words, tracer))
        # Without `exec`, the server is the last Python program.
        for offset, words, tracer in reversed(since_exec):
            if tracer._may_serve(words) and (ending := tracer.follow(words)).entry:
                endings[offset] = ending
                break
        if (
            not endings
            and since_exec
            and (sourced := since_exec[-1][2]._sourced(since_exec[-1][1]))
        ):
            endings[since_exec[-1][0]] = sourced
        best = max(reversed(endings.values()), key=_likelihood, default=self._ending())
        paths = (w.value for at, words, _ in commands if at in required for w in words[1:2])
        best = replace(best, sourced=(*filter(posixpath.isabs, paths), *best.sourced))
        replacements = {offset: _as_text(ending) for offset, ending in endings.items()}
        return script.setup_only(replacements, _as_text(best), path), best

    def _may_serve(self, words: Sequence[Word]) -> bool:
        """Whether a command could be the server, unlike a built-in or a tool such as `mkdir`."""
        is_look_up = [word.value for word in words[:2]] == ["command", "-v"]
        return not is_look_up and words[0].name not in _BUILT_INS | FILE_TOOLS | QUERIES | SKIPPED

    def _sourced(self, words: Sequence[Word]) -> Startup | None:
        """Trace a file that a script sources as its last command, since it may start the server."""
        if words[0].value not in (".", "source") or len(words) < 2:
            return None
        if not (found := self._find(words[1].value)) or found[0] in self.scripts:
            return None
        arguments = [word.value for word in words[2:]] or self.variables.arguments
        text, inner = self._child(found[0], arguments)._script(found[1], found[0])
        return replace(inner, words=(Word.literal("eval"), Word.literal(text)))

    def _commands(self, script: ShellScript) -> list[tuple[int, list[Word], "_Tracer"]]:
        """Each command's offset and words, with the variables and the folder that it has."""
        commands, now = [], self
        for statement in simple_statements(script.root):
            if statement.kind() != "command":
                now.variables.assign(statement)
            elif words := now.variables.command_words(statement):
                commands.append((statement.range().start.index, words, now))
                now = now._after(words, is_conditional(statement))
        return commands

    def _after(self, words: Sequence[Word], is_conditional: bool) -> "_Tracer":
        """The tracer after a command, with the effect of `cd`, `shift` or `set --` applied."""
        variables, workdir = replace(self.variables, values={**self.variables.values}), self.workdir
        match [word.value for word in words]:
            case ["cd", *_, folder]:
                workdir = posixpath.join(workdir, folder)
            case ["shift"] if not is_conditional:
                variables.arguments = variables.arguments[1:]
            case ["set", "--", *arguments]:
                # By custom, the server is put before arguments that are no command themselves.
                first = [Word.literal(word) for word in variables.arguments[:1]]
                if not (is_conditional and any(map(self._is_program, first))):
                    variables.arguments = arguments
        return replace(self, variables=variables, workdir=workdir)

    def _find(self, command: str) -> tuple[str, str] | None:
        """A program's path and its text, which is empty if it is too large for a script.

        The newest layers that hold it decide, which spares the download of the others.
        """
        if not command or UNKNOWN in command or command.startswith("-"):
            return None
        places = Launch(self.variables.env, self.workdir, "").places_of(command)
        for view in self.files.top_views():
            for path in places:
                entry = view.entry(real := real_path(view, path))
                if entry and entry.kind is Kind.FILE:
                    data = view.read(real) if entry.size <= _LARGEST_SCRIPT else b""
                    return path, "" if b"\0" in data else data.decode(errors="replace")
        return None


def _likelihood(ending: Startup) -> tuple[bool, bool]:
    """A sort key for candidate servers: vLLM or SGLang ranks highest, then any Python entry."""
    return ending.entry is not None, bool(ending.entry and ending.entry.package in SERVER_MODULES)


def _as_text(ending: Startup) -> str:
    """The shell text that runs a start-up's command in place of the current shell."""
    text = " ".join(word.text for word in ending.words)
    return text if ending.words[0].value == "eval" else f"exec {text}"

"""The Python code with which a server starts, and what is known of vLLM and SGLang."""

import posixpath
import re
from dataclasses import dataclass, field
from enum import StrEnum

# The API server's and the engine's modules, which their command lines import only late.
# Each release has some of them.
SERVER_MODULES = {
    "vllm": (
        "vllm.entrypoints.openai.api_server",
        "vllm.entrypoints.launchers.api_server.entry",
        "vllm.engine.async_llm_engine",
        "vllm.v1.engine.async_llm",
        "vllm.v1.engine.core",
        "vllm.v1.executor.multiproc_executor",
        "vllm.v1.worker.gpu_worker",
        "vllm.v1.worker.gpu_model_runner",
        "vllm.model_executor.models.registry",
    ),
    "sglang": (
        "sglang.srt.entrypoints.http_server",
        "sglang.srt.entrypoints.engine",
        "sglang.srt.managers.scheduler",
        "sglang.srt.managers.tp_worker",
        "sglang.srt.model_executor.model_runner",
    ),
}
# What pip, uv and setuptools write into a console script.
_CONSOLE_SCRIPT = re.compile(r"(?ms)^\s*from ([\w.]+) import (\w+)$.*\bsys\.exit\(\2[\w.]*\(\)\)")
# These import the server's own code by a name such as `app.main:api`.
_WEB_SERVERS = ("uvicorn", "gunicorn", "hypercorn", "granian", "daphne")
_APPLICATION = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w.]*(\(.*\))?")
_MOVES_THE_SEARCH = ("--app-dir", "--chdir", "--pythonpath", "--working-dir")


class EntryKind(StrEnum):
    """How Python is told what to run as the server."""

    MODULE = "module"  # python -m
    SCRIPT = "script"  # python FILE
    CODE = "code"  # python -c
    PROGRAM = "program"  # A command whose first line names Python, such as `vllm`.
    APPLICATION = "application"  # The module that a web server such as Uvicorn imports.


@dataclass(frozen=True)
class ServerEntry:
    """The module, script, code or program with which Python starts a server."""

    kind: EntryKind
    target: str  # The module's name, the script's path, the code, or the command.
    module: str | None = None  # What `-m` or a console script runs. None for other scripts.
    arguments: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def package(self) -> str | None:
        """The server's own top-level package."""
        return self.module.partition(".")[0] if self.module else None


def application_entry(entry: ServerEntry | None) -> ServerEntry | None:
    """The application module that a web server such as Uvicorn imports, as an entry.

    None for any other entry, and if an option such as --app-dir moves the search for the module
    away from the working folder.
    """
    if not entry or entry.package not in _WEB_SERVERS:
        return None
    if any(word.startswith(_MOVES_THE_SEARCH) for word in entry.arguments):
        return None
    found = (_APPLICATION.fullmatch(word) for word in entry.arguments)
    module = next((each[1] for each in found if each and each[1] != "unix"), None)
    return ServerEntry(EntryKind.APPLICATION, module, module) if module else None


def program_entry(command: str, script: str, arguments: tuple[str, ...] = ()) -> ServerEntry:
    """The entry for a Python program such as `vllm`. `script` is its text, or "" if unread."""
    name = posixpath.basename(command)
    console = _CONSOLE_SCRIPT.search(script)
    known = name if name in SERVER_MODULES else None
    return ServerEntry(EntryKind.PROGRAM, command, console[1] if console else known, arguments)

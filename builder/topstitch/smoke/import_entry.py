"""Runs inside the image, on Python 3.8 or later: load a server's entry, and start nothing.

An entry with a `__main__` guard is run up to that guard. Of one without, only the imports are run,
with the statements that prepare them.
"""

import __future__

import ast
import contextlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import textwrap
import threading
import types
from collections.abc import Callable
from typing import Any

# Calls that cannot start a server, as they are written.
_HARMLESS_CALL = re.compile(
    r"(os\.path|os\.environ|sys\.path|site|warnings|logging)\.\w+|os\.(getenv|getcwd|chdir)"
    r"|(pathlib\.)?Path(\.\w+)*|str|int|float|bool|len|list|dict|set|tuple|print|\w*(Error|Exception)"
)
_IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class StartsServing(BaseException):
    """Raised in code that is about to wait for requests."""


def refuse_to_serve() -> None:
    """Make the standard library's servers raise in this thread, since an import may start one."""
    import asyncio
    import socket
    import socketserver

    own = os.getpid(), threading.get_ident()

    def guard(owner: type, name: str) -> None:
        """Replace a method with one that raises StartsServing in this thread."""
        method = getattr(owner, name)

        def guarded(*arguments: object, **options: object) -> object:
            """Raise in the importing thread, and call the real method in any other."""
            if own == (os.getpid(), threading.get_ident()):
                raise StartsServing("it starts a server when it is imported")
            return method(*arguments, **options)

        setattr(owner, name, guarded)

    guard(socket.socket, "accept")
    guard(socketserver.BaseServer, "serve_forever")
    guard(asyncio.BaseEventLoop, "create_server")


def module_to_run(name: str) -> str:
    """The module that `python -m NAME` runs."""
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return name if spec.submodule_search_locations is None else module_to_run(f"{name}.__main__")


def load_module(name: str) -> None:
    """Load the module that `python -m` would run, without starting its server."""
    spec: Any = importlib.util.find_spec(name)
    source = spec.loader.get_source(name)
    if source is not None:
        load_source(source, spec.origin, spec)


def load_script(path: str) -> None:
    """Load the script that Python would run, without starting its server."""
    with open(path, "rb") as file:
        load_source(importlib.util.decode_source(file.read()), path)


def load_source(source: str, path: str, spec: Any = None) -> None:
    """Run an entry's source up to where it may start serving, and then only its imports."""
    # The name under which multiprocessing loads the entry in a server's child processes.
    module = sys.modules["__mp_main__"] = types.ModuleType("__mp_main__")
    vars(module).update(__file__=path, __spec__=spec, __package__=spec and spec.parent)
    body = ast.parse(source, path).body
    future = compile(source, path, "exec").co_flags & __future__.annotations.compiler_flag
    code = _Statements(vars(module), path, future)
    guard = next(filter(_is_main_guard, body), None)
    whole = body[: body.index(guard)] if guard else body[: _harmless_start(body)]
    rest = guard.body if isinstance(guard, ast.If) else body[len(whole) :]
    for at, statement in enumerate(whole):
        try:
            code.run(statement)
        except (Exception, SystemExit):
            # It may need a GPU or the server's arguments, and must not hide a broken import.
            if not isinstance(statement, _IMPORTS):
                code.run_imports([*whole[at + 1 :], *rest])
            raise
    code.run_imports(rest)
    for call in _certain_calls(rest):
        function: Any = module
        for name in _dotted(call.func).split("."):
            function = getattr(function, name, None)
        load_function(function)
        # As in `uvicorn.run("app.main:api")`.
        named = getattr(call.args[0], "value", None) if call.args else None
        if (
            _dotted(call.func) == "uvicorn.run"
            and isinstance(named, str)
            and "__main__" not in named
        ):
            importlib.import_module(named.partition(":")[0])


def load_function(function: Any) -> None:
    """Run the imports at the top level of a function such as `main`, up to where it may return."""
    function = inspect.unwrap(getattr(function, "callback", function))  # Click wraps it.
    if not inspect.isfunction(function):
        return
    try:
        lines, first = inspect.getsourcelines(function)
        tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    except (OSError, SyntaxError):
        return
    code = _Statements(dict(function.__globals__), function.__code__.co_filename)
    for statement in getattr(tree.body[0], "body", ()):
        if any(isinstance(node, ast.Return) for node in _own_nodes(statement)):
            break
        if isinstance(statement, _IMPORTS) or _is_harmless(statement):
            code.run_imports([statement])


class _Statements:
    """Runs statements one by one in a module's namespace."""

    def __init__(self, namespace: "dict[str, Any]", path: str, flags: int = 0):
        self._namespace, self._path, self._flags = namespace, path, flags

    def run(self, statement: ast.stmt) -> None:
        """Execute one statement in the namespace."""
        exec(compile(ast.Module([statement], []), self._path, "exec", self._flags), self._namespace)

    def run_imports(self, body: "list[ast.stmt]") -> None:
        """Run the imports in `body`, and the harmless statements that may prepare them.

        Only an import raises. Other statements may lack what a skipped one would define.
        """
        for statement in body:
            if isinstance(statement, _IMPORTS):
                self.run(statement)
            elif isinstance(statement, ast.If):
                self.run_imports(self._branch(statement))
            elif isinstance(statement, ast.Try) and not _catches_imports(statement):
                self.run_imports(statement.body)
            elif isinstance(statement, _DEFINITIONS) or _is_harmless(statement):
                with contextlib.suppress(Exception, SystemExit):
                    self.run(statement)

    def _branch(self, statement: ast.If) -> "list[ast.stmt]":
        """Return the branch that an `if` takes, or nothing if its test cannot safely be
        evaluated.
        """
        with contextlib.suppress(Exception):
            if _is_harmless(statement.test):
                test = compile(ast.Expression(statement.test), self._path, "eval")
                return statement.body if eval(test, self._namespace) else statement.orelse
        return []


def _is_main_guard(statement: ast.stmt) -> bool:
    """Whether a statement is `if __name__ == "__main__":`."""
    test = ast.dump(statement.test) if isinstance(statement, ast.If) else ""
    return "'__name__'" in test and "'__main__'" in test and "NotEq" not in test


def _harmless_start(body: "list[ast.stmt]") -> int:
    """Count the first statements that neither can start a server nor read argv or the
    environment.
    """
    for at, statement in enumerate(body):
        is_safe = isinstance(statement, _DEFINITIONS) or _is_harmless(statement)
        reads = (getattr(node, "attr", "") for node in _own_nodes(statement))
        if not is_safe or {"argv", "environ", "getenv"} & set(reads):
            return at
    return len(body)


def _is_harmless(node: ast.AST) -> bool:
    """Whether code cannot start a server: it has no `while`, and only calls known to be safe."""
    return not any(
        isinstance(each, ast.While)
        or (isinstance(each, ast.Call) and not _HARMLESS_CALL.fullmatch(_dotted(each.func)))
        for each in _own_nodes(node)
    )


def _catches_imports(statement: ast.Try) -> bool:
    """Whether a `try` has a handler that would catch an ImportError."""
    caught = (ast.dump(each.type) if each.type else "Exception" for each in statement.handlers)
    return any(re.search("Exception|ImportError|ModuleNotFoundError", each) for each in caught)


def _certain_calls(body: "list[ast.stmt]") -> "list[ast.Call]":
    """Return the calls in these statements that are under no condition, loop or other block."""
    plain = (each for each in body if isinstance(each, (ast.Expr, ast.Assign, ast.Raise)))
    return [node for each in plain for node in _own_nodes(each) if isinstance(node, ast.Call)]


def _own_nodes(node: ast.AST) -> "list[ast.AST]":
    """Return a syntax node and all below it, except the bodies of functions."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        return [node]
    return [node, *(each for child in ast.iter_child_nodes(node) for each in _own_nodes(child))]


def _dotted(node: ast.AST) -> str:
    """Return the dotted name of an expression, without its calls and subscripts."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Call):
        return _dotted(node.func)
    return _dotted(node.value) if isinstance(node, ast.Subscript) else getattr(node, "id", "?")


def load_plugin(load: "Callable[[], object]", host: str) -> None:
    """Load a plugin's entry point and its imports. A missing `host` package is no error.

    A wheel may bring plugins for servers that the image lacks, which then never load them.
    """
    try:
        load_function(load())
    except ModuleNotFoundError as error:
        if error.name != host:
            raise

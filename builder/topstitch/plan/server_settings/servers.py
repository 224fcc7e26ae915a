"""Where vLLM and SGLang keep their flags and variables, and what an image's sources say of them."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from topstitch.files.view import FileView, Kind, read_file, real_path, walk
from topstitch.python_env.locate import PythonEnvironment
from topstitch.syntax.python import exact_python_tree

_LARGEST_SOURCE = 4 << 20


@dataclass(frozen=True)
class ServerKind:
    """What is known of a server's layout. Folders and modules that a release lacks are skipped."""

    package: str
    serve_module: str  # Builds the parser of `PACKAGE serve`.
    variables_module: str
    variable_prefixes: tuple[str, ...]
    field_folders: tuple[str, ...] = ()  # Their classes' annotated fields become flags.
    field_modules: tuple[str, ...] = ()  # Likewise, with the modules that these import.
    extending_folders: tuple[str, ...] = ()  # Their code may add flags, or take some out first.
    other_parsers: tuple[str, ...] = ()  # Folders of other parsers that `serve` may hand over to.
    is_flexible: bool = False  # It takes `--a_b` for `--a-b`, `--a.key` for `--a`, and `-O3`.


SERVERS = {
    "vllm": ServerKind(
        "vllm",
        "vllm.entrypoints.cli.serve",
        "vllm.envs",
        ("VLLM_",),
        extending_folders=("vllm/platforms",),
        is_flexible=True,
    ),
    "sglang": ServerKind(
        "sglang",
        "sglang.launch_server",
        "sglang.srt.environ",
        ("SGLANG_", "SGL_"),
        field_folders=("sglang/srt/arg_groups",),
        field_modules=("sglang.srt.server_args",),
        extending_folders=("sglang/cli",),
        other_parsers=("sglang/multimodal_gen/runtime",),
    ),
}


class ServerSources:
    """The Python files of a server in one image. Nothing in them is run."""

    def __init__(self, kind: ServerKind, files: FileView, python: PythonEnvironment):
        self.kind, self._files, self._python = kind, files, python
        self._trees: dict[str, ast.Module | None] = {}

    @property
    def folder(self) -> str | None:
        """The folder of the server's package, or None if the image lacks it."""
        return self._python.locate(self.kind.package)

    def path_of(self, module: str) -> str | None:
        """The file of one of the server's own modules."""
        if module.partition(".")[0] != self.kind.package:
            return None
        stem = module.replace(".", "/")
        paths = (self._python.locate(f"{stem}{ending}") for ending in ("/__init__.py", ".py"))
        return next((path for path in paths if path and self._read(path) is not None), None)

    def tree(self, path: str) -> ast.Module | None:
        """A file's syntax tree, or None if this Python cannot parse it."""
        if path not in self._trees:
            self._trees[path] = exact_python_tree(self._read(path) or b"")
        return self._trees[path]

    def below(self, names: Iterable[str]) -> Iterator[str]:
        """The Python files at or below the given paths, such as "vllm/platforms"."""
        for folder in filter(None, map(self._python.locate, names)):
            yield from [folder] if folder.endswith(".py") else []
            for path, entry in walk(self._files, real_path(self._files, folder)):
                if path.endswith(".py") and entry.kind is Kind.FILE:
                    yield path

    def quoted(self, texts: Collection[str], paths: Iterable[str]) -> set[str]:
        """The texts that appear as a whole string literal in any of the files."""
        pending = set(texts)
        for path in paths if pending else ():
            source = self._read(path) or b""
            pending -= {
                text
                for text in pending
                if f'"{text}"'.encode() in source or f"'{text}'".encode() in source
            }
            if not pending:
                break
        return set(texts) - pending

    def plugin_files(self) -> Iterator[str]:
        """The files of the packages whose entry points the server loads. This reads every layer."""
        tops = set()
        for path in self._files.find("entry_points.txt"):
            text = (self._read(path) or b"").decode(errors="replace")
            groups = re.findall(rf"(?m)^\[{self.kind.package}\.[^\]]*\]([^\[]*)", text)
            tops.update(re.findall(r"(?m)^[^=\n]+=\s*(\w+)", "\n".join(groups)))
        for top in sorted(tops - {self.kind.package}):
            yield from self.below([top, f"{top}.py"])

    def _read(self, path: str) -> bytes | None:
        """Read a source file, or return None if it is absent or too large."""
        entry = self._files.entry(real_path(self._files, path))
        return read_file(self._files, path) if entry and entry.size <= _LARGEST_SOURCE else None


def listed_variables(sources: ServerSources) -> set[str]:
    """The server's own variables that its module of settings, such as `vllm.envs`, defines."""
    path = sources.path_of(sources.kind.variables_module)
    tree = sources.tree(path) if path else None
    names = _defined_names(tree) if tree else ()
    return {name for name in names if name.startswith(sources.kind.variable_prefixes)}


def variables_read(sources: ServerSources, names: Collection[str]) -> set[str]:
    """The variables among `names` that the server or a plugin reads.

    Other files are searched only for names that the server's module of settings does not list.
    """
    listed = listed_variables(sources) & set(names)
    settings = sources.path_of(sources.kind.variables_module)
    own = (path for path in sources.below([sources.kind.package]) if path != settings)
    return listed | sources.quoted(set(names) - listed, chain(own, sources.plugin_files()))


def _defined_names(node: ast.AST) -> Iterator[str]:
    """The strings and assigned names in a syntax tree.

    Lists, sets and `TYPE_CHECKING` blocks are skipped: a removed variable often lingers there.
    """
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return
    elif not isinstance(node, ast.Set | ast.List):
        for child in ast.iter_child_nodes(node):
            yield from _defined_names(child)

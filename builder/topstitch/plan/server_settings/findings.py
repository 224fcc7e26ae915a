"""Findings for the flags and variables with which a container starts vLLM or SGLang."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from itertools import chain, takewhile

from topstitch.errors import InputError, TopstitchError
from topstitch.files.view import FileView, read_file
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.oci.image import Image
from topstitch.plan.server_settings.flags import ParserFlags, read_flags
from topstitch.plan.server_settings.servers import (
    SERVERS,
    ServerKind,
    ServerSources,
    listed_variables,
    variables_read,
)
from topstitch.python_env.locate import PythonEnvironment
from topstitch.python_env.server_entry import EntryKind, ServerEntry
from topstitch.python_env.startup import StandIn, trace_startup
from topstitch.results.findings import Finding, FindingKind, Severity
from topstitch.syntax.shell import is_conditional, parse_repaired_shell, simple_statements

# A name, the keys of a JSON value as in `--config.level`, and a value.
_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(\.[\w.+-]*)?(?:=.*)?", re.DOTALL)
_SERVER_MODULE = re.compile(r".*\.(api_server|launch_server)(\.\w+)?")


@dataclass(frozen=True)
class ContainerSettings:
    """What a profile, a recipe's `config` or a deployment's container sets."""

    name: str  # For messages, such as "the profile `graph`".
    entrypoint: Sequence[str] | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    mounts: Collection[str] = ()  # Their paths in the container.
    more_flags: Sequence[str] = ()  # Those that `sweep` adds.

    @property
    def has_flags(self) -> bool:
        """Whether a word may hold a flag, or a variable that a shell turns into one."""
        words = (*(self.entrypoint or ()), *self.args, *self.more_flags)
        return any(re.search(r"(?<![\w-])--?[A-Za-z]|\$", word) for word in words)

    @property
    def may_be_unknown(self) -> bool:
        """Whether there is anything to check: a flag, or a variable with a server's prefix."""
        prefixes = tuple(each for kind in SERVERS.values() for each in kind.variable_prefixes)
        return self.has_flags or any(name.startswith(prefixes) for name in self.env)


@dataclass(frozen=True)
class ServerImage:
    """An image that may hold a server, with its files and its Python environment."""

    image: Image
    files: FileView
    python: PythonEnvironment


class SettingsCheck:
    """Checks flags and variables against the server in one image, reading layers on demand."""

    def __init__(self, image: ServerImage, earlier: Callable[[], Iterable[ServerImage]]):
        """`earlier` opens the images that the settings were written for."""
        self._image = image
        self._sources = {name: _sources(kind, image) for name, kind in SERVERS.items()}
        self._flags = cache(read_flags)
        self._earlier = cache(lambda: list(earlier()))

    def findings(self, settings: ContainerSettings) -> list[Finding]:
        """Return findings for the flags and variables that the server does not know."""
        findings: list[Finding] = []
        # This is raised where it is unclear which copy of the server Python imports.
        with suppress(InputError):
            findings += self._unknown_arguments(settings)
            for sources in self._sources.values():
                findings += self._unknown_variables(settings, sources)
        return findings

    def _unknown_arguments(self, settings: ContainerSettings) -> Iterator[Finding]:
        """A finding for each flag that the server's argument parser does not take."""
        if not settings.has_flags:
            return
        changes = ConfigChanges(settings.env, {}, settings.entrypoint, settings.args or None)
        config = with_config(self._image.image, changes).config
        startup = trace_startup(self._image.files, config, StandIn())
        entry = startup.entry
        if entry is None or not (modules := _parser_modules(entry)):
            return
        sources = self._sources[str(entry.package)]
        given = _given_flags([*entry.arguments, *settings.more_flags], sources.kind)
        flags = self._flags(sources, modules)
        # With --omni, vLLM hands its arguments to another project's parser.
        if not flags.options or "--omni" in given:
            return
        unknown = [flag for flag in given if len(flags.meanings(flag)) != 1]
        extending = chain(sources.below(sources.kind.extending_folders), sources.plugin_files())
        taken = sources.quoted(unknown, extending) | self._named_by_scripts(unknown, startup.setup)
        unknown = [flag for flag in unknown if flag not in taken]
        others = sources.kind.other_parsers if entry.kind is EntryKind.PROGRAM else ()
        is_certain = flags.is_complete and not (
            _is_covered(sources, settings.mounts) or sources.quoted(unknown, sources.below(others))
        )
        for flag in unknown:
            is_error = is_certain and not _is_set_on_a_condition(flag, startup.setup)
            severity = Severity.ERROR if is_error else Severity.WARNING
            message = f"{settings.name} passes `{flag}`, which this {entry.package} does not take"
            message += _nearest(flag, flags.options, 0.5)
            yield Finding(severity, FindingKind.UNKNOWN_ARGUMENT, None, None, message)
        for flag in (each for each in given if each not in flags.options and each not in unknown):
            yield from self._new_abbreviation(settings, flag, flags, sources.kind, modules)

    def _new_abbreviation(
        self,
        settings: ContainerSettings,
        flag: str,
        flags: ParserFlags,
        kind: ServerKind,
        modules: tuple[str, ...],
    ) -> Iterator[Finding]:
        """Warn of a removed flag that argparse now silently reads as short for a longer one."""
        longer = [name for name in flags.options if name.startswith(flag)]
        if len(flags.meanings(flag)) != 1 or not longer:
            return
        with suppress(TopstitchError):
            olds = (read_flags(_sources(kind, each), modules) for each in self._earlier())
            if any(flag in each.options for each in olds):
                message = (
                    f"{settings.name} passes `{flag}`, which this {kind.package} no longer has, "
                    f"and reads as short for {longer[0]}"
                )
                yield Finding(Severity.WARNING, FindingKind.UNKNOWN_ARGUMENT, None, None, message)

    def _named_by_scripts(self, flags: Iterable[str], setup: Iterable[str]) -> set[str]:
        """The flags that the start-up scripts mention, and so may consume or not pass on."""
        paths = (each for each in setup if re.fullmatch(r"/\S+", each))
        text = b"\n".join(read_file(self._image.files, path) or b"" for path in paths)
        return {flag for flag in flags if re.search(rf"(?<![\w-]){flag}(?![\w-])".encode(), text)}

    def _unknown_variables(
        self, settings: ContainerSettings, sources: ServerSources
    ) -> Iterator[Finding]:
        """Warn of each variable that the server read on an earlier base, and no longer reads."""
        kind = sources.kind
        names = {name for name in settings.env if name.startswith(kind.variable_prefixes)}
        if not names or not self._earlier() or sources.folder is None:
            return
        unread, removed = names - variables_read(sources, names), set[str]()
        for image in self._earlier():
            with suppress(TopstitchError):
                removed |= variables_read(_sources(kind, image), unread - removed)
        for name in sorted(removed):
            message = f"{settings.name} sets `{name}`, which this {kind.package} no longer reads"
            message += _nearest(name, listed_variables(sources), 0.65)
            yield Finding(Severity.WARNING, FindingKind.UNKNOWN_VARIABLE, None, None, message)


def _sources(kind: ServerKind, image: ServerImage) -> ServerSources:
    """Return a reader of one kind of server's sources in an image."""
    return ServerSources(kind, image.files, image.python)


def _parser_modules(entry: ServerEntry) -> tuple[str, ...]:
    """The modules that build the parser; none for what is not a server, such as `vllm bench`."""
    kind, module = SERVERS.get(str(entry.package)), str(entry.module)
    if kind and _SERVER_MODULE.fullmatch(module):
        return (module,)
    if kind and entry.arguments[:1] == ("serve",):
        return (kind.serve_module,) if kind.other_parsers else (kind.serve_module, module)
    return ()


def _given_flags(words: Iterable[str], kind: ServerKind) -> list[str]:
    """The names of the flags among a server's arguments. Values may be secret, and are dropped."""
    flags = []
    for word in takewhile("--".__ne__, words):
        if not (found := _FLAG.fullmatch(word)):
            continue
        if not kind.is_flexible:
            flags.append(found[1] + (found[2] or ""))
        elif not word.startswith("-O"):
            flags.append(found[1].replace("_", "-") if word.startswith("--") else found[1])
    return list(dict.fromkeys(flags))


def _is_set_on_a_condition(flag: str, setup: Iterable[str]) -> bool:
    """Whether shell text puts the flag into a variable in a branch, which may not be taken."""
    roots = (parse_repaired_shell(text) for text in setup if flag in text)
    statements = (each for root in roots for each in simple_statements(root))
    assignments = (each for each in statements if each.kind() != "command")
    return any(flag in each.text() and is_conditional(each) for each in assignments)


def _is_covered(sources: ServerSources, mounts: Iterable[str]) -> bool:
    """Whether a mount lies over the server's package or in it, and so may bring another parser."""
    folder = f"{sources.folder}/"
    targets = (posixpath.normpath(mount).rstrip("/") + "/" for mount in mounts)
    return any(folder.startswith(target) or target.startswith(folder) for target in targets)


def _nearest(name: str, known: Iterable[str], cutoff: float) -> str:
    """The end of a message that suggests the closest known name, or "" if none is close."""
    close = get_close_matches(name, sorted(known), 1, cutoff)
    return f"; the nearest is {close[0]}" if close else ""

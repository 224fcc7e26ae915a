"""The different ways in which an image's server is started: its own command and its profiles'."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import takewhile
from posixpath import basename, dirname

from topstitch.container import FILES_FOLDER
from topstitch.files.view import FileView, kind_at, read_file, real_path
from topstitch.oci.config import Config
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.oci.image import Image
from topstitch.python_env.launch import read_launch
from topstitch.python_env.server_entry import EntryKind, ServerEntry
from topstitch.python_env.shell_script import IGNORE_ERRORS
from topstitch.python_env.startup import StandIn, Startup, trace_startup
from topstitch.recipe.profile_model import Mount, Profile
from topstitch.syntax.shell_words import SHELLS

PROBE_ARGUMENTS = (f"{FILES_FOLDER}/probe.py", f"{FILES_FOLDER}/request.json")
# Two starts that differ only in other variables are taken to import the same code.
_DECIDES_IMPORTS = ("PATH", "PYTHON", "LD_", "VIRTUAL_ENV", "VLLM_PLUGINS")


@dataclass(frozen=True)
class ProbeCommand:
    """A container's command that runs the probe in the server's place."""

    words: list[str]
    env: Mapping[str, str]
    workdir: str | None = None  # None keeps the image's own; likewise for `user`.
    user: str | None = None
    setup: tuple[str, ...] = ()  # The entrypoint's scripts that come first.


@dataclass(frozen=True)
class Start:
    """One way of starting the server, with the probe's commands for the image and for its base."""

    entry: ServerEntry | None
    patched: ProbeCommand
    base: ProbeCommand
    plain: ProbeCommand  # Without the entrypoint's scripts.
    is_new: bool = False  # Whether the recipe's `config` chose this entry.
    fault: str | None = None  # Why the entrypoint's script cannot be executed, if that is new.

    @property
    def fallbacks(self) -> list[tuple[ProbeCommand, ProbeCommand]]:
        """Pairs of commands, for the image and its base, to try if the entrypoint fails in a test.

        It may need a GPU or a mount. The first pair ignores its errors, and the second skips it.
        """
        patched, base = (
            replace(each, env={**each.env, IGNORE_ERRORS: "1"})
            for each in (self.patched, self.base)
        )
        return [(patched, base), (self.plain, self.plain)] if self.patched.setup else []


@dataclass(frozen=True)
class ImageFiles:
    """An image with a view of its files."""

    image: Image
    files: FileView


def server_starts(
    patched: ImageFiles, base: ImageFiles, profiles: Iterable[Profile], stand_in: StandIn
) -> list[Start]:
    """The distinct ways in which the image's command and the profiles start a server.

    Starts that import the same code count as one. The image's own is first, if it has a server.
    """
    starts: dict[object, Start] = {}
    for profile in [*profiles, Profile()]:
        start = _start(patched, base, profile, stand_in)
        config = _under(profile, patched.image)
        deciding = sorted(
            item for item in config.env.items() if item[0].startswith(_DECIDES_IMPORTS)
        )
        # A profile stands for the image's own command if they agree, since it sets more.
        own = starts.setdefault(
            (start.entry, start.patched.setup, config.workdir, *deciding), start
        )
    others = [each for each in starts.values() if each is not own and each.entry]
    return [own, *others] if own.entry or not others else others


def plain_start(config: Config, python: str) -> Start:
    """A start that runs the probe directly, for an interpreter that the server does not use."""
    command = _plain(config, None, StandIn(PROBE_ARGUMENTS, python, is_forced=True))
    return Start(None, command, command, command)


def _start(patched: ImageFiles, base: ImageFiles, profile: Profile, stand_in: StandIn) -> Start:
    """Trace how one profile starts the server, on the patched image and on the base."""
    config = _under(profile, patched.image)
    after = trace_startup(patched.files, config, stand_in)
    base_config = _under(profile, base.image)
    before = trace_startup(base.files, base_config, stand_in)
    command = ProbeCommand(
        after.command, _env_of(profile), profile.workdir, profile.user, after.setup
    )
    if before.entry == after.entry:
        on_base = replace(command, words=before.command, setup=before.setup)
    else:  # The recipe starts another server, which the base needs the recipe's config to find.
        on_base = replace(command, env=config.env, workdir=config.workdir)
    plain = replace(_plain(config, after, stand_in), user=profile.user)
    is_new = before.entry != after.entry and not profile.mounts
    fault = _script_fault(patched.files, config, after)
    if fault in (None, _script_fault(base.files, base_config, before)):
        mounted = _mounted_folders(profile)
        paths = (path for path in after.sourced if not f"{path}/".startswith(mounted))
        faults = (_sourcing_fault(patched.files, base.files, path, before) for path in paths)
        fault = next(filter(None, faults), None)
    return Start(after.entry, command, on_base, plain, is_new, fault)


def _sourcing_fault(files: FileView, base: FileView, path: str, before: Startup) -> str | None:
    """An error message if the entrypoint sources a file that is removed or looks mistyped.

    Any other missing file is accepted, since a deployment may mount it.
    """
    if kind_at(files, path):
        return None
    if kind_at(base, path):
        return f"it sources {path}, which the recipe removes"
    beside = () if path in before.sourced else files.names(real_path(files, dirname(path)))
    close = get_close_matches(basename(path), list(beside), 1, 0.85)
    return f"it sources {path}, which is not there; the nearest is {close[0]}" if close else None


def _script_fault(files: FileView, config: Config, startup: Startup) -> str | None:
    """Why the kernel would refuse to execute the entrypoint's first script, if it would.

    The test itself would not notice, since it hands the script to a shell as text.
    """
    path = next(iter(startup.setup), "")
    names = takewhile(basename(path).__ne__, map(basename, config.command))
    if not path.startswith("/") or any(name in SHELLS for name in names):
        return None
    entry = files.entry(real_path(files, path))
    if entry and not entry.mode & 0o111:
        return f"{path} is not executable; give its edit `mode: 755`"
    if (read_file(files, path) or b"").partition(b"\n")[0].endswith(b"\r"):
        return f"the first line of {path} ends in CRLF; save it with LF"
    return None


def _plain(config: Config, startup: Startup | None, stand_in: StandIn) -> ProbeCommand:
    """The command that runs the probe directly, without the entrypoint's scripts."""
    launch = read_launch(config, stand_in.python if stand_in.is_forced else None)
    python = launch.python or stand_in.python
    words = [launch.absolute(python) if "/" in python else python, f"-B{launch.flags}"]
    words += stand_in.arguments
    if entry := startup and startup.entry:
        is_path = entry.kind is EntryKind.SCRIPT
        words += [entry.kind, launch.absolute(entry.target) if is_path else entry.target]
    env = dict(launch.env)
    if launch.python_path:
        env["PYTHONPATH"] = ":".join(launch.python_path)
    return ProbeCommand(words, env, launch.workdir)


def _under(profile: Profile, image: Image) -> Config:
    """The image's config with a profile's command, variables, user and working folder applied."""
    changes = ConfigChanges(
        _env_of(profile),
        {},
        profile.entrypoint,
        profile.args or None,
        profile.user,
        profile.workdir,
    )
    return with_config(image, changes).config


def _mounted_folders(profile: Profile) -> tuple[str, ...]:
    """Return the targets of a profile's mounts, each ending in a slash."""
    return tuple(f"{Mount.parse(mount).target.rstrip('/')}/" for mount in profile.mounts)


def _env_of(profile: Profile) -> dict[str, str]:
    """The profile's variables, except those that name a file in a mount, which a test lacks."""
    mounted = _mounted_folders(profile)
    return {
        name: value
        for name, value in profile.env.items()
        if (name.endswith("PATH") and ":" in value) or not f"{value}/".startswith(mounted)
    }

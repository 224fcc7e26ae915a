"""Report the ways in which a service changes its code that an import cannot turn into patches."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from topstitch.authoring.snapshot import LARGEST_TEXT, LiveFiles
from topstitch.files.view import FileView, read_file, real_path
from topstitch.importing.changes.naming import is_in_site_folder, patch_name
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.compose.commands import Role, program_position
from topstitch.importing.compose.overlays import is_pointed_to
from topstitch.importing.compose.service import ComposeService, ServiceMount
from topstitch.importing.compose.startup_text import StartupText
from topstitch.importing.steps import ImportStep
from topstitch.importing.target import is_import_hook
from topstitch.syntax.shell_words import SHELLS, UNKNOWN

_KEYS = {
    "post_start": "its commands run in the container, and were not tried; `capture --script` can",
    "volumes_from": "another container's volumes may lie over the image's code",
}
_NOT_TRIED = "it starts the server itself, so it was not run, and its changes are no patch"
_MAY_RUN = "the start-up may run a script from it; make that a patch with `capture --script`"
# A launcher that does one of these may patch files before it starts the server.
_PREPARES = re.compile(rb"\bos\.(?:exec|system)|subprocess|runpy|\.write(?:_text|_bytes)?\(|copy")


def untaken_code(
    service: ComposeService,
    kept: Sequence[ServiceMount],
    live: LiveFiles,
    startup: str,
    loaded: Sequence[str],
) -> Iterator[Omission]:
    """Report the service's keys and mounts that may change its code but became no patch.

    `kept` are the mounts that became no patch, `startup` is the text that was examined, and
    `loaded` are the paths that the server loads code from.
    """
    yield from (Omission(key, reason) for key, reason in _KEYS.items() if service.keys.get(key))
    for mount in kept:
        name = f"the mount on {mount.target}"
        is_script = mount.target.endswith((".sh", ".py"))
        if mount.kind == "config" and (is_script or mount.target in startup):
            yield Omission(name, "its content is in no file; put it in one, and import again")
        elif mount.kind != "bind" and _is_over_code(live, mount.target):
            yield Omission(name, f"a {mount.kind} lies over code; mount its files from a folder")
        elif is_pointed_to(mount, loaded):
            yield Omission(name, "the server loads code from it, so it stays a mount")
        elif _is_hook(mount, service):
            yield Omission(name, _MAY_RUN)


def unexamined_launchers(
    text: StartupText, kept: Sequence[ServiceMount], files: FileView
) -> Iterator[Omission]:
    """Report mounted scripts that may start the server themselves, and so were not run."""
    servers = [each.values for each in text.commands() if each.role is Role.SERVER]
    scripted = [mount for mount in kept if _holds_script(mount)]
    for words in servers or [text.words]:
        command = words[program_position(words) :]
        yield from (Omission(word, _NOT_TRIED) for word in _mounted_launchers(command, text))
        if _runs_unknown_script(command):
            yield from (Omission(f"the mount on {each.target}", _MAY_RUN) for each in scripted)
    own = (read_file(files, word) for word in text.words[:2] if re.fullmatch(r"/\S+\.sh", word))
    entrypoint = b"".join(filter(None, own)).decode(errors="replace")
    for mount in scripted if not text.service.local_file("".join(text.words[:1])) else ():
        if is_named_in(mount, entrypoint):
            yield Omission(f"the mount on {mount.target}", _MAY_RUN)


def _mounted_launchers(command: Sequence[str], text: StartupText) -> Iterator[str]:
    """Yield each word that names a mounted shell script, or a program that may prepare files."""
    for position, word in enumerate(command):
        file = text.service.local_file(posixpath.join(text.workdir, word))
        is_program = position == 0 or (position < 3 and word.endswith(".py"))
        if file and (word.endswith(".sh") or (is_program and _may_prepare(file))):
            yield word


def _runs_unknown_script(command: Sequence[str]) -> bool:
    """Whether a command runs a shell script whose path only the running shell knows."""
    is_shell = posixpath.basename("".join(command[:1])) in (*SHELLS, "source", ".")
    script = "".join(command[1:2] if is_shell else command[:1])
    return UNKNOWN in script and (is_shell or script.endswith(".sh"))


def _may_prepare(launcher: Path) -> bool:
    """Whether a launcher script may patch files before it starts the server."""
    return launcher.stat().st_size > LARGEST_TEXT or bool(_PREPARES.search(launcher.read_bytes()))


def _holds_script(mount: ServiceMount) -> bool:
    """Whether a bind mount is a `.sh` file, or a folder with one in it."""
    source = Path(mount.source)
    return mount.kind == "bind" and (source.suffix == ".sh" or any(source.glob("*.sh")))


def linked_mounts(
    steps: Sequence[ImportStep], mounts: Sequence[ServiceMount]
) -> list[ServiceMount]:
    """The mounts to which the steps' files point, by a symlink or a `.pth` file."""
    pointers = " ".join(_pointer(step.files, path) for step in steps for path in step.paths)
    return [mount for mount in mounts if is_named_in(mount, pointers)]


def is_named_in(mount: ServiceMount, text: str) -> bool:
    """Whether a text mentions the mount's target path."""
    return re.search(rf"(?<![\w/.-]){re.escape(mount.target)}(?![\w.-])", text) is not None


def _pointer(files: FileView, path: str) -> str:
    """The text by which a file points elsewhere: a `.pth` file's content or a link's target."""
    if is_import_hook(files, path):
        return files.read(path).decode(errors="replace")
    entry = files.entry(path)
    return entry.link if entry else ""


def _is_over_code(live: LiveFiles, target: str) -> bool:
    """Whether a mount's target lies in a site folder or in an importable package."""
    path = real_path(live.files, target)
    return is_in_site_folder(f"{path}/x") or not patch_name(live, path).startswith("/")


def _is_hook(mount: ServiceMount, service: ComposeService) -> bool:
    """Whether a mount lies where an entrypoint or a shell runs scripts from by itself."""
    in_folder = re.search(r"/(?:[\w.-]*(?:entrypoint|init|profile)\.d)(?:/|$)", mount.target)
    is_bashrc = mount.target.endswith(("/.bashrc", "/.bash_profile", "/.profile"))
    return bool(in_folder) or is_bashrc or mount.holds(service.environment.get("BASH_ENV") or "?")

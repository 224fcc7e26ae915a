"""Name the ways in which a service changes its code that an import cannot take."""

import re
from collections.abc import Iterator, Sequence

from topstitch.authoring.snapshot import LARGEST_TEXT, LiveFiles
from topstitch.files.view import FileView, real_path
from topstitch.importing.changes.naming import is_in_site_folder, patch_name
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.compose.commands import program_position, program_words
from topstitch.importing.compose.overlays import is_pointed_to
from topstitch.importing.compose.service import ComposeService, ServiceMount
from topstitch.importing.steps import Step
from topstitch.importing.target import is_import_hook

_KEYS = {
    "post_start": "its commands run in the container, and were not tried; `capture --script` can",
    "volumes_from": "another container's volumes may lie over the image's code",
}
# A launcher that does one of these may patch files before it starts the server.
_PREPARES = re.compile(rb"\bos\.(?:exec|system)|subprocess|runpy|\.write(?:_text|_bytes)?\(|copy")


def untaken_code(
    service: ComposeService,
    kept: Sequence[ServiceMount],
    live: LiveFiles,
    startup: str,
    loaded: Sequence[str],
) -> Iterator[Omission]:
    """`kept` are the mounts that became no patch, and `startup` is the text that was examined."""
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
            reason = "the image may run it at start-up; make it a patch with `capture --script`"
            yield Omission(name, reason)


def unexamined_launcher(service: ComposeService, words: Sequence[str]) -> Iterator[Omission]:
    """The mounted program that starts the server, if it may change files first."""
    at = program_position(words)
    is_python = "".join(program_words(words)[:1]).startswith("python")
    for word in words[at : at + (3 if is_python else 1)]:
        file = service.local_file(word)
        if file and (file.stat().st_size > LARGEST_TEXT or _PREPARES.search(file.read_bytes())):
            reason = "it starts the server itself, so it was not run, and its changes are no patch"
            yield Omission(word, reason)


def linked_mounts(steps: Sequence[Step], mounts: Sequence[ServiceMount]) -> list[ServiceMount]:
    """The mounts that the steps point the image to, by a link or a `.pth` file."""
    pointers = " ".join(_pointer(step.files, path) for step in steps for path in step.paths)
    return [mount for mount in mounts if is_named_in(mount, pointers)]


def is_named_in(mount: ServiceMount, text: str) -> bool:
    return re.search(rf"(?<![\w/.-]){re.escape(mount.target)}(?![\w.-])", text) is not None


def _pointer(files: FileView, path: str) -> str:
    if is_import_hook(files, path):
        return files.read(path).decode(errors="replace")
    entry = files.entry(path)
    return entry.link if entry else ""


def _is_over_code(live: LiveFiles, target: str) -> bool:
    path = real_path(live.files, target)
    return is_in_site_folder(f"{path}/x") or not patch_name(live, path).startswith("/")


def _is_hook(mount: ServiceMount, service: ComposeService) -> bool:
    """Whether it lies where an entrypoint or a shell looks for scripts by itself."""
    in_folder = re.search(r"/(?:[\w.-]*(?:entrypoint|init|profile)\.d)(?:/|$)", mount.target)
    is_bashrc = mount.target.endswith(("/.bashrc", "/.bash_profile", "/.profile"))
    return bool(in_folder) or is_bashrc or mount.holds(service.environment.get("BASH_ENV") or "?")

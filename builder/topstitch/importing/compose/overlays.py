"""Find the mounts of a service that replace the image's code, and lay them over its files."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from topstitch.authoring.saved_text import without_editor_changes
from topstitch.authoring.snapshot import LARGEST_TEXT, File, LiveFiles
from topstitch.errors import InputError
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import FileView, Kind, real_path, walk
from topstitch.importing.changes.naming import is_in_site_folder, patch_name
from topstitch.importing.changes.noise import noise
from topstitch.importing.compose.service import ComposeService, ServiceMount

_CODE = re.compile(r".*\.(?:py|pyi|pth|sh|bash|so(?:\.\d+)*|cu|cuh|cpp|h|hpp)")
_WEIGHTS = re.compile(r".*\.(?:safetensors|gguf|ckpt|onnx)|pytorch_model.*\.bin")
# The host's own files and private ones, which belong in no image.
_HOSTS = re.compile(
    r"/(?:dev|proc|sys|run|var/run|etc/(?:ssl|pki))(?:/.*)?|/usr/share/zoneinfo/.*"
    r"|/etc/(?:localtime|timezone|passwd|group|shadow|machine-id|pip\.conf)|.*\.(?:pem|key|crt|env)"
)
_MOST_FILES = 100_000


@dataclass
class Overlays:
    """An image's files with the code mounts laid over them, and the mounts that stay mounts."""

    files: Overlay
    paths: set[str] = field(default_factory=set)
    converted: list[ServiceMount] = field(default_factory=list)
    kept: list[ServiceMount] = field(default_factory=list)


def with_overlays(live: LiveFiles, service: ComposeService, loaded: Sequence[str]) -> Overlays:
    """Lay a service's code mounts over the image. `loaded` are paths it loads code from."""
    overlays, mounts = Overlays(Overlay(live.files)), service.mounts
    # Outer mounts first, as Docker makes them.
    for mount in sorted(mounts, key=lambda each: each.target.count("/")):
        source = Path(mount.source)
        is_in_data = any(mount.target.startswith(f"{each.target}/") for each in overlays.kept)
        is_code = _is_loaded(mount, service, loaded) or _is_overlay(live, mount, service)
        if is_in_data or not is_code:
            overlays.kept.append(mount)
            continue
        if not source.exists():
            raise InputError(
                f"{source} is mounted over {mount.target}, but does not exist",
                "Run the import where the service's files are.",
                service.place,
            )
        target = real_path(overlays.files, mount.target)
        if source.is_dir():
            _put_folder(overlays, source, target)
        else:
            put_file(overlays.files, source, target)
        overlays.paths.add(target)
        overlays.converted.append(mount)
    overlays.paths.update(overlays.files.changes)
    overlays.kept.sort(key=mounts.index)
    return overlays


def is_weights(name: str) -> bool:
    """Whether a file's name is that of a model's weights."""
    return _WEIGHTS.fullmatch(name) is not None


def is_hosts_own(target: str) -> bool:
    """Whether a mount's target is a host's own file or a private one, which no image may hold."""
    return _HOSTS.fullmatch(target) is not None


def _is_loaded(mount: ServiceMount, service: ComposeService, loaded: Sequence[str]) -> bool:
    """Whether the project's own files are mounted where PYTHONPATH or the like points."""
    source = Path(mount.source)
    is_own = mount.kind == "bind" and source.exists() and service.is_in_project(source)
    if not is_own or not is_pointed_to(mount, loaded):
        return False
    names = islice(files_below(source), _MOST_FILES)
    return not any(is_weights(posixpath.basename(name)) for name in names)


def is_pointed_to(mount: ServiceMount, loaded: Sequence[str]) -> bool:
    """Whether a mount holds one of the `loaded` paths, or is a module directly in one."""
    is_module = mount.target.endswith((".py", ".so")) or os.path.isdir(mount.source)
    in_folder = is_module and posixpath.dirname(mount.target) in loaded
    return in_folder or any(map(mount.holds, loaded))


def _is_overlay(live: LiveFiles, mount: ServiceMount, service: ComposeService) -> bool:
    """Whether a bind mount replaces or adds to the image's code, as opposed to holding data."""
    source = Path(mount.source)
    if mount.kind != "bind" or _HOSTS.fullmatch(mount.target) or noise(f"{mount.target}/x"):
        return False
    if _WEIGHTS.fullmatch(source.name) or _WEIGHTS.fullmatch(posixpath.basename(mount.target)):
        return False
    if source.is_dir():
        return _is_code_folder(live, source, mount.target)
    if source.exists() and not source.is_file():
        return False
    target = real_path(live.files, mount.target)
    if is_in_site_folder(target) or not patch_name(live, target).startswith("/"):
        return True
    old = live.files.entry(target)
    if old is None or old.kind is not Kind.FILE:
        return False
    # A file outside the project is each host's own, such as a driver's library, or a script.
    return service.is_in_project(source) or target.endswith((".py", ".sh"))


def _is_code_folder(live: LiveFiles, source: Path, target: str) -> bool:
    """Whether a folder is mounted into a package, or has a source file that the image has too."""
    if source.is_relative_to("/dev") or source.is_relative_to("/sys"):
        return False
    names = list(islice(files_below(source), _MOST_FILES)) if not _holds_weights(source) else []
    if not names or any(_WEIGHTS.fullmatch(posixpath.basename(name)) for name in names):
        return False
    target = real_path(live.files, target)
    if is_in_site_folder(f"{target}/x"):
        return True
    code = [name for name in names if _CODE.fullmatch(name)]
    if any(live.files.entry(f"{target}/{name}") for name in code):
        return True
    return not patch_name(live, target).startswith("/")


def _holds_weights(folder: Path) -> bool:
    """Whether a folder is unreadable or has weights at its top. It saves walking a model tree."""
    return not os.access(folder, os.R_OK) or any(map(_WEIGHTS.fullmatch, os.listdir(folder)))


def files_below(folder: Path) -> Iterator[str]:
    """The files and links in a folder, without the folders that are noise."""
    for parent, folders, files in os.walk(folder):
        inner = Path(parent).relative_to(folder)
        folders[:] = [name for name in sorted(folders) if not noise(f"/mount/{inner / name}")]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from ((inner / name).as_posix() for name in sorted([*files, *links]))


def _put_folder(overlays: Overlays, source: Path, target: str) -> None:
    """Copy a mounted folder into the files, and remove those that the mount would hide."""
    files = overlays.files
    for path, entry in list(walk(files, target)):
        local = source / posixpath.relpath(path, target)
        is_folder = local.is_dir() and not local.is_symlink()
        is_hidden = not os.path.lexists(local) or is_folder != (entry.kind is Kind.FOLDER)
        if is_hidden and files.entry(path):
            files.remove(path)
    for name in files_below(source):
        local, path = source / name, f"{target}/{name}"
        if local.is_symlink():
            entry = files.new_entry(path, Kind.SYMLINK, 0o777)
            files.put(path, Write(replace(entry, link=os.readlink(local))))
        elif local.is_file():
            put_file(files, local, path)


def put_file(files: Overlay, source: Path, path: str) -> None:
    """Copy a local file into the files. A file that it replaces keeps its mode and line ends.

    A checkout's umask and line ends thus do not count as a change.
    """
    old = files.entry(path)
    is_executable = bool(source.stat().st_mode & stat.S_IXUSR)
    data = source.read_bytes()
    if len(data) <= LARGEST_TEXT:
        data = without_editor_changes({path: File(data)}, _original(files, path))[path].data
    is_replaced = old is not None and old.kind is Kind.FILE
    files.write(path, data, None if is_replaced else 0o755 if is_executable else 0o644)


def _original(files: FileView, path: str) -> dict[str, File]:
    """Return the image's own file at a path as a snapshot, which is empty unless it is small."""
    old = files.entry(path)
    is_small = old and old.kind is Kind.FILE and old.size <= LARGEST_TEXT
    return {path: File(files.read(path))} if is_small else {}

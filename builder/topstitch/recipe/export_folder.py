"""The folder that `export` writes. Its Dockerfile ends in checksums, which show later edits."""

import re
from collections.abc import Mapping
from pathlib import Path

from topstitch.errors import InputError, Place
from topstitch.files.guard import Checksums, checksum, checksums_now
from topstitch.files.journal import undo_interrupted
from topstitch.files.transaction import all_or_nothing
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Blob

HEADER = "# Written by `topstitch export`. The archives hold whole files, right for this base only."
_DOCKERFILE = "Dockerfile"
_ARCHIVES = ("run.tar.gz", "packages.tar.gz", "patches.tar.gz", "late-run.tar.gz")
_CHECKSUM_LINE = re.compile(rb"^# sha256 ([0-9a-f]{64}) (\S+)\n", re.MULTILINE)
_REMEDY = "Choose another --output, or pass --force to replace it."


def require_replaceable(folder: Path, new_text: str | None = None) -> None:
    """Raise unless the files that an export would replace are as an earlier export wrote them.

    An export without checksums counts as unedited only if `new_text` is its Dockerfile too.
    """
    undo_interrupted(folder)
    present = [name for name in (_DOCKERFILE, *_ARCHIVES) if (folder / name).exists()]
    if not present:
        return
    dockerfile = folder / _DOCKERFILE
    text = dockerfile.read_bytes().replace(b"\r\n", b"\n") if dockerfile.is_file() else b""
    if HEADER.encode() not in text:
        raise InputError("it is not an earlier export", _REMEDY, Place(folder / present[0]))
    recorded = {name.decode(): sha.decode() for sha, name in _CHECKSUM_LINE.findall(text)}
    if not recorded:
        if new_text is not None and text != new_text.encode():
            message = "this export has no checksums, so it may hold edits"
            raise InputError(message, _REMEDY, Place(dockerfile))
        return
    now = checksums_now(folder / name for name in _ARCHIVES)
    now[dockerfile.resolve()] = checksum(_CHECKSUM_LINE.sub(b"", text))
    for name in present:
        if now[(folder / name).resolve()] != recorded.get(name):
            raise InputError("it was changed since the last export", _REMEDY, Place(folder / name))


def write_export(folder: Path, text: str, archives: Mapping[str, Blob], *, force: bool) -> None:
    """Write all of the files or none, and remove the archives that are no longer used."""
    undo_interrupted(folder)
    as_read: Checksums = checksums_now(folder / name for name in (_DOCKERFILE, *_ARCHIVES))
    if not force:
        require_replaceable(folder, text)
    checksums = {name: hex_of(blob.descriptor.digest) for name, blob in archives.items()}
    listed = {**checksums, _DOCKERFILE: checksum(text.encode())}
    text += "".join(f"# sha256 {sha256} {name}\n" for name, sha256 in listed.items())
    folder.mkdir(parents=True, exist_ok=True)
    with all_or_nothing(folder, as_read) as changes:
        # The Dockerfile goes first and comes back last: after a kill, no mixture can be built.
        for name in (_DOCKERFILE, *(each for each in _ARCHIVES if each not in archives)):
            if (folder / name).exists():
                changes.remove(folder / name)
        for name, blob in archives.items():
            changes.write_large(folder / name, blob.chunks(), checksums[name])
        changes.write(folder / _DOCKERFILE, text.encode())

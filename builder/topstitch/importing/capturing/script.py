"""Run a team's patch script in the image, and capture what it changed."""

import io
import os
import re
import stat
import tarfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.authoring.saved_text import without_editor_changes
from topstitch.authoring.snapshot import LARGEST_TEXT, File
from topstitch.container import FILES_FOLDER, CannotStartError, ContainerSpec
from topstitch.engine.client import docker_errors
from topstitch.engine.containers import created
from topstitch.engine.loading import load
from topstitch.errors import CheckError, InputError, Place
from topstitch.importing.capturing.container import ContainerCapture
from topstitch.importing.capturing.result import CapturedEdits
from topstitch.importing.changes.noise import LEFTOVER, noise
from topstitch.importing.changes.secret_values import without_secrets
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.plan.assembly import assemble
from topstitch.progress import Progress

_FOLDER = f"{FILES_FOLDER}/script"
_MOST_SIBLINGS = 5000
_MOST_BYTES = 256 << 20
_TAIL_LINES = 30
_FIRST_SHELL = 'command -v bash >/dev/null && exec bash "$@"; exec sh "$@"'


@dataclass(frozen=True)
class Script:
    """A team's patch script, with the arguments and the network to run it with."""

    file: Path
    data: bytes
    arguments: Sequence[str]
    has_network: bool

    def command(self, python: str) -> list[str]:
        """The command that runs the script in the container.

        A Python script gets the server's `python`, whatever its first line says, since that one has
        the packages to patch.
        """
        first = self.data.partition(b"\n")[0].decode(errors="replace")
        named = first[2:].split() if first.startswith("#!") else []
        is_python = re.search(r"\b(?:python|uv\b)", first) if named else self.file.suffix == ".py"
        interpreter = [python] if is_python else named or ["sh", "-c", _FIRST_SHELL, "sh"]
        return [*interpreter, f"{_FOLDER}/{self.file.name}", *self.arguments]


def read_script(file: Path, arguments: Sequence[str], has_network: bool) -> Script:
    """Read the script of `capture --script`. Raise unless it is text within the size limit."""
    if not file.is_file():
        raise InputError("there is no such script", "Name a Python or shell file.", Place(file))
    if file.stat().st_size > LARGEST_TEXT:
        message = f"the script is past the limit of {LARGEST_TEXT >> 20} MiB"
        raise InputError(message, "Keep its data in a file beside it.", Place(file))
    data = file.read_bytes()
    if b"\0" in data:
        raise InputError("the script is not UTF-8 text", "Save it as UTF-8.", Place(file))
    return Script(file, _as_typed(data), arguments, has_network)


def capture_script(script: Script, capture: ContainerCapture, progress: Progress) -> CapturedEdits:
    """Run a script in the recipe's image, and capture what it changed.

    The script runs as root, like a Dockerfile's step, in a copy of its own folder.
    """
    engine, name = capture.engine, script.file.name
    archive, skipped = _folder_archive(script)
    image = assemble(capture.plan).images.images[capture.platform]
    python = capture.python.interpreter.path if capture.python.interpreter else "python3"
    as_root = with_config(image, ConfigChanges(user="0:0", workdir=_FOLDER))
    image_id = load(engine, as_root, progress)
    spec = ContainerSpec(image_id, script.command(python), network=script.has_network)
    with created(engine, spec) as container:
        with docker_errors("copy the script"):
            engine.api.put_archive(container.name, "/", archive)
        progress.step(f"Running {name}")
        try:
            container.start()
        except CannotStartError as error:
            message = f"the image cannot run the script: {error.problems[0].message}"
            raise CheckError(message, "Check its first line.", Place(script.file, 1)) from None
        while (code := container.wait(60)) is None:
            progress.step(f"{name} is still running")
        last = container.output().splitlines()[-_TAIL_LINES:]
        tail = [f"  | {without_secrets(line, capture.secrets.known)}" for line in last]
        if code:
            lacking = f" Its folder is too large, so {skipped} was not copied." if skipped else ""
            offline = "" if script.has_network else " It had no network; --network gives it one."
            message = "\n".join([f"the script exited with code {code}", *tail])
            raise CheckError(message, f"Nothing was written.{offline}{lacking}", Place(script.file))
        for line in tail:
            progress.step(line)
        captured = capture.capture(container.name, name, is_recipes_image=True)
    for each in captured.left_out:
        if each.name.endswith(".rej") and each.reason == LEFTOVER:
            raise CheckError(
                f"the script left {each.name}, so a part of it did not apply",
                "Nothing was written. To keep the rest all the same, give --exclude '*.rej'.",
                Place(script.file),
            )
    own = (each for each in captured.left_out if each.name != FILES_FOLDER)
    return replace(captured, left_out=tuple(own))


def _as_typed(data: bytes) -> bytes:
    """The script with Unix line ends, since a shell fails on those of a Windows checkout."""
    return without_editor_changes({"": File(data)}, {})[""].data


def _folder_archive(script: Script) -> tuple[bytes, Path | None]:
    """A tar of the script's folder, and the first file that was past the limits, if any."""
    archive, skipped, top = io.BytesIO(), None, script.file.parent
    with tarfile.open(fileobj=archive, mode="w") as tar:

        def add(path: Path, data: bytes, is_executable: bool) -> None:
            """Add one file of the script's folder to the tar."""
            member = tarfile.TarInfo(f"{_FOLDER[1:]}/{path.relative_to(top).as_posix()}")
            member.size, member.mode = len(data), 0o755 if is_executable else 0o644
            tar.addfile(member, io.BytesIO(data))

        add(script.file, script.data, True)
        for count, path in enumerate(each for each in _files_below(top) if each != script.file):
            if count == _MOST_SIBLINGS:
                skipped = skipped or path
                break
            status = path.stat()
            if archive.tell() + status.st_size > _MOST_BYTES:
                skipped = skipped or path
                continue
            data = path.read_bytes()
            is_source = path.suffix in (".py", ".sh", ".bash")
            add(path, _as_typed(data) if is_source else data, bool(status.st_mode & stat.S_IXUSR))
    return archive.getvalue(), skipped


def _files_below(top: Path) -> Iterator[Path]:
    """A folder's files, nearest first, without hidden folders, caches and credentials."""
    pending = deque([top])
    while pending:
        for path in sorted(pending.popleft().iterdir()):
            if noise(f"/script/{path.name}") or not os.access(path, os.R_OK):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and not (path.is_symlink() or path.name.startswith(".")):
                pending.append(path)

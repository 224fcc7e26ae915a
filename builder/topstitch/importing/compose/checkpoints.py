"""Run start-up text in a container, and pause it after each command to read what changed."""

import io
import tarfile
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count

from topstitch.container import FILES_FOLDER
from topstitch.engine.changed_files import ContainerFiles
from topstitch.engine.client import Engine, docker_errors
from topstitch.engine.containers import DockerContainer
from topstitch.importing.compose.commands import Command, Role

LONGEST_SECONDS = 600
SCRATCH = ("checkpoints",)
_FOLDER = f"{FILES_FOLDER}/{SCRATCH[0]}"
_PROGRAM = f"{FILES_FOLDER}/checkpoint"
# It reports through files, since the start-up text may redirect its output.
FILES = {
    "checkpoint": f"""#!/bin/sh
n=0
while [ -e {_FOLDER}/go-$n ]; do n=$((n + 1)); done
event=$1
shift
printf '%s\\0' "$@" . > {_FOLDER}/$event-$n
[ "$event" = start ] && exit 0
while [ ! -e {_FOLDER}/go-$n ]; do sleep 0.02 2>/dev/null; done
exit "$1"
""".encode()
}


@dataclass(frozen=True)
class Checkpoint:
    """One run of a command."""

    number: int  # The command's.
    workdir: str
    words: list[str]
    status: int | None  # None if it ran past the time limit.
    exports: bool = False  # Whether it changed the shell's variables.
    is_paused: bool = True  # False if the shell ended with it.


def watched(command: Command, skipped: Collection[int]) -> str:
    """Shell text that runs the command between two reports. A server is only reported."""
    if command.number in skipped:
        return ":"
    start = f'{_PROGRAM} start {command.number} "$PWD" {command.words}'
    if command.role is Role.SERVER:
        return f"{{ {start}; {_PROGRAM} end 0; }}"
    if command.role is Role.SOURCED:
        exports = '"$([ "$topstitch_exported" = "$(export -p)" ] || echo exports)"'
        start += "; topstitch_exported=$(export -p)"
        return f"{{ {start}; {command.text}\n{_PROGRAM} end $? {exports}; }}"
    return f"{{ {start}; {command.text}\n{_PROGRAM} end $?; }}"


def checkpoints(
    engine: Engine, container: DockerContainer, files: ContainerFiles
) -> Iterator[Checkpoint]:
    """Each run of a watched command in a started container, which waits until the next is asked."""
    for serial in count():
        deadline, code, ended = time.monotonic() + LONGEST_SECONDS, None, None
        while ended is None and code is None and time.monotonic() < deadline:
            code = container.wait(0.05)
            ended = _report(files, f"end-{serial}")
        started = _report(files, f"start-{serial}")
        if started is None:
            return
        number, workdir, words = int(started[0]), started[1], started[2:]
        if ended is None:
            yield Checkpoint(number, workdir, words, code, is_paused=False)
            return
        yield Checkpoint(number, workdir, words, int(ended[0]), "exports" in ended)
        _resume(engine, container, serial)


def _report(files: ContainerFiles, name: str) -> list[str] | None:
    """The fields of a report, or None until all of it is written."""
    written = files.read([f"{_FOLDER}/{name}"]).values()
    fields = b"".join(each.data for each in written).decode(errors="replace").split("\0")
    return fields[:-2] if fields[-2:] == [".", ""] else None


def _resume(engine: Engine, container: DockerContainer, serial: int) -> None:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(f"go-{serial}"))
    with docker_errors("resume a container"):
        engine.api.put_archive(container.name, _FOLDER, archive.getvalue())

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
# The checkpoint program reports through files, since the start-up text may redirect its output.
FILES = {
    "checkpoint": f"""#!/bin/sh
n=0
while [ -e {_FOLDER}/go-$n ]; do n=$((n + 1)); done
event=$1
shift
if [ "$event" = start ]; then
  printf '%s\\0' "$@" > {_FOLDER}/report-$n
  exit 0
fi
printf '%s\\0' "$1" "$2" >> {_FOLDER}/report-$n
: > {_FOLDER}/end-$n
while [ ! -e {_FOLDER}/go-$n ]; do sleep 0.02 2>/dev/null; done
exit "$1"
""".encode()
}


@dataclass(frozen=True)
class Checkpoint:
    """The report of one run of a start-up command: its words, folder and exit status."""

    number: int  # The command's number.
    workdir: str
    words: list[str]
    status: int | None  # None if it ran past the time limit.
    exports: bool = False  # Whether it changed the shell's variables.
    is_paused: bool = True  # False if the shell ended with it.


def watched(command: Command, skipped: Collection[int]) -> str:
    """Shell text that runs a command between a start report and an end report.

    The server is reported but not run, and a `skipped` command becomes `:`.
    """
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
    """Yield a checkpoint for each watched command that a started container runs.

    The container stays paused after each command until the next checkpoint is asked for.
    """
    for serial in count():
        deadline, code, has_ended = time.monotonic() + LONGEST_SECONDS, None, False
        while not has_ended and code is None and time.monotonic() < deadline:
            code = container.wait(0.05)
            has_ended = files.exists(f"{_FOLDER}/end-{serial}")
        report = b"".join(each.data for each in files.read([f"{_FOLDER}/report-{serial}"]).values())
        if not report:
            return
        number, workdir, *words = report.decode(errors="replace").split("\0")[:-1]
        if not has_ended:
            yield Checkpoint(int(number), workdir, words, code, is_paused=False)
            return
        yield Checkpoint(int(number), workdir, words[:-2], int(words[-2]), bool(words[-1]))
        _resume(engine, container, serial)


def _resume(engine: Engine, container: DockerContainer, serial: int) -> None:
    """Let a container go on from a checkpoint, by creating the file that it waits for."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(f"go-{serial}"))
    with docker_errors("resume a container"):
        engine.api.put_archive(container.name, _FOLDER, archive.getvalue())

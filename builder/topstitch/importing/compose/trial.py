"""Run a service's start-up in a container, and record what each command did to the files."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from topstitch.container import ContainerSpec
from topstitch.engine.changed_files import ContainerFiles
from topstitch.engine.client import Engine
from topstitch.engine.containers import created
from topstitch.files.changes import Change, Overlay, Write
from topstitch.files.view import FileView, Kind, real_path
from topstitch.importing.changes.comparison import LARGEST_FILE, FileChanges, compare_files
from topstitch.importing.changes.container_changes import read_container_changes, with_changes
from topstitch.importing.changes.noise import NoiseFilter, noise
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.compose.checkpoints import FILES, SCRATCH, Checkpoint, checkpoints, watched
from topstitch.importing.compose.commands import Command, Role
from topstitch.importing.compose.service import ServiceMount
from topstitch.importing.compose.startup_text import StartupText

_MOUNT = "a mount"


@dataclass(frozen=True)
class CommandRun:
    """One run of a start-up command, with what it changed."""

    command: Command
    checkpoint: Checkpoint
    files: Overlay  # The files after the command.
    changes: FileChanges  # Since the run before it.
    # New paths that go into no patch: those it wrote in mounts, and the rejects of `patch`.
    in_mounts: Sequence[str]
    rejects: Sequence[str]
    last_output: str  # If it failed.

    @property
    def has_failed(self) -> bool:
        """Whether the command failed or hung. A plain condition that was false has not failed."""
        is_expected = self.command.is_condition and self.command.role is Role.OTHER
        return self.checkpoint.status != 0 and not (is_expected and self.checkpoint.is_paused)

    @property
    def paths(self) -> list[str]:
        """The command's words as absolute paths, taken from its working folder."""
        folder = self.checkpoint.workdir
        return [posixpath.normpath(posixpath.join(folder, word)) for word in self.checkpoint.words]


@dataclass
class StartupTrial:
    """Runs start-up text in a container without a network or a GPU, and stops at the server."""

    engine: Engine
    spec: ContainerSpec  # Without a command.
    text: StartupText
    files: FileView  # The service's files before it starts.
    mounts: Sequence[ServiceMount]  # Those that are not among `files`.
    noise: NoiseFilter
    spool: Path
    ending: str = field(default="", init=False)  # Why the last run did not reach the server.

    def runs(self, skipped: Collection[int]) -> Iterator[CommandRun]:
        """Run the start-up without the `skipped` commands, and yield each command's run.

        The last run is the server's, if the start-up gets that far.
        """
        commands = self.text.commands()
        groups = self.text.rewritten(partial(watched, skipped=skipped))
        words = [word for group in groups for word in group]
        spec = replace(self.spec, entrypoint=words, files=FILES, scratch=SCRATCH, network=False)
        self.ending, before, seen = "", Overlay(self.files), set[str]()
        with created(self.engine, spec) as container:
            container.start()
            files = ContainerFiles(self.engine, container.name, self.spool, LARGEST_FILE, True)
            for checkpoint in checkpoints(self.engine, container, files):
                read = read_container_changes(files, self.noise, self._in_mount)
                after = with_changes(self.files, self._without_own_group(read.changes))
                why_left_out = partial(self.noise.of_change, before, after)
                paths = {*before.changes, *after.changes}
                parents = set(map(posixpath.dirname, read.differences))
                new = {p: why for p, why in read.left_out.items() if p not in seen | parents}
                yield CommandRun(
                    commands[checkpoint.number],
                    checkpoint,
                    after,
                    compare_files(before, after, paths, why_left_out),
                    [path for path, why in new.items() if why.reason == _MOUNT and not noise(path)],
                    [path for path in new if path.endswith(".rej")],
                    _last_line(container.output()) if checkpoint.status else "",
                )
                if commands[checkpoint.number].role is Role.SERVER:
                    return
                before, seen = after, set(read.left_out)
            code, said = container.exit_code(), _last_line(container.output())
            self.ending = "hung" if code is None else f"ended with code {code}{said}"

    def _in_mount(self, path: str) -> Omission | None:
        """Return an omission for the mount that holds a path, or None if none does."""
        targets = (real_path(self.files, mount.target) for mount in self.mounts)
        holder = next((each for each in targets if f"{path}/".startswith(f"{each}/")), None)
        return Omission(holder, _MOUNT) if holder else None

    def _without_own_group(self, changes: Mapping[str, Change]) -> Mapping[str, Change]:
        """The changes as root would have made them without the service's group and umask.

        Services set `user: 0:1000` for the sake of files in mounts. That must not give each service
        a patch of its own.
        """
        user, _, group = (self.spec.user or "").partition(":")
        if user not in ("0", "root") or not group.isdecimal() or group == "0":
            return changes
        result, base = dict(changes), Overlay(self.files)
        for path, change in changes.items():
            if isinstance(change, Write) and (change.entry.uid, change.entry.gid) == (
                0,
                int(group),
            ):
                old = base.entry(path) or base.new_entry(path, Kind.FILE, 0)
                mode = change.entry.mode & ~0o020 | old.mode & 0o020
                entry = replace(change.entry, uid=old.uid, gid=old.gid, mode=mode)
                result[path] = replace(change, entry=entry)
        return result


def _last_line(output: str) -> str:
    """Return the last line of some output in brackets, for a message, or ""."""
    lines = output.strip().splitlines()
    return f" ({lines[-1].strip()})" if lines else ""

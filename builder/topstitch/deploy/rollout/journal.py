"""Which replica a rollout has taken out of service, kept on disk so that it can resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, ValidationError

from topstitch.errors import InputError, OutsideError, Place
from topstitch.files.atomic import write_atomically

Phase = Literal["draining", "switching", "rolling back", "undraining"]


class JournalEntry(BaseModel):
    """The replica that a rollout is working on, its two images, and the phase reached."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    project: str | None
    service: str
    previous: str
    target: str
    phase: Phase
    down_since: float | None = None  # Unix time, if no other replica carries the traffic.
    ready_at: float | None = None  # Unix time at which its current container became ready.
    needs_undrain: bool = True  # False with no load balancer.


class RolloutJournal:
    """The file that holds a rollout's current entry, so that an interrupted run can resume."""

    def __init__(self, file: Path, project: str | None):
        self.file, self.project = file, project

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the project's rollout lock, or raise if another rollout has it.

        Two rollouts at once could each drain the replica that the other relies on.
        """
        lock = FileLock(f"{self.file}.lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise OutsideError(
                "another rollout of this project is running", "Wait for it.", Place(self.file)
            ) from None
        try:
            yield
        finally:
            lock.release()

    def read(self) -> JournalEntry | None:
        """The entry of an unfinished rollout, or None. Raises if it is another project's."""
        if not self.file.exists():
            return None
        try:
            entry = JournalEntry.model_validate_json(self.file.read_bytes())
        except ValidationError:
            raise InputError(
                "the journal is damaged, or a newer Topstitch wrote it",
                "Make sure that no replica is drained, then delete it.",
                Place(self.file),
            ) from None
        if entry.project != self.project:
            raise InputError(
                f"a rollout of {entry.service} was interrupted under another project name",
                f"Finish it with -p {entry.project}." if entry.project else "Run it without -p.",
                Place(self.file),
            )
        return entry

    def write(self, entry: JournalEntry) -> None:
        """Replace the journal's entry, atomically."""
        write_atomically(self.file, [entry.model_dump_json(indent=2).encode(), b"\n"])

    def clear(self) -> None:
        """Delete the journal's file."""
        self.file.unlink(missing_ok=True)

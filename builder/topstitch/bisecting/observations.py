"""One run of a test, and the file that keeps the runs of a search until it has ended."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from topstitch.files.atomic import write_atomically
from topstitch.secrets import masked

_EXCEPTION = re.compile(r"\b([A-Z]\w*(?:Error|Exception)|Exception)(?::[ \t]*(.*))?$", re.MULTILINE)
_FAILED_CHECK = re.compile(r"^(\w+) failed: (.*)", re.MULTILINE)
_NUMBER = re.compile(r"0x[0-9a-f]+|[0-9a-f]{8,}|\d+(?:\.\d+)*")
_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Failure:
    """The way in which a test failed."""

    ending: str  # Such as the exit code, or the checks that failed.
    exception: str = ""
    message: str = ""  # The exception's, or else the last line of the output.

    @property
    def wording(self) -> str:
        """The message with its numbers and hashes replaced, since they change from run to run."""
        return _NUMBER.sub("0", self.message)

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.ending, self.exception, self.message]))


def failure_of(reason: str, log: str) -> Failure:
    """Extract how a test failed from its reason and its log: ending, exception and message."""
    if checks := _FAILED_CHECK.findall(reason):
        # What a server answers differs from run to run, and so do the faults in a sample.
        said = "; ".join(summary for name, summary in checks if name != "degeneration")
        message = re.sub(r"""(['"]).*\1""", "…", said)
        return Failure(f"{', '.join(name for name, _ in checks)} failed", "", _short(message))
    ending = re.sub(r"[\d.]+ s\b", "its time", reason.partition("\n")[0])
    if exceptions := _EXCEPTION.findall(log):
        return Failure(ending, exceptions[-1][0], _short(exceptions[-1][1]))
    return Failure(ending, "", _short(log.strip().rpartition("\n")[2]))


def _short(message: str) -> str:
    """Mask a message's secrets, and cut it to a readable length."""
    return masked(message, ()).strip()[:_LONGEST_MESSAGE]


@dataclass(frozen=True)
class Observation:
    """One run of the test: its failure or its figures, and how long it took."""

    failure: Failure | None = None
    figures: Mapping[str, float] = field(default_factory=dict)  # By threshold and concurrency.
    seconds: float = 0.0


_STORED = TypeAdapter(dict[str, list[Observation]])


class ObservationLog:
    """The file of all runs so far, by image and purpose, from which a search can resume."""

    def __init__(self, file: Path):
        self._file = file
        self._runs: dict[str, list[Observation]] = {}
        with suppress(FileNotFoundError, ValidationError):
            self._runs = _STORED.validate_json(file.read_bytes())

    def __len__(self) -> int:
        return sum(map(len, self._runs.values()))

    def get(self, key: str, number: int) -> Observation | None:
        """Return the stored run with this index under a key, or None."""
        runs = self._runs.get(key, [])
        return runs[number] if number < len(runs) else None

    def add(self, key: str, observation: Observation) -> None:
        """Append a run under a key, and save the file."""
        self._runs.setdefault(key, []).append(observation)
        write_atomically(self._file, [_STORED.dump_json(self._runs)])

    def delete(self) -> None:
        """Forget all runs, and remove the file."""
        self._runs = {}
        self._file.unlink(missing_ok=True)

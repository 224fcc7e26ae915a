"""The sources that `capture` can read: a script, a container or a log.

A script or a log is read before the base, so that a mistake shows at once.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.authoring.steps import live_files
from topstitch.errors import InputError
from topstitch.importing.capturing.compile_log import CompileStop, read_stops
from topstitch.importing.capturing.container import ContainerCapture
from topstitch.importing.capturing.logging_calls import capture_logging_calls
from topstitch.importing.capturing.result import CapturedEdits
from topstitch.importing.capturing.script import Script, capture_script, read_script
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.plan.plan import Plan
from topstitch.progress import Progress


@dataclass(frozen=True)
class ScriptSource:
    """A script as the source of `capture`."""

    script: Script
    exclude: Sequence[str]

    @property
    def name(self) -> str:
        return self.script.file.name

    @contextmanager
    def captured(
        self, plan: Plan, secrets: SecretFilter, progress: Progress
    ) -> Iterator[CapturedEdits]:
        """Run the script in a container of the image, and provide its changes as edits."""
        secrets = secrets.with_arguments(self.script.arguments)
        with ContainerCapture(plan, self.exclude, secrets, progress) as capture:
            yield capture_script(self.script, capture, progress)


@dataclass(frozen=True)
class ContainerSource:
    """An existing container as the source of `capture`."""

    container: str
    exclude: Sequence[str]
    name = "a container"

    @contextmanager
    def captured(
        self, plan: Plan, secrets: SecretFilter, progress: Progress
    ) -> Iterator[CapturedEdits]:
        """Provide the changes of an existing container as edits."""
        with ContainerCapture(plan, self.exclude, secrets, progress) as capture:
            yield capture.capture(self.container, f"the container {self.container}")


@dataclass(frozen=True)
class LogSource:
    """A log of torch.compile's stops as the source of `capture`."""

    file: Path
    stops: Sequence[CompileStop]
    name = "a log"

    @contextmanager
    def captured(
        self, plan: Plan, secrets: SecretFilter, progress: Progress
    ) -> Iterator[CapturedEdits]:
        """Provide edits that remove the logging calls at which the log says compiling stopped."""
        yield capture_logging_calls(self.stops, live_files(plan, plan.patches), self.file)


Source = ScriptSource | ContainerSource | LogSource


def chosen_source(
    script: StrPath | None,
    arguments: Sequence[str],
    container: str | None,
    log: StrPath | None,
    exclude: Sequence[str],
    network: bool,
) -> Source | None:
    """The source that the options name, or None for the work tree."""
    if sum(each is not None for each in (script, container, log)) > 1:
        raise InputError("a capture has one source", "Give one of --script, --container and --log.")
    if script is not None:
        return ScriptSource(read_script(Path(script), arguments, network), exclude)
    if network:
        raise InputError("--network needs --script", "Leave it out.")
    if arguments:
        raise InputError(f"unexpected argument {arguments[0]!r}", "Only a --script takes any.")
    if container is not None:
        return ContainerSource(container, exclude)
    if exclude:
        raise InputError("--exclude needs --script or --container", "Leave it out.")
    return None if log is None else LogSource(Path(log), read_stops(Path(log)))

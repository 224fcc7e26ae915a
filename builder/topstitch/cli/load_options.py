"""Options and printing that `compare` and `sweep` share."""

import math
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from topstitch.cli import output
from topstitch.errors import InputError, OutsideError, Place

if TYPE_CHECKING:
    from topstitch.report.serving.files import Measured

F = TypeVar("F", bound=Callable[..., Any])


def seconds(value: str | float) -> float:
    """Parse an option's value as a finite number of seconds above zero."""
    if not 0 < float(value) < math.inf:
        raise ValueError("write a number of seconds above zero")
    return float(value)


def listed(text: str) -> list[str]:
    """Split an option's value at commas and spaces."""
    return re.findall(r"[^,\s]+", text)


def _loads(context: click.Context, option: click.Parameter, text: str) -> list[int]:
    """Parse an option's list of concurrencies, which are whole numbers from 1."""
    if not all(re.fullmatch(r"[1-9]\d{0,8}", word) for word in listed(text)):
        raise click.BadParameter("write whole numbers from 1, like 1,2,4,1000")
    return [int(word) for word in listed(text)]


def _count(name: str, default: int, text: str) -> Callable[[F], F]:
    """Make a Click option that takes a whole number."""
    return click.option(name, default=default, metavar="N", help=text)


def workload_options(command: F) -> F:
    """The options that are the arguments of a `Workload`."""
    options = [
        click.option(
            "--concurrency",
            default="1,2,4,8",
            callback=_loads,
            metavar="N,...",
            help="Keep this many requests open on each endpoint, up to 10,000, trying each number "
            "in turn.",
        ),
        click.option(
            "--requests",
            type=int,
            metavar="N",
            help="Send this many requests in each run to each endpoint; by default 4 for each "
            "stream, and never fewer than the streams.",
        ),
        _count("--input-tokens", 128, "Make each prompt about this long."),
        _count("--output-tokens", 128, "Force each answer to this length."),
        _count("--repeats", 3, "Measure each concurrency this many times."),
        click.option(
            "--stream/--no-stream",
            default=True,
            help="Stream the answers, or ask for whole ones as batch work does, with no time to "
            "the first token.",
        ),
        click.option(
            "--workers",
            type=int,
            metavar="N",
            help="Send the load from this many processes; by default as many as it needs, up to "
            "the cores.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def load_options(command: F) -> F:
    """Add the options of `compare` and `sweep`; those it does not name make a `Workload`."""
    options: list[Callable[[F], F]] = [
        click.option("--base", metavar="TAG", help="Use this base, if the recipe has several."),
        click.option(
            "--model",
            metavar="NAME",
            help="Ask for this model; by default the first that is served.",
        ),
        click.option(
            "--model-revision",
            metavar="REV",
            help="Record this revision of the model with the samples.",
        ),
        workload_options,
        click.option(
            "--timeout",
            type=seconds,
            default=600,
            metavar="SECONDS",
            help="Give up on a request after this long, and skip that load and higher ones.",
        ),
        click.option(
            "--output",
            "folder",
            type=output.PATH,
            metavar="DIR",
            help="Write samples and reports here; by default to a new folder in topstitch-reports.",
        ),
        output.json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def report_folder(chosen: Path | None, command: str) -> Path:
    """Checked before measuring, which can take hours."""
    from topstitch.report.serving.files import require_replaceable

    folder = chosen or Path("topstitch-reports", _new_name(command))
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        remedy = "Give --output a folder that you can write to."
        raise InputError("reports cannot be written here", remedy, Place(nearest))
    require_replaceable(folder)
    return folder


def _new_name(prefix: str) -> str:
    """Return a name for a report's folder, from a prefix, the time and the process ID."""
    return f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def save_measured(folder: Path, measured: "Measured") -> list[Path]:
    """Write a measurement's report files, and return their paths.

    A failure is only a warning here: it must hide neither the figures nor an earlier error.
    """
    from topstitch.report.serving.files import write_reports
    from topstitch.report.terminal import stderr_progress

    try:
        try:
            files = write_reports(measured, folder)
        except InputError as error:
            # A file was saved there during the run. Both it and the measurements are kept.
            stderr_progress().warn(f"{error.problems[0].place}: {error.problems[0].message}")
            folder /= _new_name("reports")
            files = write_reports(measured, folder)
    except OSError as failure:
        stderr_progress().warn(f"the reports were not written: {OutsideError.from_os(failure)}")
        return []
    stderr_progress().step(f"Wrote {', '.join(file.name for file in files)} to {folder}")
    return files


def print_measured(measured: "Measured", folder: Path, as_json: bool) -> int:
    """Print a measurement's summary as text or JSON, save its reports, and return the exit code."""
    from topstitch.report.serving.files import summary_json, summary_text
    from topstitch.report.terminal import stderr_progress

    if not as_json:
        click.echo(summary_text(measured))
    files = save_measured(folder, measured)
    if as_json:
        for text in (*measured.problems, *measured.notes):
            stderr_progress().warn(text)
        output.print_json({**summary_json(measured), "files": [str(file) for file in files]})
    return measured.exit_code if files else OutsideError.exit_code

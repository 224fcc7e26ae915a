"""Print the library's log on stderr: notices always, and every detail with --verbose."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from topstitch.report.terminal import printable
from topstitch.secrets import masked

_LOGGER = logging.getLogger("topstitch")
_DETAIL = logging.Formatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S")


class _StderrHandler(logging.Handler):
    """A logging handler that writes to the current stderr, with secrets masked."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write a log record to stderr, with secrets masked."""
        try:
            text = record.getMessage() if record.levelno > logging.DEBUG else _DETAIL.format(record)
            # Looked up each time, since progress bars replace stderr while they are shown.
            sys.stderr.write(f"{printable(masked(text, ()))}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


_HANDLER = _StderrHandler()


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Print the library's notices on stderr for the length of the block."""
    level = _LOGGER.level
    _LOGGER.setLevel(logging.INFO)
    _LOGGER.addHandler(_HANDLER)
    try:
        yield
    finally:
        _LOGGER.removeHandler(_HANDLER)
        _LOGGER.setLevel(level)


def add_verbose_option(command: click.Command) -> None:
    """Give --verbose to a command and its subcommands, unless they have it."""
    if _VERBOSE not in command.params:
        command.params.append(_VERBOSE)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            add_verbose_option(subcommand)


def _set_verbose(_context: click.Context, _option: click.Parameter, is_verbose: bool) -> None:
    if is_verbose:
        _LOGGER.setLevel(logging.DEBUG)


_VERBOSE = click.Option(
    ["--verbose"],
    is_flag=True,
    expose_value=False,
    callback=_set_verbose,
    help="Log requests, layer reads, cache hits and container commands.",
)

"""The entry point, and the one place where errors become output and exit codes."""

import ctypes
import gc
import importlib
import pkgutil
import signal
import sys
from difflib import get_close_matches
from itertools import takewhile
from typing import NoReturn

import click

from topstitch.cli import commands
from topstitch.cli.help import COMMANDS_BY_TASK
from topstitch.cli.log import add_verbose_option, logging_to_stderr
from topstitch.cli.output import print_json
from topstitch.errors import InputError, OutsideError, TopstitchError
from topstitch.report.problems import error_json, error_text

OBJECTS_PER_COLLECTION = 250_000
_M_ARENA_MAX = -8
_INTERRUPTED = 130


class _Commands(click.Group):
    """The group of all commands, each loaded from its module in `commands` when needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import a command's module, and return the command with `--verbose` added."""
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        add_verbose_option(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command that was typed, or fail and suggest the nearest name."""
        names = self.list_commands(ctx)
        is_unknown = args[0] not in names and not ctx.resilient_parsing
        if is_unknown and (nearest := get_close_matches(args[0], names, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands in the help, grouped by task, with whole summaries."""
        width = max(map(len, self.list_commands(ctx)))
        for task, names in COMMANDS_BY_TASK.items():
            rows = [
                (name.ljust(width), command.get_short_help_str(limit=sys.maxsize))
                for name in names
                if (command := self.get_command(ctx, name))
            ]
            with formatter.section(task):
                formatter.write_dl(rows)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Exit codes: 0 fine; 1 a patch, test or check failed; 2 wrong usage or recipe; "
    "3 a registry, Docker or the network failed.",
)
@click.version_option(package_name="topstitch", message="%(package)s %(version)s")
def topstitch() -> None:
    """Carry patches on someone else's container image.

    Begin with `topstitch demo`, which needs no registry, or start a recipe with `topstitch init
    BASE`. `topstitch COMMAND --help` gives an example and names its page in Topstitch's source.
    """


add_verbose_option(topstitch)


def main() -> NoReturn:
    """Run the command line as a program: treat SIGTERM as Ctrl-C, and exit with its code."""
    # Treated like Ctrl-C, so that a cancelled CI job removes its containers too.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    # Garbage collection took a sixth of a short run, most of it at exit.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    # glibc gives each download thread a heap of its own, which nearly doubled the peak memory.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)


def run(arguments: list[str]) -> int:
    """Run a command line and return its exit code."""
    error: TopstitchError
    try:
        with logging_to_stderr():
            return int(topstitch.main(arguments, "topstitch", standalone_mode=False) or 0)
    except (click.Abort, KeyboardInterrupt):
        _report(TopstitchError("interrupted"), arguments)
        return _INTERRUPTED
    except click.ClickException as usage:
        if not _wants_json(arguments):
            usage.show()
            return InputError.exit_code
        error = InputError(usage.format_message(), "See --help.")
    except TopstitchError as raised:
        error = raised
    except OSError as failure:
        error = OutsideError.from_os(failure)
    _report(error, arguments)
    return error.exit_code


def _report(error: TopstitchError, arguments: list[str]) -> None:
    """Print an error on stderr, and as JSON on stdout too if `--json` was given."""
    click.echo(error_text(error), err=True)
    if _wants_json(arguments):
        print_json({"results": [], "errors": error_json(error)})


def _wants_json(arguments: list[str]) -> bool:
    """What follows `--` belongs to another program."""
    return "--json" in takewhile(lambda word: word != "--", arguments)

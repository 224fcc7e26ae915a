import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.problems import error_text
from topstitch.report.terminal import stderr_progress

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DAY = 86_400
_Command = Callable[..., Any]


def _seconds(name: str, default: float | None, text: str) -> Callable[[_Command], _Command]:
    """Make a Click option that takes a number of seconds, up to a day."""

    def a_number(context: click.Context, option: click.Parameter, value: float | None) -> Any:
        """Refuse NaN, which Click's range lets through."""
        if value is not None and math.isnan(value):
            raise click.BadParameter("give a number of seconds.")
        return value

    kind = click.FloatRange(0, _DAY, min_open=name.endswith("timeout"))
    shown: dict[str, Any] = {"metavar": "SECONDS", "help": text}
    return click.option(name, type=kind, default=default, callback=a_number, **shown)


def _urls(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    """Parse the SERVICE=URL values of an option into a mapping."""
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write SERVICE=URL.")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command(
    "rollout",
    epilog=epilog(
        "rollout", "topstitch rollout recipes/app.yaml compose.yaml --drain ./out --undrain ./in"
    ),
)
@output.recipe_argument
@click.argument("files", metavar="COMPOSE_FILE...", nargs=-1, required=True, type=_FILE)
@click.option(
    "--drain",
    default="",
    show_default=False,
    metavar="COMMAND",
    help="Run this shell command to stop new requests to a replica.",
)
@click.option(
    "--undrain",
    default="",
    show_default=False,
    metavar="COMMAND",
    help="Run this shell command to send requests to a replica again.",
)
@click.option(
    "--allow-downtime",
    is_flag=True,
    help="Also switch a model's only replica, which interrupts its service.",
)
@click.option(
    "--service",
    "services",
    multiple=True,
    metavar="NAME",
    help="Treat this service as a replica; repeatable. By default, all that use the image. "
    "Only replicas count as carrying the traffic.",
)
@click.option(
    "-p",
    "--project",
    metavar="NAME",
    help="Use this Compose project name; by default Compose chooses it.",
)
@click.option(
    "--env-file", type=_FILE, help="Read Compose's variables from this file; by default from .env."
)
@click.option(
    "--as",
    "repository",
    metavar="REPOSITORY",
    help="Look for this repository's name in the files; by default the recipe's image.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=8000,
    help="Reach the server at this port of its container: through the published port, or "
    "else at the container's address.",
)
@click.option(
    "--url",
    "urls",
    multiple=True,
    metavar="SERVICE=URL",
    callback=_urls,
    help="Reach a replica at this address, as host networking and a remote Docker need; "
    "repeatable. By default, at its published port.",
)
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME",
    help="Run this serving check; repeatable. By default, completion and stream.",
)
@click.option("--checks-of", metavar="TEST", help="Run the checks of this test in the recipe.")
@_seconds(
    "--drain-delay",
    None,
    "Wait this long after a drain, for a server that does not count its requests in "
    "/metrics. By default, /metrics is watched.",
)
@_seconds("--drain-timeout", 600, "Wait this long for each command, and for requests to end.")
@_seconds("--ready-timeout", 900, "Wait this long for a new container to become ready.")
@_seconds("--settle", 10, "Wait this long between an undrain and the next drain.")
@click.option(
    "--journal",
    type=output.PATH,
    metavar="FILE",
    help="Keep the progress in this file; by default in .topstitch/NAME.rollout beside the "
    "first Compose file, NAME.",
)
@click.option("--untested", is_flag=True, help="Accept a digest that was published untested.")
@click.option("--dry-run", is_flag=True, help="Show the replicas in their order; change nothing.")
@output.json_option
def command(recipe: Path, files: tuple[Path, ...], as_json: bool, **settings: Any) -> int:
    """Switch a Compose project's replicas to the pinned digest.

    It takes one replica at a time: drain, wait for its requests, recreate, check, undrain. A
    replica that fails goes back to its previous image and the rollout stops. Run it again to
    resume.

    --drain and --undrain are required, unless you pass --allow-downtime. Both commands get the
    replica's name in $TOPSTITCH_SERVICE. A server's key is read from TOPSTITCH_API_KEY.
    """
    from topstitch.report.rollout import rollout_json, rollout_text
    from topstitch.workflows.rollout import rollout

    result = rollout(recipe, files, **settings, progress=stderr_progress())
    if result.error:
        click.echo(error_text(result.error), err=True)
    if as_json:
        output.print_json(rollout_json(result))
    else:
        click.echo(rollout_text(result))
    return result.exit_code

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.report.problems import error_text
from topstitch.report.terminal import stderr_progress

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DAY = 86_400
_Command = Callable[..., Any]


def _seconds(name: str, default: float | None, text: str) -> Callable[[_Command], _Command]:
    def a_number(context: click.Context, option: click.Parameter, value: float | None) -> Any:
        if value is not None and math.isnan(value):
            raise click.BadParameter("give a number of seconds.")
        return value

    kind = click.FloatRange(0, _DAY, min_open=name.endswith("timeout"))
    shown: dict[str, Any] = {"metavar": "SECONDS", "show_default": True, "help": text}
    return click.option(name, type=kind, default=default, callback=a_number, **shown)


def _urls(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write SERVICE=URL.")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command("rollout")
@output.recipe_argument
@click.argument("files", metavar="COMPOSE_FILE...", nargs=-1, required=True, type=_FILE)
@click.option("--drain", default="", metavar="COMMAND", help="Stops new requests to a replica.")
@click.option("--undrain", default="", metavar="COMMAND", help="Lets them in again.")
@click.option("--allow-downtime", is_flag=True, help="Also switch a model's only replica.")
@click.option("--service", "services", multiple=True, metavar="NAME", help="A replica; repeat it.")
@click.option("-p", "--project", metavar="NAME", help="Compose's project name.")
@click.option("--env-file", type=_FILE, help="Compose's file of variables.")
@click.option("--as", "repository", metavar="REPOSITORY", help="The name that deployments use.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, help="In the container.")
@click.option(
    "--url", "urls", multiple=True, metavar="SERVICE=URL", callback=_urls, help="Its own address."
)
@click.option("--check", "checks", multiple=True, metavar="NAME", help="A serving check to run.")
@click.option("--checks-of", metavar="TEST", help="Run the checks of this test in the recipe.")
@_seconds("--drain-delay", None, "Wait this long instead of reading /metrics.")
@_seconds("--drain-timeout", 600, "For each command, and for requests to end.")
@_seconds("--ready-timeout", 900, "For a new container to become ready.")
@_seconds("--settle", 10, "Between an undrain and the next drain.")
@click.option("--journal", type=output.PATH, metavar="FILE", help="Where to keep the progress.")
@click.option("--untested", is_flag=True, help="Accept a digest that was published untested.")
@click.option("--dry-run", is_flag=True, help="Show the replicas in their order; change nothing.")
@output.json_option
def command(recipe: Path, files: tuple[Path, ...], as_json: bool, **settings: Any) -> int:
    """Switch a Compose project's replicas to the pinned digest.

    One at a time: drain, wait for its requests, recreate, check, undrain. A replica that fails
    goes back to its previous image and the rollout stops. Run it again to resume.

    The commands find the replica's name in $TOPSTITCH_SERVICE. They are required, unless you
    pass --allow-downtime.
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

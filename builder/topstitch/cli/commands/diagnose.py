from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.load_options import print_measured, report_folder, seconds
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress


@click.command(
    "diagnose",
    epilog=epilog(
        "diagnose", "topstitch diagnose recipes/app.yaml --profile graph --capture no-logging"
    ),
)
@output.recipe_argument
@click.option(
    "--profile", required=True, metavar="NAME", help="Start the server with this profile."
)
@click.option("--capture", metavar="NAME", help="Keep the removal of logging calls as this patch.")
@click.option("--base", metavar="TAG", help="Use this base, if the recipe has several.")
@click.option("--concurrency", default=8, metavar="N", help="Keep this many requests open.")
@click.option("--input-tokens", default=128, metavar="N", help="Make each prompt about this long.")
@click.option("--output-tokens", default=128, metavar="N", help="Force each answer to this length.")
@click.option(
    "--seconds", type=seconds, default=10, metavar="SECONDS", help="Sample stacks for this long."
)
@click.option(
    "--timeout",
    type=seconds,
    default=600,
    metavar="SECONDS",
    help="Give up on a request after this long.",
)
@click.option(
    "--output",
    "folder",
    type=output.PATH,
    metavar="DIR",
    help="Write samples and reports here; by default to a new folder in topstitch-reports.",
)
@output.json_option
@runner_options
def command(recipe: Path, folder: Path | None, as_json: bool, **options: Any) -> int:
    """Find why a server does not compile, and where its host time goes.

    It starts the profile, and starts it again without each logging call that stops
    torch.compile. Then it offers load, and samples every Python process with py-spy.
    """
    from topstitch.workflows.diagnose import diagnose

    folder = report_folder(folder, "diagnose")
    diagnosis = diagnose(recipe, progress=stderr_progress(), **options)
    return print_measured(diagnosis, folder, as_json)

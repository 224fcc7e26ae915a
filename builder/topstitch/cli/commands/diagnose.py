from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.load_options import print_measured, report_folder, seconds
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress


@click.command("diagnose", context_settings={"show_default": True})
@output.recipe_argument
@click.option(
    "--profile", required=True, metavar="NAME", help="The profile that starts the server."
)
@click.option("--capture", metavar="NAME", help="Keep the removal of logging calls as this patch.")
@click.option("--base", metavar="TAG", help="Which of the recipe's bases, if several.")
@click.option("--concurrency", default=8, metavar="N", help="How many requests run at once.")
@click.option("--input-tokens", default=128, metavar="N", help="Rough length of each prompt.")
@click.option("--output-tokens", default=128, metavar="N", help="Forced length of each answer.")
@click.option(
    "--seconds", type=seconds, default=10, metavar="SECONDS", help="How long stacks are sampled."
)
@click.option(
    "--timeout", type=seconds, default=600, metavar="SECONDS", help="How long a request may take."
)
@click.option(
    "--output",
    "folder",
    type=output.PATH,
    metavar="DIR",
    help="Where samples and reports go.  [default: a new folder in topstitch-reports]",
)
@output.json_option
@runner_options
def command(recipe: Path, folder: Path | None, as_json: bool, **options: Any) -> int:
    """Find why a server does not compile, and where its host time goes.

    It starts the profile, and starts it again without each logging call that stops
    torch.compile. Then it offers load, and samples every Python process with py-spy.

    \b
    Example:
      topstitch diagnose recipes/vllm.yaml --profile graph --capture traced-logging
    """
    from topstitch.workflows.diagnose import diagnose

    folder = report_folder(folder, "diagnose")
    diagnosis = diagnose(recipe, progress=stderr_progress(), **options)
    return print_measured(diagnosis, folder, as_json)

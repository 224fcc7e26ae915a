import sys
from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command(
    "run",
    epilog=epilog(
        "move-in",
        "topstitch run recipes/app.yaml --profile graph",
        "topstitch run recipes/app.yaml -- python3 -c 'import vllm'",
    ),
)
@output.recipe_argument
@click.argument("words", metavar="[-- COMMAND]", nargs=-1)
@click.option("--profile", metavar="NAME", help="Start the server with this profile.")
@click.option(
    "--base", metavar="TAG", help="Use this base; by default the work tree's, or the first."
)
@click.option(
    "--port",
    type=int,
    metavar="N",
    help="Publish the server on this loopback port; by default on its own number, if that is free.",
)
@runner_options
@output.json_option
def command(
    recipe: Path,
    words: tuple[str, ...],
    profile: str | None,
    base: str | None,
    port: int | None,
    runner: RunnerSettings,
    as_json: bool,
) -> int:
    """Start the image with the work tree's changes on top.

    It runs COMMAND, or the profile's server, or else the image's own command. A COMMAND that starts
    with a flag is added to the server's arguments. The log is streamed, Ctrl-C removes the
    container, and the exit code is the container's.
    """
    from topstitch.workflows.run import run

    result = run(
        recipe,
        words,
        profile=profile,
        base=base,
        port=port,
        stdout=sys.stderr if as_json else sys.stdout,
        stderr=sys.stderr,
        runner=runner,
        progress=stderr_progress(),
    )
    if as_json:
        output.print_json(asdict(result))
    return result.exit_code

from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command(
    "capture",
    epilog=epilog(
        "authoring",
        "topstitch capture recipes/app.yaml longer-timeout",
        "topstitch capture recipes/app.yaml by-hand --container vllm-1",
    ),
)
@output.recipe_argument
@click.argument("name")
@click.argument("arguments", metavar="[-- SCRIPT_ARGUMENTS]", nargs=-1)
@click.option(
    "--script", type=output.PATH, metavar="FILE", help="Run this patch script in the image."
)
@click.option(
    "--network", is_flag=True, help="Let the script reach the network. By default it has none."
)
@click.option("--container", metavar="ID", help="Take what was changed in this container.")
@click.option(
    "--log",
    type=output.PATH,
    metavar="FILE",
    help="Remove the logging calls that stop torch.compile in this log; - is stdin.",
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Leave out these paths of a script or container; repeatable.",
)
@click.option(
    "--include",
    multiple=True,
    metavar="GLOB",
    help="Take these paths although they look like a secret or a cache; repeatable.",
)
@click.option(
    "--base",
    metavar="TAG",
    help="Capture a script, container or log on this base; by default the recipe's first.",
)
@click.option("--summary", metavar="TEXT", help="Record this line as what the patch does.")
@click.option(
    "--upstream",
    multiple=True,
    metavar="URL",
    help="Record this link to the bug or its fix; repeatable.",
)
@output.json_option
def command(
    recipe: Path,
    name: str,
    arguments: tuple[str, ...],
    script: Path | None,
    network: bool,
    container: str | None,
    log: Path | None,
    exclude: tuple[str, ...],
    include: tuple[str, ...],
    base: str | None,
    summary: str | None,
    upstream: tuple[str, ...],
    as_json: bool,
) -> int:
    """Turn changes into the patch NAME, or add them to it.

    They come from the work tree, or from one of --script, --container and --log. A file
    with a secret is held back and named, with exit code 1.
    """
    from topstitch.importing.capturing.result import CapturedPatch
    from topstitch.report.authoring import written_text
    from topstitch.workflows.capture import capture

    patch = capture(
        recipe,
        name,
        summary=summary,
        upstream=upstream,
        script=script,
        arguments=arguments,
        container=container,
        log=log,
        exclude=exclude,
        include=include,
        base=base,
        network=network,
        progress=stderr_progress(),
    )
    if as_json:
        output.print_json(asdict(patch))
    else:
        click.echo(written_text(patch))
    return patch.exit_code if isinstance(patch, CapturedPatch) else 0

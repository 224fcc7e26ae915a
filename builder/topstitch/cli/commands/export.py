from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command(
    "export", epilog=epilog("scripting", "topstitch export recipes/app.yaml --output context")
)
@output.recipe_argument
@click.option(
    "--output",
    "folder",
    type=output.PATH,
    metavar="DIR",
    help="Write to this folder; by default NAME-export.",
)
@click.option("--base", metavar="REF", help="Use this base, if the recipe has several.")
@click.option("--platform", metavar="OS/ARCH", help="Use this platform, if the base has several.")
@click.option(
    "--force",
    is_flag=True,
    help="Replace an export that was edited, or files that are not an export.",
)
@output.json_option
def command(
    recipe: Path,
    folder: Path | None,
    base: str | None,
    platform: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write a Dockerfile and context that give the same files.

    The Dockerfile starts from the pinned base and adds archives of whole files, so it is right for
    that base only. `docker build DIR` gives the same files and config, under another digest and
    without Topstitch's labels. Removing files needs `rm` in the image.
    """
    from topstitch.workflows.export import export

    context = export(
        recipe, output=folder, base=base, platform=platform, force=force, progress=stderr_progress()
    )
    if as_json:
        output.print_json({"context": str(context), "dockerfile": str(context / "Dockerfile")})
    else:
        click.echo(f"Wrote {context}. Build it with `docker build {context}`.")

from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.report.terminal import stderr_progress


@click.command("add")
@output.recipe_argument
@click.argument("source")
@click.option("--name", metavar="NAME", help="By default pr-NUMBER or commit-HASH.")
@click.option("--root", metavar="PATH", help="The package or folder where the paths start.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Paths to leave out; repeatable.")
@click.option("--base", metavar="TAG", help="Which of the recipe's bases; by default the first.")
@click.option("--update", is_flag=True, help="Replace the patch made from this source earlier.")
@click.option(
    "--discard", is_flag=True, help="With --update, give up your own changes to the patch."
)
@output.json_option
def command(
    recipe: Path,
    source: str,
    name: str | None,
    root: str | None,
    exclude: tuple[str, ...],
    base: str | None,
    update: bool,
    discard: bool,
    as_json: bool,
) -> int:
    """Copy a pull request, a commit or a range into the project as a patch.

    SOURCE is the link to one, or REPOSITORY#NUMBER, REPOSITORY@COMMIT or REPOSITORY@FIRST..LAST,
    where REPOSITORY is a Git URL or a folder.
    """
    from topstitch.report.authoring import written_text
    from topstitch.workflows.add import add

    progress = stderr_progress()
    patch = add(
        recipe,
        source,
        name=name,
        root=root,
        exclude=exclude,
        base=base,
        update=update,
        discard=discard,
        progress=progress,
    )
    if as_json:
        output.print_json(asdict(patch))
    else:
        click.echo(written_text(patch))
    return 0

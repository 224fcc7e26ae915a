from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command("edit", epilog=epilog("authoring", "topstitch edit recipes/app.yaml vllm/envs.py"))
@output.recipe_argument
@click.argument("paths", metavar="PATH...", nargs=-1)
@click.option("--patch", metavar="NAME", help="Take this patch's files, without later patches.")
@click.option("--base", metavar="TAG", help="Use this base of the recipe; by default its first.")
@click.option(
    "--discard",
    is_flag=True,
    help="Give up the changes in the work tree first; by default they stay.",
)
@output.json_option
def command(
    recipe: Path,
    paths: tuple[str, ...],
    patch: str | None,
    base: str | None,
    discard: bool,
    as_json: bool,
) -> int:
    """Put files of the image, as patched so far, into a Git work tree.

    A PATH is a file or a folder, and starts at / or at a Python package. A folder gives its text
    files of up to 4 MiB. Files outside packages appear below image-root/.
    """
    from topstitch.report.authoring import edit_text
    from topstitch.workflows.edit import edit

    progress = stderr_progress()
    result = edit(recipe, paths, patch=patch, base=base, discard=discard, progress=progress)
    if as_json:
        output.print_json(asdict(result))
    else:
        click.echo(edit_text(result, patch))
    return 0

from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command(
    "add", epilog=epilog("take-a-fix", "topstitch add recipes/app.yaml acme/server#7 --tests")
)
@output.recipe_argument
@click.argument("source")
@click.option(
    "--name", metavar="NAME", help="Give the patch this name; by default pr-NUMBER or commit-HASH."
)
@click.option(
    "--root",
    metavar="PATH",
    help="Start the diff's paths at this package or folder; by default it is detected.",
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out these paths; repeatable.")
@click.option("--base", metavar="TAG", help="Use this base of the recipe; by default its first.")
@click.option("--update", is_flag=True, help="Replace the patch made from this source earlier.")
@click.option(
    "--discard", is_flag=True, help="With --update, give up your own changes to the patch."
)
@click.option(
    "--with-prerequisites",
    is_flag=True,
    help="Also take up to three earlier commits that the fix needs; by default they are named.",
)
@click.option(
    "--allow", multiple=True, metavar="FINDING", help="Add it in spite of this finding; repeatable."
)
@click.option(
    "--tests", is_flag=True, help="Run the fix's own tests, and make them the patch's reproducer."
)
@click.option(
    "--test-tool",
    "test_tools",
    multiple=True,
    metavar="REQUIREMENT",
    help="With --tests, install this package besides pytest; repeatable.",
)
@runner_options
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
    with_prerequisites: bool,
    allow: tuple[str, ...],
    tests: bool,
    test_tools: tuple[str, ...],
    runner: RunnerSettings,
    as_json: bool,
) -> int:
    """Backport a pull request, a commit or a range as a patch.

    SOURCE is the link to one, or REPOSITORY#NUMBER, REPOSITORY@COMMIT or REPOSITORY@FIRST..LAST,
    where REPOSITORY is a Git URL or a folder.
    """
    from topstitch.report.backport import added_json, added_text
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
        with_prerequisites=with_prerequisites,
        allow=allow,
        tests=tests,
        test_tools=test_tools,
        runner=runner,
        progress=progress,
    )
    if as_json:
        output.print_json(added_json(patch))
    else:
        click.echo(added_text(patch))
    return 0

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
@click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Leave out paths such as compiled sources; repeatable. Tests and docs are skipped anyway.",
)
@click.option("--base", metavar="TAG", help="Use this base of the recipe; by default its first.")
@click.option(
    "--update",
    is_flag=True,
    help="After new pushes, replace the edits of the patch made from this source, unless it holds "
    "changes of your own. With --name, the source may be another in the same repository. "
    "It takes no prerequisites.",
)
@click.option(
    "--discard", is_flag=True, help="With --update, give up your own changes to the patch."
)
@click.option(
    "--with-prerequisites",
    is_flag=True,
    help="Also take up to three earlier commits that the fix needs; by default they are named.",
)
@click.option(
    "--allow",
    multiple=True,
    metavar="FINDING",
    help="Add it in spite of this finding, which goes into the patch's `allow`; repeatable.",
)
@click.option(
    "--tests", is_flag=True, help="Run the fix's own tests, and make them the patch's reproducer."
)
@click.option(
    "--test-tool",
    "test_tools",
    multiple=True,
    metavar="REQUIREMENT",
    help="With --tests, install this package besides pytest; repeatable. Both are downloaded as "
    "wheels with your pip settings, and the image's own packages come first.",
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

    SOURCE is the link to one on GitHub, GitLab or Gitea; or REPOSITORY#NUMBER for a pull request's
    own commits, open or merged; REPOSITORY@COMMIT for one commit, against its first parent; or
    REPOSITORY@FIRST..LAST for what LAST changed since it left FIRST.

    REPOSITORY is a Git URL, a folder, or owner/name on GitHub. Credentials are Git's, or
    GITHUB_TOKEN.

    A pull request's branch comes from GitHub's API, or the host's trial merge, or is the default
    branch. If the number of commits is wrong, name a range: REPOSITORY@stable..refs/pull/7/head.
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

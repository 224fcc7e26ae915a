from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command(
    "promote",
    epilog=epilog(
        "promoting",
        "topstitch promote recipes/app.yaml registry.example.com/prod/app",
        "topstitch promote recipes/app.yaml fix.tar --without-base",
        "topstitch promote recipes/app.yaml docker-daemon:",
    ),
)
@click.argument("source", type=output.PATH)
@click.argument("destination")
@click.option(
    "--to",
    metavar="NAME",
    help="Promote this published tag or digest, or the newest image on this base. By "
    "default, the newest on each base. An earlier digest moves the floating tags "
    "back.",
)
@click.option("--untested", is_flag=True, help="Accept a digest that was published untested.")
@click.option(
    "--without-base", is_flag=True, help="Leave the base's layers and their index out of a bundle."
)
@click.option(
    "--base-from",
    metavar="REPOSITORY",
    help="Take the base's layers from this repository. They must have the vendor's "
    "digests, which `crane copy` keeps and `docker save` may not.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Move a tag that is not floating, or replace a file that is not a bundle.",
)
@output.json_option
def command(
    source: Path,
    destination: str,
    to: str | None,
    untested: bool,
    without_base: bool,
    base_from: str | None,
    force: bool,
    as_json: bool,
) -> int:
    """Copy a published digest to another registry, a Docker host or a file.

    SOURCE is a recipe or a bundle. DESTINATION is a repository, a bundle (FILE.tar), or
    docker-daemon: for the host in DOCKER_HOST. Nothing is rebuilt or tested again. Attestations
    and signatures go along, and tags are set last.
    """
    from topstitch.report.promotion import promotions_json, promotions_text
    from topstitch.workflows.promote import promote

    promoted = promote(
        source,
        destination,
        to=to,
        untested=untested,
        without_base=without_base,
        base_from=base_from,
        force=force,
        progress=stderr_progress(),
    )
    if as_json:
        output.print_json(promotions_json(promoted))
    else:
        click.echo(promotions_text(promoted))
    return 0

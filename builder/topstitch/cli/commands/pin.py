from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import printable, stderr_progress


@click.command(
    "pin",
    epilog=epilog(
        "pinning",
        "topstitch pin recipes/app.yaml deploy/",
        "topstitch pin recipes/app.yaml deploy/ --previous",
    ),
)
@click.argument("paths", metavar="RECIPE FILE...", nargs=-1, required=True, type=output.PATH)
@click.option(
    "--check",
    is_flag=True,
    help="Change nothing; exit 1 if a file would change, or if a run that writes would stop.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Change nothing; show the diff. It has no context lines and shows other settings "
    "as ***, since they may be secrets.",
)
@click.option(
    "--replace-base",
    is_flag=True,
    help="Also move references to a base that the recipe patches or once patched. Other "
    "versions of that repository stay, with a warning.",
)
@click.option(
    "--previous",
    is_flag=True,
    help="Go back to what the repository had before its last promotion, or else to the "
    "publication before the newest. A second run goes no further back.",
)
@click.option(
    "--to",
    metavar="NAME",
    help="Pin this published tag or digest, or the newest image on this base; by default the "
    "newest publication.",
)
@click.option(
    "--as",
    "repository",
    metavar="REPOSITORY",
    help="Write this repository, such as production's, which must hold the digest; by "
    "default the recipe's image. References to the recipe's image move to it too.",
)
@click.option("--untested", is_flag=True, help="Accept a digest that was published untested.")
@click.option("--unverified", is_flag=True, help="Pin a deployment that cannot be rendered here.")
@click.option(
    "--offline", is_flag=True, help="Trust the lock, and ask no registry to confirm the digest."
)
@click.option(
    "--resolve",
    is_flag=True,
    help="Take no recipe; give each image without a digest the one that its tag has now in "
    "the registry.",
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help="Leave out files or folders whose path is this or ends with it; repeatable.",
)
@click.option(
    "-f",
    "--values",
    multiple=True,
    type=output.PATH,
    help="Render Helm charts with this values file too; repeatable.",
)
@click.option(
    "--chart", type=output.PATH, help="Render values files that lie outside a chart with this one."
)
@click.option(
    "--env-file",
    "env_files",
    multiple=True,
    type=output.PATH,
    help="Read Compose's variables from this file; by default from .env.",
)
@output.json_option
def command(
    paths: tuple[Path, ...],
    check: bool,
    dry_run: bool,
    replace_base: bool,
    previous: bool,
    to: str | None,
    repository: str | None,
    untested: bool,
    unverified: bool,
    offline: bool,
    resolve: bool,
    as_json: bool,
    **scope: Any,
) -> int:
    """Write the published digest into deployment files.

    Reads Compose, Kubernetes, Kustomize, Helm values, Dockerfiles, Quadlet and systemd units and
    .env files, and folders of them. Only the image reference changes. Helm, Kustomize and Compose
    render the result first, and a pin that would not take effect is refused. So is a run that
    leaves another place that decides the image, such as a script or an override.
    """
    from topstitch.report.pins import pinning_error, pinning_json, pinning_text
    from topstitch.report.problems import error_text
    from topstitch.workflows import pin as workflow

    write, progress = not (check or dry_run), stderr_progress()
    if resolve:
        if replace_base or previous or to or repository or untested or offline:
            raise click.UsageError("--resolve takes no recipe, nor the options that go with one.")
        pinning = workflow.resolve(
            paths, unverified=unverified, write=write, progress=progress, **scope
        )
    elif len(paths) < 2:
        raise click.UsageError("Name the recipe, then at least one deployment file or folder.")
    else:
        pinning = workflow.pin(
            paths[0],
            paths[1:],
            repository=repository,
            to=to,
            previous=previous,
            replace_base=replace_base,
            untested=untested,
            unverified=unverified,
            write=write,
            offline=offline,
            progress=progress,
            **scope,
        )
    if error := pinning_error(pinning):
        click.echo(error_text(error), err=True)
    if as_json:
        output.print_json(pinning_json(pinning) | ({"diff": pinning.diff} if dry_run else {}))
    elif dry_run and pinning.changed:
        click.echo(printable(pinning.diff), nl=False)
    else:
        click.echo(pinning_text(pinning))
    return int(error is not None or (check and pinning.changed))

from dataclasses import asdict

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command(
    "diff",
    epilog=epilog(
        "find-a-regression",
        "topstitch diff recipes/app.yaml",
        "topstitch diff --from acme/vllm:v1 --to acme/vllm:v2 vllm/envs.py",
    ),
)
@click.argument("arguments", metavar="RECIPE | --from IMAGE --to IMAGE [PATH]...", nargs=-1)
@click.option("--from", "old", metavar="IMAGE", help="Take this as the earlier of two images.")
@click.option("--to", "new", metavar="IMAGE", help="Take this as the later of two images.")
@click.option(
    "--platform",
    metavar="OS/ARCH",
    help="Compare the images for this platform; by default the first that both have.",
)
@output.json_option
def command(
    arguments: tuple[str, ...],
    old: str | None,
    new: str | None,
    platform: str | None,
    as_json: bool,
) -> None:
    """Show what a recipe changes, or what differs between two images.

    Two images are compared by their config and packages, and by the text of each PATH: an
    absolute path, a path that starts with a Python package, or a distribution.
    """
    from topstitch.report.differences import difference_text, vendor_changes_text
    from topstitch.workflows.diff import diff, diff_images

    if old is not None and new is not None:
        changes = diff_images(old, new, arguments, platform=platform, progress=stderr_progress())
        results, text = [asdict(changes)], vendor_changes_text(changes)
    elif len(arguments) == 1 and old is new is platform is None:
        differences = diff(arguments[0], progress=stderr_progress())
        results, text = (
            list(map(asdict, differences)),
            "\n\n".join(map(difference_text, differences)),
        )
    else:
        raise click.UsageError("Name one recipe, or two images with --from and --to.")
    if as_json:
        output.print_json({"results": results})
    else:
        click.echo(text)

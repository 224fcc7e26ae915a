import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command(
    "inspect",
    epilog=epilog("publishing", "topstitch inspect registry.example.com/serving/app:stable"),
)
@click.argument("image")
@output.json_option
def command(image: str, as_json: bool) -> int:
    """Show an image's base, patches and tests.

    IMAGE is in a registry, or is oci:DIR[:TAG]. No recipe is needed. The exit code is 1 if
    layers that another tool added have replaced a patched file.
    """
    from topstitch.report.inspection import inspection_json, inspection_text
    from topstitch.workflows.inspect import inspect

    inspection = inspect(image, progress=stderr_progress())
    if as_json:
        output.print_json(inspection_json(inspection))
    else:
        click.echo(inspection_text(inspection))
    return inspection.exit_code

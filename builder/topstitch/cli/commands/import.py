from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.report.terminal import stderr_progress


@click.command("import")
@click.argument("image", required=False)
@click.option("--base", metavar="BASE", help="The image that IMAGE was built on.")
@click.option(
    "--compose", multiple=True, type=output.PATH, metavar="FILE", help="A Compose file; repeatable."
)
@click.option("--service", metavar="NAME", help="Which of its services, if it has several.")
@click.option("--env-file", type=output.PATH, metavar="FILE", help="In place of its .env.")
@click.option("--platform", metavar="OS/ARCH", help="Which of several; by default linux/amd64.")
@click.option(
    "-o", "--output", "file", type=output.PATH, metavar="FILE", help="By default recipes/NAME.yaml."
)
@output.json_option
def command(
    image: str | None,
    base: str | None,
    compose: tuple[Path, ...],
    service: str | None,
    env_file: Path | None,
    platform: str | None,
    file: Path | None,
    as_json: bool,
) -> int:
    """Write a recipe and patches from an image, or from a Compose service.

    Give IMAGE and --base, or --compose. The recipe is then built, without Docker, and its files
    are compared with the original's; exit code 1 says that some differ.
    """
    from topstitch.report.importing import import_text
    from topstitch.workflows.importing import import_compose, import_image

    progress = stderr_progress()
    if compose:
        result = import_compose(
            compose,
            service=service,
            image=image,
            base=base,
            env_file=env_file,
            output=file,
            platform=platform,
            progress=progress,
        )
    elif image and base and not (service or env_file):
        result = import_image(image, base=base, output=file, platform=platform, progress=progress)
    else:
        raise click.UsageError("Give IMAGE --base BASE, or --compose FILE [--service NAME].")
    if as_json:
        output.print_json(asdict(result))
    else:
        click.echo(import_text(result))
    return result.exit_code

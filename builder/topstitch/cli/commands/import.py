from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command(
    "import",
    epilog=epilog(
        "move-in",
        "topstitch import acme/vllm:ours --base vllm/vllm-openai:v0.25.1",
        "topstitch import --compose compose.yaml --service vllm",
    ),
)
@click.argument("image", required=False)
@click.option(
    "--base",
    metavar="BASE",
    help="Take this as the image that IMAGE was built on. With a folder, keep only the services "
    "that run it.",
)
@click.option(
    "--compose",
    multiple=True,
    type=output.PATH,
    metavar="FILE|FOLDER",
    help="Read this Compose file (repeatable), or every service below this folder.",
)
@click.option("--service", metavar="NAME", help="Import this service, if there are several.")
@click.option(
    "--env-file",
    type=output.PATH,
    metavar="FILE",
    help="Read Compose's variables from this file; by default from each project's .env.",
)
@click.option(
    "--include",
    multiple=True,
    metavar="GLOB|NAME",
    help="Take this path or setting although it looks like a secret or a cache; repeatable.",
)
@click.option("--platform", metavar="OS/ARCH", help="Import this platform; by default linux/amd64.")
@click.option(
    "-o",
    "--output",
    "file",
    type=output.PATH,
    metavar="PATH",
    help="Write the recipe here; by default to recipes/NAME.yaml, or recipes/ for a folder.",
)
@output.json_option
def command(
    image: str | None,
    base: str | None,
    compose: tuple[Path, ...],
    service: str | None,
    env_file: Path | None,
    include: tuple[str, ...],
    platform: str | None,
    file: Path | None,
    as_json: bool,
) -> int:
    """Write a recipe and patches from an image, or from Compose services.

    Give IMAGE and --base, or --compose. Start-up scripts are run in Docker, without a network.
    Exit code 1 says that the recipe would run other code than the original, or fail `check`.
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
            include=include,
            progress=progress,
        )
    elif image and base and not (service or env_file):
        result = import_image(
            image, base=base, output=file, platform=platform, include=include, progress=progress
        )
    else:
        raise click.UsageError("Give IMAGE --base BASE, or --compose FILE [--service NAME].")
    if as_json:
        output.print_json(asdict(result))
    else:
        click.echo(import_text(result))
    return result.exit_code

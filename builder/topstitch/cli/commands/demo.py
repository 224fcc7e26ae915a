import shutil
import sys
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command("demo", epilog=epilog("tutorial", "topstitch demo"))
@click.argument("folder", metavar="[DIR]", type=output.PATH, default="topstitch-demo")
@output.json_option
def command(folder: Path, as_json: bool) -> int:
    """Run the whole job on a small base that needs no registry.

    It makes the base from this machine's Python, and leaves the project in DIR, by default
    topstitch-demo. Without Docker, it skips the tests.
    """
    from topstitch.report.demo import demo_text
    from topstitch.report.problems import error_text
    from topstitch.workflows.demo import demo

    story = demo(folder, progress=stderr_progress())
    if as_json:
        return output.print_results([story.result], as_json)
    click.echo(demo_text(story, "topstitch" if shutil.which("topstitch") else sys.argv[0]))
    if story.result.error:
        click.echo(error_text(story.result.error), err=True)
    return story.result.exit_code

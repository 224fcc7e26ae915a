from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.report.terminal import stderr_progress


@click.command("verify", epilog=epilog("publishing", "topstitch verify recipes/app.yaml"))
@output.recipes_argument
@output.json_option
def command(recipes: tuple[Path, ...], as_json: bool) -> int:
    """Rebuild from the lock and compare with the published digest.

    Needs no Docker and writes nothing. A recipe with `run` steps cannot be verified.
    """
    from topstitch.report.problems import error_text
    from topstitch.report.verification import verification_text, verifications_json
    from topstitch.workflows.verify import verify

    verifications = verify(recipes, progress=stderr_progress())
    for verification in verifications:
        if not as_json or verification.exit_code:
            click.echo(verification_text(verification), err=as_json)
        if verification.rebuild.error:
            click.echo(error_text(verification.rebuild.error), err=True)
    if as_json:
        output.print_json(verifications_json(verifications))
    return next((each.exit_code for each in verifications if each.exit_code), 0)

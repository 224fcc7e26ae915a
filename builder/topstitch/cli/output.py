"""Options and printing that commands share."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from topstitch.errors import InputError, OutsideError

if TYPE_CHECKING:
    from topstitch.results.build import Result

PATH = click.Path(path_type=Path)

recipe_argument = click.argument("recipe", type=PATH)
recipes_argument = click.argument(
    "recipes", metavar="RECIPE...", nargs=-1, required=True, type=PATH
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
locked_option = click.option(
    "--locked", is_flag=True, help="Refuse a base or a wheel that the lock does not record."
)


def _checked_junit(
    context: click.Context, option: click.Parameter, file: Path | None
) -> Path | None:
    """Refuse a `--junit` path that holds anything but an earlier report."""
    if file:
        from topstitch.report.junit_file import require_replaceable

        require_replaceable(file)
    return file


junit_option = click.option(
    "--junit",
    type=PATH,
    callback=_checked_junit,
    metavar="FILE",
    help="Write each patch and test to this file as a JUnit test case.",
)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_results(results: Sequence["Result"], as_json: bool, junit: Path | None = None) -> int:
    """Return the exit code: that of the first result that is not fine."""
    from topstitch.report.junit_file import write_junit
    from topstitch.report.problems import error_text
    from topstitch.report.results import finding_text, result_text, results_json, results_junit

    try:
        if junit:
            write_junit(junit, results_junit(results))
    except (OSError, InputError) as failure:
        # The results are still told: an image may have been published.
        unwritten = OutsideError.from_os(failure) if isinstance(failure, OSError) else failure
        results = [replace(result, error=result.error or unwritten) for result in results]
    for result in results:
        if not as_json or result.has_failure:
            click.echo(result_text(result), err=as_json)
        else:
            for finding in (*result.findings, *(f for p in result.patches for f in p.findings)):
                click.echo(finding_text(finding), err=True)
        if result.error:
            click.echo(error_text(result.error), err=True)
    if as_json:
        print_json(results_json(results))
    return next((result.exit_code for result in results if result.exit_code), 0)

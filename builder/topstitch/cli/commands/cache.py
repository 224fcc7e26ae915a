import click

from topstitch.cli import output
from topstitch.cli.help import epilog


@click.command("cache", epilog=epilog("performance", "topstitch cache prune --to 1GB"))
@click.argument("action", type=click.Choice(["show", "prune", "clear"]), default="show")
@click.option(
    "--to",
    metavar="SIZE",
    help="With prune, leave this much, such as 500MB; by default the cache's limit.",
)
@output.json_option
def command(action: str, to: str | None, as_json: bool) -> int:
    """Show the cache, prune its oldest entries, or clear it."""
    from topstitch.report.caching import usage_json, usage_text
    from topstitch.store.cache import parse_size
    from topstitch.workflows.cache import cache_usage, prune_cache

    if to is not None and action != "prune":
        raise click.UsageError("--to goes with `topstitch cache prune`.")
    size = 0 if action == "clear" else None if to is None else parse_size(to, "--to")
    usage = cache_usage() if action == "show" else prune_cache(to=size)
    if as_json:
        output.print_json(usage_json(usage))
    else:
        click.echo(usage_text(usage, pruned=action != "show"))
    return 0

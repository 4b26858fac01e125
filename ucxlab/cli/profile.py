"""`ucxlab profile`."""

from pathlib import Path

import click


@click.command("profile")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--by", type=click.Choice(["site", "name", "region", "process"]), default="site", show_default=True
)
@click.option(
    "--rows", type=click.IntRange(0), default=20, show_default=True, help="The costliest so many; 0 for all."
)
def command(folder: Path, by: str, rows: int) -> None:
    """Show where the time in MPI and UCX went: by line of the program, call, region or process."""
    from ucxlab import Error, load
    from ucxlab.cli._profiles import listing
    from ucxlab.cli._tables import account

    trace = load(folder)
    if len(levels := trace.processes["level"]) and (levels == "counts").all():
        raise Error("Level counts keeps no times. Record with --level profile or --level events.")
    click.echo(listing(trace.profile(by), by, rows))
    if not (coverage := trace.coverage()).whole:
        click.echo("\n" + account(coverage))

"""`ucxlab diff`."""

import sys
from pathlib import Path

import click


@click.command("diff")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@click.option(
    "--by",
    type=click.Choice(["site", "name", "region", "process"]),
    help="Put the two profiles side by side instead.",
)
def command(a: Path, b: Path, by: str | None) -> None:
    """Show what changed from trace A to trace B: version, settings, transport and protocol by size, timing, sites.

    What differs between any two runs of one program is left out.
    """
    from ucxlab import diff, load
    from ucxlab.analysis.diff import not_compared
    from ucxlab.cli._profiles import side_by_side
    from ucxlab.cli._tables import table

    traces = load(a), load(b)
    if by:
        click.echo(side_by_side(diff(*traces, by=by)))
        return
    changes = diff(*traces)
    click.echo("No differences." if changes.empty else table(changes, widest=sys.maxsize))
    if left_out := not_compared(*traces):
        click.echo(left_out)
    if (changes["kind"] == "time").any():
        click.echo(
            "\nTimes are medians of one run each, so only large changes show. A sweep gives intervals."
        )

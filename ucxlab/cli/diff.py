"""`ucxlab diff`."""

import sys
from pathlib import Path

import click


@click.command("diff")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
def command(a: Path, b: Path) -> None:
    """Show what changed from trace A to trace B: version, settings, transport and protocol by size, timing.

    What differs between any two runs of one program is left out.
    """
    from ucxlab import diff, load
    from ucxlab.analysis.diff import not_compared
    from ucxlab.cli._tables import table

    traces = load(a), load(b)
    changes = diff(*traces)
    click.echo("No differences." if changes.empty else table(changes, widest=sys.maxsize))
    if left_out := not_compared(*traces):
        click.echo(left_out)
    if (changes["kind"] == "time").any():
        click.echo(
            "\nTimes are medians of one run each, so only large changes show. A sweep gives intervals."
        )

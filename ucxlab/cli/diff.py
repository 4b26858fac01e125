"""`ucxlab diff`."""

from pathlib import Path

import click


@click.command("diff")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
def command(a: Path, b: Path) -> None:
    """Show what changed from trace A to trace B: version, settings, transport and protocol by size, timing."""
    from ucxlab import diff, load
    from ucxlab.cli._tables import table

    changes = diff(load(a), load(b))
    click.echo("No differences." if changes.empty else table(changes))
    if (changes["kind"] == "time").any():
        click.echo("\nTimes are medians of one run each. A sweep tells whether a change is beyond noise.")

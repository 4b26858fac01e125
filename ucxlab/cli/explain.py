"""`ucxlab explain`."""

from pathlib import Path

import click

_IDS_SHOWN = 6


@click.command("explain")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Say what slowed or stopped a traced program, with evidence and advice."""
    from ucxlab import load
    from ucxlab.cli._tables import printable

    trace = load(folder)
    findings = trace.findings()
    for kind, detail, advice, op_ids in findings.itertuples(index=False):
        click.secho(kind, bold=True)
        more = f" and {len(op_ids) - _IDS_SHOWN:,} more" if len(op_ids) > _IDS_SHOWN else ""
        evidence = [f"op_id {', '.join(map(str, op_ids[:_IDS_SHOWN]))}{more}"] if op_ids else []
        for text in (detail, f"Advice: {advice}", *evidence):
            click.echo(click.wrap_text(printable(text), 100, "  ", "  "))
        click.echo()
    if findings.empty:
        click.echo("No findings.")
    if (trace.processes["level"] == "counts").any():
        click.echo("Level counts can show backpressure only. Record with --level events for the other kinds.")

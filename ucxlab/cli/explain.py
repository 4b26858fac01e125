"""`ucxlab explain`."""

from pathlib import Path

import click

_IDS_SHOWN = 6


@click.command("explain")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Say where a traced program's time went, and what slowed or stopped it."""
    from ucxlab import load
    from ucxlab.analysis.findings import for_reading
    from ucxlab.analysis.time_spent import time_spent
    from ucxlab.cli._tables import account, paragraph, printable

    trace = load(folder)
    coverage, findings = trace.coverage(), for_reading(trace)
    for heading, lines in time_spent(trace):
        click.secho(heading, bold=True)
        click.echo("\n".join(paragraph(line, "- ") for line in lines) + "\n")
    click.echo(account(coverage) + "\n")
    for kind, price, detail, advice, op_ids in findings[
        ["kind", "price", "detail", "advice", "op_ids"]
    ].values:
        click.secho(f"{kind}: {printable(price)}" if price else kind, bold=True)
        more = f" and {len(op_ids) - _IDS_SHOWN:,} more" if len(op_ids) > _IDS_SHOWN else ""
        evidence = [f"op_id {', '.join(map(str, op_ids[:_IDS_SHOWN]))}{more}"] if op_ids else []
        for text in (detail, f"Advice: {advice}", *evidence):
            click.echo(paragraph(text))
        click.echo()
    if findings.empty:
        click.echo(coverage.without_findings)

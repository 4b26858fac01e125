"""`ucxlab show`."""

from pathlib import Path

import click

_SITES_SHOWN, _PROCESSES_SHOWN = 10, 32


@click.command("show")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Summarise a trace: where the time went, who ran, bytes by transport, and completion times."""
    from ucxlab import load
    from ucxlab.analysis import crowds
    from ucxlab.analysis.control import control_times
    from ucxlab.analysis.totals import has_only_totals
    from ucxlab.cli._profiles import listing
    from ucxlab.cli._tables import account, table

    trace = load(folder)
    processes = trace.processes
    click.echo(account(trace.coverage()) + "\n")
    if len(by_site := trace.profile()):
        click.echo(listing(by_site, "site", _SITES_SHOWN) + "\n")
        click.echo(listing(trace.profile("process"), "process", _PROCESSES_SHOWN) + "\n")
    each = processes[["process", "host", "pid", "rank", "ucx_version", "ended", "dropped", "command"]]
    click.echo(table(each if len(each) <= crowds.FEW else crowds.alike(processes).head(crowds.FEW)))
    if len(each) > crowds.FEW:
        click.echo("Processes that are alike share a row, the rarest first. `trace.processes` has them all.")
    totals = trace.counts.groupby(["transport", "device", "op", "method"], observed=True)
    click.echo("\nTransfers, headers included")
    click.echo(table(totals[["count", "nbytes", "no_resource"]].sum().reset_index()))
    if (processes["level"] == "counts").all():
        click.echo("\nLevel counts has no completion times. Record with --level events for those.")
    elif has_only_totals(trace):
        click.echo("\nOperations, and their times from call to completion, estimated from histograms")
        click.echo(table(trace.summary().drop(columns="estimated")))
    elif trace.count("ops"):
        click.echo("\nOperations, and their times from call to completion")
        click.echo(table(trace.summary()))
    else:
        from ucxlab.analysis.summary import times_in

        lacking = "UCP call that moves data" if len(trace.control) else "UCP call"
        click.echo(f"\nThe program made no {lacking}. Transfers' times from call to completion")
        click.echo(table(times_in(trace, "transfers", ["transport", "op", "method"])))
    if len(trace.control):
        click.echo("\nEndpoints, fences and memory mappings")
        click.echo(table(control_times(trace.control)))

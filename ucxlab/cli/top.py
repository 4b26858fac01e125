"""`ucxlab top`."""

import sys
import time
import warnings
from pathlib import Path

import click

from ucxlab.errors import Error, TraceWarning
from ucxlab.trace.record import manifest

_PATIENCE_S = 10


@click.command("top")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "-d", "--interval", type=click.FloatRange(0.05, 3600), default=1.0, show_default=True, help="Seconds."
)
@click.option("-n", "--count", type=click.IntRange(1), help="Stop after this many views.")
def command(folder: Path, interval: float, count: int | None) -> None:
    """Watch a program that is being recorded: its rates and its oldest open operations. Ends when it does."""
    from ucxlab.analysis.live import Watcher
    from ucxlab.cli._tables import account, table

    if interval != interval:
        raise Error("The interval is a number of seconds.")
    # The program may not have reached its first use of UCX yet.
    prefix, deadline = manifest.read_run(folder) + "-", time.monotonic() + _PATIENCE_S
    while not manifest.files(folder, prefix) and time.monotonic() < deadline:
        time.sleep(0.1)
    warnings.simplefilter("ignore", TraceWarning)  # each view states its coverage
    watcher = Watcher(folder)
    view, shown = watcher.look(), 0
    try:
        while shown != count:
            if (view.processes["ended"] == "running").any():
                time.sleep(interval)
                view = watcher.look()
            if sys.stdout.isatty():
                click.clear()
            click.echo(account(view.coverage) + "\n")
            rates = [
                "process",
                "transport",
                "op",
                "method",
                "count_per_s",
                "nbytes_per_s",
                "no_resource_per_s",
            ]
            click.echo(
                table(view.processes[["process", "host", "pid", "rank", "ended", "dropped", "command"]], 40)
            )
            click.echo("\n" + table(view.rates[[*rates, "count", "nbytes"]]))
            click.echo(
                "\nOldest open operations\n" + (table(view.oldest) if len(view.oldest) else "none") + "\n"
            )
            shown += 1
            if not (view.processes["ended"] == "running").any():
                break
    except KeyboardInterrupt:
        pass

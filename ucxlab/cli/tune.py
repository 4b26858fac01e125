"""`ucxlab tune`."""

from typing import Any

import click


@click.command()
@click.option("--transport", metavar="T", help="Such as cma or tcp. With --trace, that program's main one.")
@click.option("--workload", metavar="W", default="tag_latency", show_default=True)
@click.option("--sizes", metavar="S", help="Such as 16k..128k.  [default: 8..4MiB, or the trace's]")
@click.option("--trace", metavar="DIR", type=click.Path(), help="Weight sizes by this program's messages.")
@click.option("--buffers", metavar="B", help="malloc (the default), ucx, malloc-fresh or ucx-fresh.")
@click.option("--repeats", metavar="N", help="Processes per point.  [default: 5]")
@click.option("--duration", metavar="TIME", help="Timed part of each run.  [default: 30ms]")
@click.option("--launcher", metavar="CMD", help="Start the two sides with this mpirun or srun.")
@click.option("--address", metavar="HOST", help="Where launched workers reach this host.")
@click.option("-o", "--out", metavar="DIR", type=click.Path(), help="Keep the measurements here.")
def command(trace: str | None, **options: Any) -> None:
    """Find UCX settings that beat the defaults.

    Standard output holds only export lines, so that `eval "$(ucxlab tune ...)"` applies them. The evidence
    goes to standard error.
    """
    import ucxlab

    tuning = ucxlab.tune(trace=ucxlab.load(trace) if trace else None, progress=True, **options)
    click.echo(tuning, err=True)
    click.echo(tuning.exports(), nl=False)

"""`ucxlab tune`."""

from typing import Any

import click


@click.command()
@click.option("--transport", metavar="T", help="Such as cma or tcp. With --trace, that program's main one.")
@click.option("--workload", metavar="W", default="tag_latency", show_default=True)
@click.option("--sizes", metavar="S", help="Such as 16k..128k.  [default: 8..4MiB, or the trace's]")
@click.option("--trace", metavar="DIR", type=click.Path(), help="Use this run's messages, UCX and settings.")
@click.option("--ucx", metavar="PREFIX", help="The UCX to measure, or 'default'.  [default: the trace's]")
@click.option("--set", "fixed", metavar="NAME=VALUE", multiple=True, help="A UCX setting to hold fixed.")
@click.option("--buffers", metavar="B", help="malloc (the default), ucx, malloc-fresh or ucx-fresh.")
@click.option("--repeats", metavar="N", help="Processes per point.  [default: 5]")
@click.option("--duration", metavar="TIME", help="Timed part of each run.  [default: 30ms]")
@click.option("--launcher", metavar="CMD", help="Start the two sides with this mpirun or srun.")
@click.option("--address", metavar="HOST", help="Where launched workers reach this host.")
@click.option("-o", "--out", metavar="DIR", type=click.Path(), help="Keep the measurements here.")
def command(fixed: tuple[str, ...], **options: Any) -> None:
    """Find UCX settings that beat the defaults.

    Standard output holds only export lines, so that `eval "$(ucxlab tune ...)"` applies them. The evidence
    goes to standard error.
    """
    import ucxlab

    if malformed := [each for each in fixed if "=" not in each]:
        raise ucxlab.Error(f"--set {malformed[0]} has no value. Write it as in --set RKEY_PTR_SEG_SIZE=64k.")
    tuning = ucxlab.tune(config=dict(each.split("=", 1) for each in fixed), progress=True, **options)
    click.echo(tuning, err=True)
    click.echo(tuning.exports(), nl=False)

"""`ucxlab tune`."""

import os
from typing import Any

import click
from click.core import ParameterSource

_FOR_A_COMMAND = ("pattern", "input", "timeout")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--transport", metavar="T", help="Such as cma or tcp. With --trace, that program's main one.")
@click.option("--workload", metavar="W", default="tag_latency", show_default=True)
@click.option("--sizes", metavar="S", help="Such as 16k..128k.  [default: 8..4MiB, or the trace's]")
@click.option("--trace", metavar="DIR", type=click.Path(), help="Use this run's messages, UCX and settings.")
@click.option("--ucx", metavar="PREFIX", help="The UCX to measure, or 'default'.  [default: the trace's]")
@click.option("--set", "fixed", metavar="NAME=VALUE", multiple=True, help="A UCX setting to hold fixed.")
@click.option("--buffers", metavar="B", help="malloc (the default), ucx, malloc-fresh or ucx-fresh.")
@click.option("--repeats", metavar="N", help="Processes per point, or runs per candidate.  [default: 5]")
@click.option("--duration", metavar="TIME", help="Timed part of each run.  [default: 30ms]")
@click.option("--launcher", metavar="CMD", help="Start the two sides with this mpirun or srun.")
@click.option("--address", metavar="HOST", help="Where launched workers reach this host.")
@click.option("-o", "--out", metavar="DIR", type=click.Path(), help="Keep the measurements here.")
@click.option(
    "--pattern", metavar="REGEX", help="Minimise this figure in COMMAND's output, not its wall time."
)
@click.option("--input", metavar="FILE", type=click.Path(), help="Standard input for each run of COMMAND.")
@click.option("--timeout", metavar="TIME", help="The longest that a run of COMMAND may take.  [default: 1h]")
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND [ARG]...]")
def command(program: tuple[str, ...], **options: Any) -> None:
    """Find UCX settings that beat the defaults, for a COMMAND, which is run many times, or for one workload.

    Standard output holds only export and unset lines, so that `eval "$(ucxlab tune ...)"` applies them. The
    evidence goes to standard error.
    """
    import ucxlab

    context = click.get_current_context()
    taken = {*_FOR_A_COMMAND, "trace", "repeats"} if program else options.keys() - _FOR_A_COMMAND
    for option in context.command.params:
        name = str(option.name)
        if name in options.keys() - taken and context.get_parameter_source(name) != ParameterSource.DEFAULT:
            raise ucxlab.Error(
                f"{option.opts[-1]} is for tuning a workload, and not for a command. Leave out one of them."
                if program
                else f"{option.opts[-1]} needs a command, as in `ucxlab tune -- mpirun -n 4 ./app`."
            )
    options = {name: options[name] for name in taken}
    if program:
        # `< file` is opened afresh for each run.
        options["input"] = options["input"] or ("/dev/stdin" if os.path.isfile("/dev/stdin") else None)
        tuning: Any = ucxlab.tune_command(program, progress=True, **options)
    else:
        fixed = options.pop("fixed")
        if malformed := [each for each in fixed if "=" not in each]:
            raise ucxlab.Error(
                f"--set {malformed[0]} has no value. Write it as in --set RKEY_PTR_SEG_SIZE=64k."
            )
        tuning = ucxlab.tune(config=dict(each.split("=", 1) for each in fixed), progress=True, **options)
    click.echo(tuning, err=True)
    click.echo(tuning.exports(), nl=False)

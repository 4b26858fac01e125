"""`ucxlab record`."""

import os
import shlex
import sys
from pathlib import Path

import click

from ucxlab.trace.record import launch, options, signals


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Trace folder."
)
@click.option(
    "--level",
    type=click.Choice(options.LEVELS, case_sensitive=False),
    default="events",
    show_default=True,
    help="In constant space, counts keeps totals of packets, and profile also those of calls, with times.",
)
@click.option("--max-size", default="1GiB", show_default=True, help="Cap on each process's events.")
@click.option(
    "--keep",
    type=click.Choice(options.KEEPS, case_sensitive=False),
    default="first",
    show_default=True,
    help="Which events to keep within the cap. Open operations are always kept.",
)
@click.option("--stacks", type=int, default=0, metavar="DEPTH", help="Record so many callers of each site.")
@click.option("--overwrite", is_flag=True, help="Replace a trace that is in DIR already.")
@click.option(
    "--print-env", is_flag=True, help="Run nothing, and print the variables that make a job record to DIR."
)
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND [ARG]...")
def command(
    out: Path,
    level: str,
    max_size: str,
    keep: str,
    stacks: int,
    overwrite: bool,
    print_env: bool,
    program: tuple[str, ...],
) -> None:
    """Trace any program and its children, and exit as it does.

    Put it before mpirun to trace one host, or after mpirun or srun to trace every rank into a shared DIR.
    """
    from ucxlab.units import parse_size

    if print_env == bool(program):
        raise click.UsageError("Give either a command to run, after --, or --print-env.")
    size = parse_size(max_size)
    if print_env:
        for name, value in launch.prepare(out, level, size, overwrite, keep, stacks).items():
            click.echo(os.fsencode(f"export {name}={shlex.quote(value)}"))
        return
    exiting = click.get_current_context().ensure_object(dict).get("exiting", False)
    try:
        outcome = launch.run(program, out, level, size, overwrite, keep, stacks, exiting=exiting)
    except launch.CannotRun as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.returncode)
    if outcome.files and level != "counts":
        from ucxlab.trace.format.run import store_names

        store_names(outcome.files)
    if outcome.remark:
        click.echo(f"ucxlab: {outcome.remark}", err=True)
    sys.exit(signals.exit_like(outcome.returncode))

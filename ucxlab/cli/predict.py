"""`ucxlab predict`."""

import warnings
from pathlib import Path

import click

_CALLS_SHOWN = 8


@click.command("predict")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--sweep", metavar="DIR", type=click.Path(path_type=Path), help="Use this sweep's curves.")
@click.option("--transport", metavar="T", help="The sweep's transport to predict on.")
@click.option("--where", metavar="AXIS=VALUE", multiple=True, help="Choose among the sweep's other axes.")
@click.option("--ideal", is_flag=True, help="Let messages take no time.")
@click.option(
    "--extra-latency", metavar="TIME", default="0ns", help="Add this, such as 2us, to every packet."
)
def command(
    folder: Path,
    sweep: Path | None,
    transport: str | None,
    where: tuple[str, ...],
    ideal: bool,
    extra_latency: str,
) -> None:
    """Say how long a traced run would take on another transport or network."""
    from ucxlab import Error, TraceWarning, load, load_results
    from ucxlab.analysis.sites import name_sites
    from ucxlab.cli._tables import paragraph, printable, table
    from ucxlab.units import parse_time

    if sweep and ideal:
        raise Error("--sweep and --ideal are two different networks. Give one.")
    if (transport or where) and not sweep:
        raise Error("--transport and --where choose among a sweep's curves. Name the sweep with --sweep DIR.")
    if malformed := [each for each in where if "=" not in each]:
        raise Error(f"--where {malformed[0]} has no value. Write it as in --where RNDV_THRESH=inf.")
    chosen = dict(each.split("=", 1) for each in where) | ({"transport": transport} if transport else {})
    if taken := chosen.keys() & {"network", "extra_latency_ns", "self"}:
        raise Error(f"A sweep has no axis {taken.pop()!r}. Give one such as --where RNDV_THRESH=inf.")
    late, trace = parse_time(extra_latency), load(folder)
    network = load_results(sweep) if sweep else "ideal" if ideal else None
    with warnings.catch_warnings(action="ignore", category=TraceWarning):
        prediction = trace.predict(network, extra_latency_ns=late, **chosen)
    click.echo("\n".join(map(printable, prediction.headline.splitlines())))
    if len(calls := prediction.calls.head(_CALLS_SHOWN)):
        shown = calls.assign(site=name_sites(calls["site"], trace.sites))
        click.echo("\nThe calls that would change most, summed over processes:")
        click.echo(table(shown.rename(columns={"total_ns": "predicted_ns"})))
    for title, lines in (("Assumed", prediction.assumptions), ("Doubtful", prediction.caveats)):
        if lines:
            click.echo("\n".join([f"\n{title}:", *(paragraph(line, "- ") for line in lines)]))

"""`ucxlab demo`."""

import itertools
from pathlib import Path

import click

_WORKLOADS = ("tag_latency", "am_latency", "put_bandwidth", "get_bandwidth")
_SIZES = (8, "4k", "64k", "2M")


@click.command()
@click.option(
    "-o", "--out", metavar="DIR", type=click.Path(path_type=Path), help="[default: a new ucxlab-demo folder]"
)
def command(out: Path | None) -> None:
    """Compare this machine's transports in a short sweep, and show what UCX did on each."""
    from matplotlib.figure import Figure

    import ucxlab
    from ucxlab.api.sweep import run
    from ucxlab.experiments.results import text
    from ucxlab.experiments.run.sweep import warn_about
    from ucxlab.experiments.spec.arguments import make_spec

    out = out or _unused_folder()
    spec = make_spec({"workloads": _WORKLOADS, "sizes": _SIZES, "repeats": 3, "duration": 0.01})
    results = run(spec, out, progress=True)
    click.echo(text.summary_text(results))
    warn_about(results)
    if "ok" not in set(results.frame["status"]):
        raise ucxlab.Error("No point could run; the reasons are above. `ucxlab info` shows what UCX finds.")

    figure = Figure()
    results.plot(figure=figure)
    figure.savefig(out / "plot.png", dpi=150)
    report = ucxlab.report(results, out / "report.html")
    click.echo(
        f"\nPlot:    {out / 'plot.png'}\nReport:  {report}\nResults: ucxlab.load_results({str(out)!r})"
    )


def _unused_folder() -> Path:
    names = itertools.chain(["ucxlab-demo"], (f"ucxlab-demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())

"""`ucxlab demo`."""

import itertools
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ucxlab.api.results import Results
    from ucxlab.api.trace import Trace

_WORKLOADS = ("tag_latency", "am_latency", "put_bandwidth", "get_bandwidth")
_SIZES = (8, "4k", "64k", "2M")
_PROGRAM = "uneven.py"


@click.command()
@click.option(
    "-o", "--out", metavar="DIR", type=click.Path(path_type=Path), help="[default: a new ucxlab-demo folder]"
)
def command(out: Path | None) -> None:
    """Compare this machine's transports in a short sweep, and explain why a small program waits."""
    from matplotlib.figure import Figure

    import ucxlab
    from ucxlab.api.sweep import run
    from ucxlab.cli._tables import paragraph
    from ucxlab.experiments.results import text
    from ucxlab.experiments.run.sweep import warn_about
    from ucxlab.experiments.spec.arguments import make_spec

    out = out or _unused_folder()
    spec = make_spec({"workloads": _WORKLOADS, "sizes": _SIZES, "repeats": 5, "duration": 0.005})
    results = run(spec, out, progress=True)
    click.echo(text.summary_text(results))
    warn_about(results)
    if "ok" not in set(results.frame["status"]):
        raise ucxlab.Error("No point could run; the reasons are above. `ucxlab info` shows what UCX finds.")

    figure = Figure()
    results.plot(figure=figure)
    figure.savefig(out / "plot.png", dpi=150)
    report = ucxlab.report(results, out / "report.html")
    program = out / _PROGRAM
    if not program.exists():
        program.write_bytes(files("ucxlab.datasets").joinpath(_PROGRAM).read_bytes())
    trace = ucxlab.run([sys.executable, program.absolute()], out / "uneven", overwrite=True, timeout=120)

    click.echo(
        f"\nPlot:    {out / 'plot.png'}\nReport:  {report}\nResults: ucxlab.load_results({str(out)!r})"
        f"\nTrace:   {out / 'uneven'}, of {program}; `ucxlab explain` says more\n"
    )
    click.secho("Verdict", bold=True)
    for line in (*_fastest(results), _longest_wait(trace)):
        click.echo(paragraph(line, "- "))


def _unused_folder() -> Path:
    names = itertools.chain(["ucxlab-demo"], (f"ucxlab-demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def _fastest(results: "Results") -> Iterator[str]:
    from ucxlab.units import format_size, format_time

    summary = results.summary().query("workload == 'tag_latency'")
    winners = results.fastest().query("workload == 'tag_latency'")
    for best in winners[winners["nbytes"].isin(winners["nbytes"].agg(["min", "max"]))].to_dict("records"):
        line = f"Between two processes, {format_size(best['nbytes'])} arrives soonest over {best['fastest']}"
        line += f", in {format_time(best['ns_per_op'])}."
        if best["tied"]:
            line += f" This short run cannot tell that from {' or '.join(best['tied'])}."
        worst = summary[summary["nbytes"] == best["nbytes"]].nlargest(1, "ns_per_op").iloc[0]
        if worst["transport"] not in (best["fastest"], *best["tied"]):
            line += f" Over {worst['transport']} it takes {worst['ns_per_op'] / best['ns_per_op']:.1f} times as long."
        yield line


def _longest_wait(trace: "Trace") -> str:
    from ucxlab.units import format_time

    late = trace.waits.query("state == 'late_sender'")
    sums = late.groupby(["process", "site", "cause_process"])["wait_ns"].sum().reset_index()
    if sums.empty:
        return f"No process of {_PROGRAM} was seen to wait for another."
    process, site, culprit, wait_ns = sums.nlargest(1, "wait_ns").iloc[0]
    split = trace.time_split().set_index("process")
    return (
        f"In {_PROGRAM}, process {process} waited {format_time(wait_ns)} at line "
        f"{trace.sites.set_index('site')['line'][site]} for messages that process {culprit} had not yet sent. "
        f"Moving data took it {format_time(split['transfer_ns'][process])}, so a faster transport "
        "would save little more than that. The cure is to share the work evenly."
    )

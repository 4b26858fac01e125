"""Plans and summaries as text for a terminal."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from ucxlab.experiments.results.tables import oversubscribed
from ucxlab.experiments.results.view import ResultsView
from ucxlab.experiments.spec.model import Spec
from ucxlab.experiments.spec.plan import passes_of
from ucxlab.experiments.spec.settings import meaning
from ucxlab.units import format_rate, format_size, format_time

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "nbytes": ("size", format_size),
    "ns_per_op": ("time/op", format_time),
    "bytes_per_s": ("bandwidth", format_rate),
    "messages_per_s": ("messages/s", "{:,.0f}".format),
    "overlap": ("overlap", "{:.0%}".format),
    "protocol": ("protocol", str),
    "carried_by": ("carried_by", str),
    **{name: (name, "{:g}".format) for name in ("am_zcopy", "put_zcopy", "get_zcopy", "rkey_ptr_segments")},
}


def summary_text(results: ResultsView) -> str:
    """A line per point, then the reason for each status other than ok."""
    summary = results.summary()
    if summary.empty:
        return "No point has finished."
    columns = {axis: (axis, str) for axis in results.axes} | _COLUMNS
    shown = pd.DataFrame(
        {
            heading: ["-" if pd.isna(value) else spell(value) for value in summary[name]]
            for name, (heading, spell) in columns.items()
            if name in summary
        }
    )
    shown["time/op"] += ["*" if unstable else " " for unstable in summary["unstable"]]
    crowded = oversubscribed(summary)
    if crowded.any():
        shown["time/op"] += ["!" if shared else " " for shared in crowded]
    failed = summary[summary["status"] != "ok"]
    if len(failed):
        shown["status"] = summary["status"]
    lines = [
        shown.to_string(index=False),
        "",
        "Times are medians. Counts are UCT calls or segments per operation.",
    ]
    if summary["unstable"].any():
        lines.append("* marks a time whose repeats disagree by more than 20%.")
    if crowded.any():
        lines.append(
            "! marks a time taken with more processes than cores: it shows the scheduler more than UCX."
        )
    reasons = failed.groupby(["status", "message"], observed=True).size()
    lines += [f"{status}, {count} point(s): {message}" for (status, message), count in reasons.items()]  # type: ignore[has-type,misc]
    return "\n".join(lines)


def plan_text(spec: Spec, points: int, done: int) -> str:
    """The same for every spelling of one spec."""
    lines = []
    for axis, values in spec.axes.items():
        spell: Callable[[Any], str] = _exact_size if axis == "nbytes" else meaning if axis.isupper() else str
        lines.append(f"{axis}: {', '.join(map(spell, values))}")
    runs = points * len(passes_of(spec))
    each = f"{spec.iterations} iterations" if spec.iterations else format_time(spec.duration * 1e9)
    traced = " and a traced pass" if spec.trace else ""
    lines.append(f"{points} points, each with {spec.repeats} repeats of {each}{traced}: {runs} runs")
    if done:
        lines.append(f"{done} of them are stored already")
    return "\n".join(lines)


def _exact_size(nbytes: int) -> str:
    return format_size(nbytes) if nbytes < 1024 or nbytes.bit_count() == 1 else f"{nbytes} B"

"""What a page says about a sweep."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ucxlab.experiments.results import ranks
from ucxlab.experiments.results.columns import CALLS
from ucxlab.experiments.results.stats import MUCH_CONTENTION
from ucxlab.experiments.results.tables import detoured, groups, oversubscribed, select
from ucxlab.experiments.results.view import ResultsView
from ucxlab.experiments.spec.transports import ALONE
from ucxlab.notebook.calls import Plot
from ucxlab.notebook.pages import Columns, Finding, Table, count, listed, table
from ucxlab.plot.columns import size_range
from ucxlab.plot.series import describe
from ucxlab.units import format_rate, format_size, format_time, plural

TITLE = "Sweep"
# A jump smaller than this is not worth a change of settings.
_JUMP = 1.2
# Between sizes further apart than this, the caches could explain it as well.
_WIDEST_STEP = 4
_UNDECIDED = {"within noise": "not told apart from", "too few repeats": "too few repeats to tell it from"}
_MOST_TIES = 5


def facts(results: ResultsView) -> list[str]:
    meta = results.meta
    versions = dict.fromkeys(build["version"] for build in meta["builds"].values())
    repeats = meta["spec"]["repeats"]
    found = [
        plural(len(meta["points"]), "point"),
        plural(repeats, "repeat") if isinstance(repeats, int) else f"repeats ({repeats})",
    ]
    return [*found, f"UCX {', '.join(versions)}", str(meta["machine"]["cpu"])]


def cautions(results: ResultsView) -> list[str]:
    """What limits the trust that the figures deserve."""
    summary = results.summary()
    found = [] if results.complete else ["The sweep is incomplete. Run it again on its folder to resume."]
    if failed := int((summary["status"] != "ok").sum()):
        found.append(f"{plural(failed, 'point')} failed or could not run here; see the status and message.")
    if contended := int((summary["contention"] > MUCH_CONTENTION).sum()):
        found.append(
            f"At {plural(contended, 'point')} a side waited long for its core, so the times are too high."
        )
    if crowded := int(oversubscribed(summary).sum()):
        found.append(
            f"At {plural(crowded, 'point')} processes shared a core, so the times show the scheduler more than UCX."
        )
    if unstable := int(summary["unstable"].sum()):
        found.append(f"Repeats disagree at {plural(unstable, 'point')}, marked unstable.")
    return found


def _series_axes(results: ResultsView) -> list[str]:
    return [axis for axis in results.axes if axis != "nbytes"]


def _name(row: Any, axes: list[str]) -> str:
    return describe(axes, [row[axis] for axis in axes])


def _figure(row: Any) -> str:
    rate = str(row["workload"]).endswith("bandwidth") and not pd.isna(row["bytes_per_s"])
    return format_rate(row["bytes_per_s"]) if rate else format_time(row["ns_per_op"])


def _fastest(results: ResultsView, summary: pd.DataFrame) -> Iterator[Finding]:
    """At each end of the sizes, the lowest median, and every point that `compare` does not call slower."""
    elsewhere = set(summary["point"][detoured(summary)])
    names = ranks.choices(results.axes)
    job = [axis for axis in _series_axes(results) if axis not in names]
    sentences = []
    for rows in groups(summary[summary["ns_per_op"].notna() & ~summary["transport"].isin(ALONE)], job):
        outer = rows[rows["nbytes"].isin([rows["nbytes"].min(), rows["nbytes"].max()])]
        ends = []
        for best, rivals in ranks.contests(outer, results.frame, ["nbytes"]):
            if not rivals:
                continue
            notes = [_figure(best)]
            if best["point"] in elsewhere:
                notes.append(f"carried by {best['carried_by']}")
            for verdict, wording in _UNDECIDED.items():
                if tied := [_name(each.point, names) for each in rivals if each.verdict == verdict]:
                    notes.append(f"{wording} {_some(tied)}")
            ends.append(f"at {format_size(best['nbytes'])}, {_name(best, names)} ({'; '.join(notes)})")
        if ends:
            sentences.append(f"{_name(rows.iloc[0], job)}: {'; '.join(ends)}.")
    if sentences:
        yield Finding(
            f"fastest between {'' if 'processes' in job else 'two '}processes", "\n".join(sentences), ""
        )


def _some(names: list[str]) -> str:
    more = [f"{len(names) - _MOST_TIES} more"] if len(names) > _MOST_TIES else []
    return " or ".join([*names[:_MOST_TIES], *more])


def fastest(results: ResultsView, limit: int, where: Mapping[str, Any] | None = None) -> Table:
    """The rows of `results.fastest(**where)` that have a rival."""
    summary, by = results.summary(), ranks.choices(results.axes)
    carriers = summary[detoured(summary)].set_index("point")["carried_by"]
    summary = select(summary, results.frame, results.axes, where or {})
    rows = ranks.fastest(summary, results.frame, results.axes, by)
    rows = rows[rows["runner_up"].notna()]
    words = [
        {
            "fastest": row["fastest"]
            + (f" (over {carriers[row['point']]})" if row["point"] in carriers else ""),
            "figure": _figure(row),
            "interval": None
            if pd.isna(row["confidence"])
            else f"{row['speedup_low']:.2f} to {row['speedup_high']:.2f}",
            "tied": "too few repeats" if row["verdict"] == "too few repeats" else _some(row["tied"]),
        }
        for row in rows.to_dict("records")
    ]
    job = [axis for axis in _series_axes(results) if axis not in by and rows[axis].notna().any()]
    worded = pd.DataFrame(words, rows.index, ["fastest", "figure", "interval", "tied"])
    columns: Columns = {
        **{f"job {axis}": axis for axis in job},
        "nbytes": ("size", format_size),
        "fastest": "fastest",
        "figure": ("median", format),
        "runner_up": "runner-up",
        "speedup": ("lead", "{:.2f}\N{MULTIPLICATION SIGN}".format),
        "interval": ("interval", format),
        "tied": "not told apart from",
    }
    shown = pd.concat(
        [rows[job].add_prefix("job "), rows[["nbytes", "runner_up", "speedup"]], worded], axis=1
    )
    note = "The lead is the runner-up's time over the fastest's."
    if rows["confidence"].notna().any():
        note += f" Its interval has a confidence of {math.floor(100 * rows['confidence'].min())}% or more."
    alone = summary["transport"].isin(ALONE)
    if alone.any() and not alone.all():
        note += f" Left out, as within one process: {', '.join(summary['transport'][alone].unique())}."
    return table("Fastest at each size", shown, columns, limit)._replace(note=note)


def _jumps(summary: pd.DataFrame, axes: list[str]) -> Iterator[Finding]:
    """A well-placed switch costs no more than the added bytes, and never makes a larger message faster."""
    found = []
    for curve in groups(summary[summary["protocol"].notna() & (summary["repeats"] > 2)], axes):
        for low, high in itertools.pairwise(curve.sort_values("nbytes").to_dict("records")):
            growth = high["nbytes"] / max(low["nbytes"], 1)
            early = high["ns_per_op_low"] / (low["ns_per_op_high"] * growth)
            late = low["ns_per_op_low"] / high["ns_per_op_high"]
            if low["protocol"] != high["protocol"] and growth <= _WIDEST_STEP and max(early, late) > _JUMP:
                ends = [
                    f"{format_time(end['ns_per_op'])} at {format_size(end['nbytes'])} ({end['protocol']})"
                    for end in (low, high)
                ]
                found.append((max(early, late), f"{_name(low, axes)}: {ends[0]}, but {ends[1]}."))
    if found:
        advice = "UCX may switch protocol at the wrong size here. The command ucxlab tune measures where it should."
        yield Finding("jump at a protocol switch", listed([text for _, text in sorted(found)[::-1]]), advice)


def _detours(summary: pd.DataFrame) -> Iterator[Finding]:
    other = summary[detoured(summary)]
    lines = [
        f"{plural(len(rows), 'point')} labelled {rows['transport'].iloc[0]} went over "
        f"{rows['carried_by'].iloc[0]} ({size_range(rows['nbytes'].min(), rows['nbytes'].max())})."
        for rows in groups(other, ["transport", "carried_by"])
    ]
    if lines:
        advice = "UCX also needs a second transport, and may prefer it. The column carried_by names it."
        yield Finding("carried by another transport", listed(lines), advice)


def _failures(summary: pd.DataFrame, axes: list[str]) -> Iterator[Finding]:
    for rows in groups(summary[summary["status"] != "ok"], ["status"]):
        lines = [
            f"{_name(same.iloc[0], axes)}, {size_range(same['nbytes'].min(), same['nbytes'].max())}: "
            f"{next(iter(same['message'].dropna()), 'no message')}"
            for same in groups(rows, axes)
        ]
        yield Finding(str(rows["status"].iloc[0]), listed(lines), "")


def findings(results: ResultsView) -> list[Finding]:
    summary, axes = results.summary(), _series_axes(results)
    return [
        *_fastest(results, summary),
        *_jumps(summary, axes),
        *_detours(summary),
        *_failures(summary, axes),
    ]


def tables(results: ResultsView, limit: int) -> list[Table]:
    """A row per curve, with its two ends."""
    axes, rows = _series_axes(results), []
    for curve in groups(results.summary(), axes):
        good = curve[curve["ns_per_op"].notna()].sort_values("nbytes")
        row = {axis: curve[axis].iloc[0] for axis in axes}
        if len(good):
            ends = (good.iloc[0], good.iloc[-1])
            row["first"], row["last"] = (f"{format_size(end['nbytes'])}: {_figure(end)}" for end in ends)
            row["last"] = row["last"] if len(good) > 1 else None
        used = " → ".join(name for name, _ in itertools.groupby(good["protocol"].dropna()))
        rows.append(row | {"protocols": used if len(good) else curve["status"].iloc[0]})
    columns = {axis: axis for axis in axes} | {
        "first": "smallest",
        "last": "largest",
        "protocols": "protocols",
    }
    return [table("Curves", pd.DataFrame(rows, columns=list(columns), dtype=object), columns, limit)]


def details(results: ResultsView, limit: int) -> list[Table]:
    summary, meta = results.summary(), results.meta
    summary["interval"] = [
        None if pd.isna(low) else f"{format_time(low)} to {format_time(high)}"
        for low, high in zip(summary["ns_per_op_low"], summary["ns_per_op_high"], strict=True)
    ]
    summary["note"] = summary["status"].astype(str).replace("ok", "") + summary["unstable"].map(
        {True: " unstable", False: ""}
    )
    points: Columns = {
        **{axis: axis for axis in _series_axes(results)},
        "nbytes": ("size", format_size),
        "ns_per_op": ("time", format_time),
        "interval": "interval",
        "bytes_per_s": ("bandwidth", format_rate),
        "protocol": "protocol",
        **{name: (name.replace("_", " "), count) for name in ("am_zcopy", "put_zcopy", "get_zcopy")},
        "rkey_ptr_segments": ("segments", count),
        "note": "note",
    }
    machine = {name: value for name, value in meta["machine"].items() if name != "hosts"}
    method = {
        **meta["spec"],
        "seed": meta["seed"],
        "created": meta["created"],
        **machine,
        **meta["environment"],
    }
    settings = pd.DataFrame(
        [
            (name, ", ".join(map(str, v)) if isinstance(v, list) else str(v))
            for name, v in method.items()
            if v
        ],
        columns=["name", "value"],
    )
    return [
        table("Every point", summary, points, limit),
        table("Method and machine", settings, {"name": "name", "value": "value"}, limit),
    ]


def plots(results: ResultsView) -> list[Plot]:
    summary = results.summary()
    varied = [axis for axis in results.axes if axis != "workload" and summary[axis].nunique() > 1]
    across = {} if "nbytes" in varied or not varied else {"x": varied[-1]}
    found = []
    for rows in groups(summary[summary["ns_per_op"].notna()], ["workload"]):
        only = {"workload": rows["workload"].iloc[0]} if summary["workload"].nunique() > 1 else {}
        found.append(Plot(None, only | across))
        if (rows[list(CALLS)] > 0).any(axis=None):
            found.append(Plot("methods", only))
    return found

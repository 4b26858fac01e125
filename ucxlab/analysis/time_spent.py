"""Where a run's time went, in sentences: what `explain` and the report open with."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ucxlab.analysis.findings.finding import sentence, who
from ucxlab.analysis.intervals import times
from ucxlab.analysis.profile import profile
from ucxlab.analysis.sites import name_sites, site_names
from ucxlab.analysis.waits import LOST, STATES, efficiency, places, time_split
from ucxlab.analysis.waits.account import account
from ucxlab.analysis.waits.path import path_sums
from ucxlab.analysis.waits.split import Span, working_span
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time, plural

_MOST_PLACES, _MOST_STEPS = 6, 4
# Of the run: anything smaller is not named.
_LEAST_SHARE = 0.01
_STALL_NS = 1_000_000
_OPENING = "Where the time went"


class Section(NamedTuple):
    heading: str
    lines: list[str]


class Outline(NamedTuple):
    watched: bool
    span: Span
    library: str


def outline(trace: TraceFrames) -> Outline:
    facts = account(trace).facts
    names = trace.calls["name"].cat.categories if len(trace.calls) else pd.Index([])
    return Outline(bool(facts.watched.any()), working_span(facts), library_of(names))


def library_of(functions: pd.Index) -> str:
    return "UCX" if functions.empty else "MPI" if functions.str.startswith("MPI").any() else "OpenSHMEM"


def time_spent(trace: TraceFrames) -> list[Section]:
    levels = trace.processes["level"]
    if not (levels == "events").any():
        return [
            Section(_OPENING, [*_totals(trace), "Only a trace of level events can tell who waited for whom."])
        ]
    watched, span, library = trace.remembered(outline)
    if not watched:
        return [Section(_OPENING, ["This trace does not hold the time in UCX. Record the program again."])]
    sections = [
        Section(_OPENING, list(_overall(trace, span, library))),
        Section(f"The longest times in {library}, summed over processes", list(_longest(trace, span))),
        Section("What set the length of the run", list(_path(trace, span, library))),
    ]
    return [section for section in sections if section.lines]


def _totals(trace: TraceFrames) -> Iterator[str]:
    if trace.totals.empty:
        return
    rows = profile(trace, "site").query("time_ns > 0").head(_MOST_PLACES)
    for ns, estimated, name, where in rows[["time_ns", "estimated", "name", "where"]].values:
        origin = "" if pd.isna(where) else f", from {where}"
        yield f"{'About ' if estimated else ''}{format_time(ns)} in {name}{origin}."


def _shares(parts: pd.Series, total: float) -> str:
    parts = parts[parts >= _LEAST_SHARE * total].sort_values(ascending=False)
    return ", ".join(f"{name} {ns / total:.0%}" for name, ns in parts.items())


def _overall(trace: TraceFrames, span: Span, library: str) -> Iterator[str]:
    split, processes = time_split(trace, span=span).set_index("process"), trace.processes
    around = processes["end_ns"].max() - processes["start_ns"].min() - span.length
    ends = (
        f", and {format_time(around)} more to start and end {library}"
        if trace.count("calls") and around > 0
        else ""
    )
    total, outside = max(int(split["total_ns"].sum()), 1), split["outside_ns"]
    states = _shares(pd.Series({state: split[f"{state}_ns"].sum() for state in STATES}), total)
    subject = "Its process spent" if len(split) == 1 else f"Its {len(split):,} processes spent"
    yield (
        f"The run took {format_time(span.length)}{ends}. {subject} {outside.sum() / total:.0%} of the time "
        f"outside {library}{f'; the rest is {states}' if states else ''}."
    )
    if len(split) > 1:
        least, most = (
            f"{format_time(ns)} in {who(trace, process)}"
            for process, ns in outside.sort_values().iloc[[0, -1]].items()
        )
        yield f"The time outside {library} ranges from {least} to {most}."
    if (slow := trace.remembered(stalled, span)) >= 10 * _LEAST_SHARE * total:
        yield (
            f"{format_time(slow)} of the time in transfer is far more than the bytes need. On one host that "
            "usually means that processes had to share cores."
        )
    # Outside MPI a process may be a server, whose idle time is no work.
    if len(split) > 1 and trace.count("calls") and pd.notna((pop := efficiency(trace).iloc[0])["parallel"]):
        names = [
            "load_balance",
            *(["communication"] if pd.isna(pop["transfer"]) else ["serialisation", "transfer"]),
        ]
        factors = ", ".join(f"{name.replace('_', ' ')} {pop[name]:.0%}" for name in names)
        yield f"Parallel efficiency is {pop['parallel']:.0%}, the product of {factors}."


def stalled(trace: TraceFrames, span: Span) -> int:
    """The time in transfers that took over a millisecond more than 100 MB/s would."""
    if not account(trace).facts.one_host:
        return 0
    waits, ops = account(trace).waits, trace.ops
    waits = waits[(waits["wait_ns"] > _STALL_NS) & (waits["state"] == "transfer")]
    waits = waits[waits["start_ns"].between(*span)].dropna(subset="op_id")
    # A wait for many requests moves the bytes of all that end in it.
    ops = ops.dropna(subset="end_ns").sort_values("end_ns", kind="stable") if len(waits) else ops[:0]
    moved = np.insert(ops["nbytes"].fillna(0).to_numpy(np.int64).cumsum(), 0, 0)
    first, last = (
        np.searchsorted(times(ops["end_ns"]), times(at))
        for at in (waits["start_ns"], waits["start_ns"] + waits["wait_ns"] + _STALL_NS // 10)
    )
    needed = _STALL_NS + 10 * (moved[last] - moved[first]) + 1000 * (last - first)
    return int(waits["wait_ns"][(waits["wait_ns"] > needed) & (last > first)].sum())


def _greatest(rows: pd.DataFrame, *keys: str) -> tuple[Any, float]:
    """The value of those columns that has most of the time, and its share."""
    sums = rows.groupby(list(keys), observed=True)["wait_ns"].sum()
    return (sums.idxmax(), sums.max() / rows["wait_ns"].sum()) if len(sums) else (None, 0)


def _longest(trace: TraceFrames, span: Span) -> Iterator[str]:
    found = places(trace)
    found = found.assign(late_at=name_sites(found["cause_site"], trace.sites))
    place = found.groupby(["where", "call"], dropna=False).ngroup()
    for each, ns in found["wait_ns"].groupby(place).sum().nlargest(_MOST_PLACES).items():
        if ns >= _LEAST_SHARE * span.length:
            yield _place(trace, found[place == each], int(ns))


def _place(trace: TraceFrames, rows: pd.DataFrame, ns: int) -> str:
    call, where = rows["call"].iloc[0], rows["where"].iloc[0]
    what = "other calls of UCP" if pd.isna(call) else call
    text = f"{format_time(ns)} in {what}{'' if pd.isna(where) else f', from {where}'}: "
    text += _shares(rows.groupby("state", observed=True)["wait_ns"].sum(), ns) + "."
    polls = trace.remembered(_polls)
    if count := polls["count"][polls["site"].isin(rows["site"]) & polls["name"].isin(rows["call"])].sum():
        text += f" {plural(count, 'poll')} there found nothing."
    lost = rows[rows["state"].isin(LOST) & rows["cause_process"].notna()]
    if lost["wait_ns"].sum() >= ns / 4:
        text += " " + sentence(_blame(trace, lost))
    moving = rows[~rows["state"].isin(["late_sender", "collective"])]
    route, share = _greatest(moving, "protocol", "transport")
    if share * moving["wait_ns"].sum() >= ns / 4:
        text += f" The protocol was {'' if share > 0.95 else 'mostly '}{route[0]} on {route[1]}."
    return text


def _polls(trace: TraceFrames) -> pd.DataFrame:
    return pd.concat(
        calls[calls["fruitless"]].groupby(["site", "name"], observed=True, dropna=False)["count"].sum()
        for calls in trace.batches("calls", ["site", "name", "count", "fruitless"])
    ).reset_index()


def _blame(trace: TraceFrames, lost: pd.DataFrame) -> str:
    culprit, share = _greatest(lost, "cause_process")
    caused = lost[lost["cause_process"] == culprit]
    count, (waiter, _) = caused["process"].nunique(), _greatest(caused, "process")
    waiters = plural(count, "process") if count > 1 else who(trace, waiter)
    text = f"{waiters} waited {format_time(caused['wait_ns'].sum())} for {who(trace, culprit)}"
    late_at, most = _greatest(caused, "late_at")
    text += f", which came late to {late_at}" if most > 0.5 else ""
    rest = lost["wait_ns"].sum() - caused["wait_ns"].sum()
    return text + (f"; the other waits there took {format_time(rest)}." if share < 0.9 else ".")


def _path(trace: TraceFrames, span: Span, library: str) -> Iterator[str]:
    path = trace.remembered(path_sums, span)
    if path.groupby(["process", "thread"]).ngroups < 2:
        return
    total = max(int(path["wait_ns"].sum()), 1)
    process, share = _greatest(path, "process")
    activities = _shares(path.groupby("activity", observed=True)["wait_ns"].sum(), total)
    yield f"The critical path is {activities}; {share:.0%} of it runs in {who(trace, process)}."
    work = path[path["activity"] == "outside"].groupby(["site", "process"])["wait_ns"].sum().reset_index()
    work["where"] = work["site"].map(site_names(trace.sites))
    for where, ns in work.groupby("where")["wait_ns"].sum().nlargest(_MOST_STEPS).items():
        if ns >= 5 * _LEAST_SHARE * total:
            process, share = _greatest(work[work["where"] == where], "process")
            whose = f"{'' if share > 0.95 else f'{share:.0%} of it '}in {who(trace, process)}"
            yield f"{format_time(ns)} ({ns / total:.0%}) is code outside {library} that leads up to {where}, {whose}."

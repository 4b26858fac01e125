"""What a page says about a trace."""

import pandas as pd

from ucxlab.analysis import crowds
from ucxlab.analysis.control import control_times
from ucxlab.analysis.findings import for_reading
from ucxlab.analysis.large.excerpts import of_window, window_for
from ucxlab.analysis.profile import profile
from ucxlab.analysis.profile.words import worded
from ucxlab.analysis.summary import times_in
from ucxlab.analysis.totals import has_only_totals, operation_times
from ucxlab.analysis.waits import LOST, places
from ucxlab.notebook.calls import Plot
from ucxlab.notebook.pages import Columns, Finding, Table, count, listed, table
from ucxlab.plot.columns import size_range
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time, plural

TITLE = "Trace"
_CHOSEN = 16  # of a crowd of processes


def has_events(trace: TraceFrames) -> bool:
    return bool((trace.processes["level"] == "events").any())


def facts(trace: TraceFrames) -> list[str]:
    processes = trace.processes
    found = [plural(len(processes), "process")]
    if processes["host"].nunique() > 1:
        found.append(plural(processes["host"].nunique(), "host"))
    if len(versions := processes["ucx_version"].dropna().unique()):
        found.append(f"UCX {', '.join(versions)}")
    if has_events(trace):
        found.append(plural(trace.count("ops"), "operation"))
    elif len(processes):
        found.append("totals only" if has_only_totals(trace) else "counts only")
    if len(processes):
        found.append(f"recorded for {format_time(processes['end_ns'].max() - processes['start_ns'].min())}")
    return found


def cautions(trace: TraceFrames) -> list[str]:
    """What limits the trust that the times deserve."""
    processes = trace.processes
    found = []
    errors = trace.clocks["error_ns"] if processes["host"].nunique() > 1 else pd.Series([0])
    if errors.isna().any():
        found.append("Some hosts' clocks could not be aligned, so times between them are uncertain.")
    elif errors.any():
        found.append(f"The hosts' clocks are aligned to within {format_time(errors.max())}.")
    return found


def findings(trace: TraceFrames) -> list[Finding]:
    found = for_reading(trace)
    found["detail"] = [
        f"{price}: {detail}" if price else detail for price, detail in found[["price", "detail"]].values
    ]
    grouped = found.groupby(["kind", "advice"], observed=True, sort=False)["detail"]
    return [Finding(str(kind), listed(list(details)), str(advice)) for (kind, advice), details in grouped]


def profiles(trace: TraceFrames, sites: int, processes: int) -> list[Table]:
    """The tables that a page leads with."""
    most = {
        "site": sites,
        "process": processes if len(trace.processes) <= crowds.FEW else min(processes, _CHOSEN),
    }
    if trace.count("regions") or trace.totals["region"].notna().any():
        most["region"] = sites
    found = []
    for by, rows in most.items() if len(profile(trace)) else ():
        words = worded(profile(trace, by), by, rows)
        headings, cells = list(words.texts.columns), words.texts.fillna("").to_numpy().tolist()
        numeric = [heading in words.numbers for heading in headings]
        found.append(Table(words.title, headings, numeric, cells, words.left_out, " ".join(words.notes)))
    return found


def _totals(trace: TraceFrames, limit: int) -> Table:
    keys = ["op", "transport", "protocol", "size"]
    rows = operation_times(trace, keys)
    return table("Operations, with times estimated from histograms", rows, _timed(rows, keys), limit)


def _timed(rows: pd.DataFrame, keys: list[str]) -> Columns:
    return {
        **{key: key for key in keys},
        "count": ("calls", count),
        "p50_ns": ("median", format_time),
        "p99_ns": ("99th pct.", format_time),
        **{name: (name, count) for name in ("unfinished", "failed", "cancelled") if rows[name].any()},
    }


def _operations(trace: TraceFrames, limit: int) -> Table:
    keys = ["op", "transport", "protocol"]
    rows = times_in(trace, "ops", keys, sizes=True).sort_values([*keys[:2], "least"])
    rows["size"] = [
        "" if pd.isna(low) else size_range(low, high) for low, high in rows[["least", "most"]].values
    ]
    return table("Operations", rows, _timed(rows, [*keys, "size"]), limit)


def _control(control: pd.DataFrame, limit: int) -> Table:
    rows = control_times(control)
    columns: Columns = {
        "call": "call",
        "memory_type": "memory",
        "count": ("calls", count),
        "nbytes": ("bytes", format_size),
        "p50_ns": ("median", format_time),
        "max_ns": ("longest", format_time),
        "total_ns": ("total", format_time),
        **{name: (name, count) for name in ("unfinished", "failed") if rows[name].any()},
    }
    return table("Endpoints, fences and memory mappings", rows, columns, limit)


def _calls(counts: pd.DataFrame, limit: int) -> Table:
    keys = ["transport", "device", "op", "method"]
    sums = counts.groupby(keys, observed=True, dropna=False)[["count", "nbytes", "no_resource"]].sum()
    columns: Columns = {
        **{key: key for key in keys},
        "count": ("calls", count),
        "nbytes": ("with headers", format_size),
        **({"no_resource": ("refused", count)} if sums["no_resource"].any() else {}),
    }
    return table("Calls to transports", sums.reset_index(), columns, limit)


def tables(trace: TraceFrames, limit: int) -> list[Table]:
    found = [_operations(trace, limit)] if trace.count("ops") else []
    found += [_totals(trace, limit)] if has_only_totals(trace) else []
    control = [_control(trace.control, limit)] if len(trace.control) else []
    return [*found, _calls(trace.counts, limit), *control]


def details(trace: TraceFrames, limit: int) -> list[Table]:
    names = ("process", "rank", "host", "pid", "ucx_version", "ended", "command")
    settings = trace.settings[trace.settings["source"] == "environment"]
    grouped = settings.groupby(["name", "value"], dropna=False)["process"].nunique().reset_index()
    processes = trace.processes[list(names)]
    if len(processes) > crowds.FEW:
        processes, grouped = crowds.alike(trace.processes), _ranges(grouped)
    return [
        table("Processes", processes, {name: name.replace("_", " ") for name in processes.columns}, limit),
        table(
            "Environment", grouped, {"name": "name", "value": "value", "process": ("processes", count)}, limit
        ),
    ]


def _ranges(settings: pd.DataFrame) -> pd.DataFrame:
    """One row for a variable that has many values, such as the rank."""
    varied = settings.groupby("name")["value"].transform("size") > _CHOSEN
    folded = (
        settings[varied]
        .groupby("name", as_index=False)
        .agg(value=("value", "size"), process=("process", "sum"))
    )
    return pd.concat([settings[~varied], folded.assign(value=folded["value"].map("({:,} values)".format))])


def plots(trace: TraceFrames) -> list[Plot]:
    """Those that have something to show."""
    spent, large = places(trace), trace.large
    trace = of_window(trace, window_for(trace, None)) if large else trace
    ops, messages, segments = trace.ops, trace.messages, trace.segments
    waited = (spent["state"].isin(LOST) & (spent["cause_process"] != spent["process"])).any()
    crowded = len(trace.processes) > crowds.FEW and len(by_process := profile(trace, "process"))
    chosen = {"process": crowds.representatives(by_process, _CHOSEN)} if crowded else {}
    wanted = [
        (len(spent), Plot("time_split", {})),
        (len(spent), Plot("waits", {})),
        (waited, Plot("culprits", {})),
        (waited and not large, Plot("critical_path", {})),
        (len(ops) or len(trace.calls), Plot("timeline", chosen)),
        (len(ops), Plot("throughput", {})),
        (len(ops), Plot("in_flight", {})),
        (messages["total_ns"].notna().any(), Plot("phases", {})),
        (len(ops), Plot("anatomy", {})),
        (ops["end_ns"].notna().any(), Plot("completion", {})),
        (not len(ops) and len(trace.transfers), Plot("completion", {"value": "transfers"})),
        (len(trace.counts), Plot("methods", {})),
        (len(trace.processes) > 1 and ops["peer"].notna().any(), Plot("traffic", {})),
        (len(trace.unexpected), Plot("queue", {})),
        (len(segments), Plot("segments", {})),
        (len(segments), Plot("segments", {"value": "throughput"})),
    ]
    return [plot for shown, plot in wanted if shown]

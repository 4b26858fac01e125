"""Summaries of the totals and histograms that level profile keeps."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ucxlab.analysis.summary import CANCELLED, PERCENTILES, size_classes, times_in
from ucxlab.errors import Error, suggest
from ucxlab.trace.frames import TraceFrames

_KEYS = ("op", "protocol", "protocol_derived", "transport", "size", "status", "process", "site", "region")


def has_only_totals(trace: TraceFrames) -> bool:
    levels = set(trace.processes["level"])
    return "profile" in levels and "events" not in levels


def operation_times(
    trace: TraceFrames, by: str | Sequence[str] = ("op", "protocol", "transport")
) -> pd.DataFrame:
    """`completion_times` at either level. Those from totals have a column `estimated`."""
    if not has_only_totals(trace):
        return times_in(trace, "ops", by)
    keys = list(dict.fromkeys([by] if isinstance(by, str) else by))
    for key in keys or [""]:
        if key not in _KEYS:
            raise Error(
                f"Level profile keeps no totals by {key!r}.{suggest(str(key), _KEYS)} "
                f"Choose from {', '.join(_KEYS)}, or record at level events."
            )
    totals = trace.totals[trace.totals["op"].notna()]
    status, count = totals["status"], totals["count"]
    totals = totals.assign(
        size=size_classes(totals["size_class"]),
        unfinished=count * (status == "pending"),
        failed=count * (status.notna() & ~status.isin(["ok", "pending", CANCELLED])),
        cancelled=count * (status == CANCELLED),
    )
    groups = totals.groupby(keys, observed=True, dropna=False)
    table = groups[["count", "unfinished", "failed", "cancelled"]].sum()
    table.insert(1, "nbytes", groups["nbytes"].sum(min_count=1))
    table = table.reset_index()
    ok = totals.assign(group=groups.ngroup())[status == "ok"]
    times = percentiles(ok, trace.histograms, list(PERCENTILES.values())).reindex(table.index)
    for name, share in PERCENTILES.items():
        table[name] = times[share].round().astype("Int64")
    table["estimated"] = table["p50_ns"].notna()
    return table


def percentiles(totals: pd.DataFrame, histograms: pd.DataFrame, shares: Sequence[float]) -> pd.DataFrame:
    """A row per `group` of totals and a column per share, interpolated in the bucket that holds it."""
    buckets = histograms.merge(totals[["total_id", "group"]])
    buckets = buckets.groupby(["group", "low_ns", "high_ns"])["count"].sum().reset_index()
    counts, longest = buckets.groupby("group")["count"], totals.groupby("group")["max_ns"].max().astype(float)
    reached, whole = counts.cumsum(), counts.transform("sum")
    table = pd.DataFrame(index=longest.index)
    for share in shares:
        within = 1 - (reached - share * whole) / buckets["count"]
        ns = buckets["low_ns"] + within * (buckets["high_ns"] - buckets["low_ns"])
        found = ns[within <= 1].groupby(buckets["group"]).first().reindex(table.index)
        table[share] = longest if share == 1 else np.minimum(found, longest)
    return table

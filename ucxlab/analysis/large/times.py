"""Counts and exact percentiles of a large trace's operations, from DuckDB."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ucxlab.analysis.diff import Group, shares_of
from ucxlab.analysis.large.excerpts import index_of
from ucxlab.analysis.summary import CANCELLED, PERCENTILES, check_keys, size_classes
from ucxlab.trace.format.vocabulary import RECEIVES
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.index import sql

# The greatest size of each class.
_SIZE = "case when nbytes <= 1 then 1 else 1::hugeint << length(bin(nbytes - 1)) end"


def _grouped(
    trace: TraceFrames,
    frame: str,
    keys: Sequence[str],
    sums: dict[str, str],
    timed: str,
    shares: dict[str, float],
) -> pd.DataFrame:
    """Equal times are counted first, so that memory goes by the distinct times and not by the rows."""
    index = index_of(trace)
    chosen = ", ".join(
        f"{_SIZE if key == 'size' else chr(34) + key + chr(34)} as k{at}" for at, key in enumerate(keys)
    )
    group = ", ".join(f"k{at}" for at in range(len(keys)))
    ranks = ", ".join(
        f"min(ns) filter (reached > {rounded}({share}::double * (timed - 1))) as {name}_{rounded}"
        for name, share in shares.items()
        for rounded in ("floor", "ceil")
    )
    added = ", ".join(f"sum({each}) as _{name}" for name, each in sums.items())
    found = sql.query(
        f"""
        with alike as (
            select {chosen}, case when {timed} then end_ns - start_ns end as ns, count(*) as n,
                min(nbytes) as least, max(nbytes) as most, {added}
            from {frame} group by all
        ), ranked as (
            select *, sum(n) filter (ns is not null) over (partition by {group} order by ns) as reached,
                sum(n) filter (ns is not null) over (partition by {group}) as timed
            from alike
        )
        select {group}, sum(n) as count, coalesce(max(timed), 0) as timed, min(least) as least, max(most) as most,
            {", ".join(f"sum(_{name}) as {name}" for name in sums)}, {ranks}
        from ranked group by all
        """,
        None,
        {frame: lambda: index},
    )
    for name, share in shares.items():
        low, high = (found.pop(f"{name}_{end}").to_numpy(float, na_value=np.nan) for end in ("floor", "ceil"))
        found[name] = low + (high - low) * (share * (found["timed"].to_numpy() - 1) % 1)
    for at, key in enumerate(keys):
        values = found.pop(f"k{at}")
        found.insert(
            at, key, size_classes(values) if key == "size" else values.astype(index.dtypes[frame][key])
        )
    return found.sort_values(list(keys), ignore_index=True)


def times_of(trace: TraceFrames, frame: str, by: tuple[str, ...], sizes: bool) -> pd.DataFrame:
    keys = check_keys(by, index_of(trace).dtypes[frame])
    nbytes = "total_bytes" if "nbytes" in keys else "nbytes"
    counts = {
        "unfinished": "(status = 'pending')::int",
        "failed": f"(status not in ('ok', 'pending', '{CANCELLED}'))::int",
        "cancelled": f"(status = '{CANCELLED}')::int",
    }
    found = _grouped(trace, frame, keys, {nbytes: "nbytes", **counts}, "status = 'ok'", PERCENTILES)
    found[list(counts)] = found[list(counts)].fillna(0).astype("int64")
    numbers = [nbytes, *PERCENTILES, "least", "most"]
    found[numbers] = found[numbers].round().astype("Int64")
    return found[[*keys, "count", nbytes, *counts, *PERCENTILES, *["least", "most"] * sizes]]


def by_size(trace: TraceFrames) -> dict[str, Group]:
    kept = f"status is distinct from '{CANCELLED}'"
    sums = {"calls": f"({kept})::int", "open": f"({kept} and end_ns > posted_ns)::int"}
    timed = f"status = 'ok' and op not in {RECEIVES}"
    groups = _grouped(trace, "ops", ["op", "size"], sums, timed, {"fast": 0.1, "median": 0.5})
    routes = _grouped(trace, "ops", ["op", "size", "transport", "protocol"], sums, "false", {"median": 0.5})
    groups["open"], routes = groups["open"].fillna(0), routes[routes["calls"] > 0]
    found = {}
    for each in groups[groups["calls"] > 0].to_dict("records"):
        op, size = each["op"], each["size"]
        own = routes[
            (routes["op"] == op) & (routes["size"].isna() if pd.isna(size) else routes["size"] == size)
        ]
        found[op if pd.isna(size) else f"{op} {size}"] = Group(
            each["calls"],
            {
                kind: shares_of(own.groupby(kind, observed=True)["calls"].sum())
                for kind in ("transport", "protocol")
            },
            each["timed"],
            (each["fast"], each["median"]),
            each["open"] > each["calls"] / 2,
        )
    return found

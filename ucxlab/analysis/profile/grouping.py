"""The sums of places, added up by site, name, region or process."""

import numpy as np
import pandas as pd

from ucxlab.analysis.profile.places import places
from ucxlab.analysis.sites import name_sites, site_names
from ucxlab.analysis.waits import time_split
from ucxlab.analysis.waits.split import STATE_COLUMNS, seen_times
from ucxlab.errors import Error, suggest
from ucxlab.trace.frames import TraceFrames

GROUPINGS = ("site", "name", "region", "process")
_MOST_NAMES = 3
# Also ends a circle of callers in a dataset that was edited.
_MOST_CALLERS = 64


def profile(trace: TraceFrames, by: str = "site") -> pd.DataFrame:
    """What `Trace.profile` gives."""
    if not isinstance(by, str) or by not in GROUPINGS:
        raise Error(f"A profile is by {', '.join(GROUPINGS)}; not by {by!r}.{suggest(str(by), GROUPINGS)}")
    costs, routes = trace.remembered(places)
    runs = trace.remembered(_runs)
    if by == "region":
        lengths = _own_lengths(trace)
        costs = _with_idle(costs, lengths.index.to_series(name=by))
    elif by == "process":
        costs = _with_idle(costs, runs.index.to_series(name=by))
    group = _groups(pd.concat([costs[["site", "name", "region", "process"]], routes], join="inner"), by)
    costs, routes = costs.assign(group=group[: len(costs)]), routes.assign(group=group[len(costs) :])

    grouped = costs.groupby("group")
    table = grouped[[by]].first().join(grouped[["calls", "time_ns"]].sum())
    table["share"] = table["time_ns"] / max(runs["seen_ns"].sum(), 1)
    table["nbytes"] = grouped["nbytes"].sum(min_count=1)
    for column in ("protocol", "transport"):
        table[column] = _main(routes, column).reindex(table.index).astype("category")
    table = table.join(grouped[STATE_COLUMNS].sum(min_count=1))
    table["setup_ns"], table["estimated"] = grouped["setup_ns"].sum(), grouped["estimated"].any()
    if by == "site":
        table = _with_places(table, costs, trace.sites)
    elif by == "process":
        table = _with_rest_of_run(table, runs)
    else:
        if by == "region":
            table["total_ns"] = table[by].map(lengths).astype("Int64")
        table[by] = table[by].astype("category")
    return table.sort_values(["time_ns", "calls"], ascending=False, kind="stable").reset_index(drop=True)


def _runs(trace: TraceFrames) -> pd.DataFrame:
    """By process that was timed: its length, the part of it that was seen, and what was outside MPI and UCX."""
    runs = trace.processes.set_index("process").query("level != 'counts'")
    runs = runs.assign(total_ns=runs["end_ns"] - runs["start_ns"], outside_ns=pd.Series(dtype="Int64"))
    runs["seen_ns"] = runs["total_ns"]
    if (runs["level"] == "events").any():
        seen = trace.remembered(seen_times)
        watched = seen["process"].tolist()
        split = time_split(trace).set_index("process").loc[watched]
        runs.loc[watched, "total_ns"], runs.loc[watched, "outside_ns"] = (
            split["total_ns"],
            split["outside_ns"],
        )
        runs.loc[watched, "seen_ns"] = seen["seen_ns"].to_numpy()
    return runs[["rank", "total_ns", "seen_ns", "outside_ns"]]


def _with_idle(costs: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    """A row also for those that communicated nothing."""
    by = str(names.name)
    idle = names[~names.isin(costs[by])].to_frame().reindex(columns=costs.columns)
    idle = idle.assign(calls=0, time_ns=0, setup_ns=0, estimated=False).fillna({"process": 0})
    if costs[STATE_COLUMNS].notna().any(axis=None):
        idle[STATE_COLUMNS] = 0
    return pd.concat([costs, idle.astype(costs.dtypes)], ignore_index=True)


def _groups(rows: pd.DataFrame, by: str) -> np.ndarray:
    """Calls from no known site are told apart by their names."""
    keys = rows[[by]].assign(name=rows["name"].where(rows["site"].isna())) if by == "site" else rows[[by]]
    return keys.groupby(list(keys), dropna=False).ngroup().to_numpy()


def _main(routes: pd.DataFrame, column: str) -> pd.Series:
    """By group, the known one with the most bytes, and then the most operations."""
    sums = routes.groupby(["group", column])[["nbytes", "count"]].sum().reset_index()
    # At level profile, the end of a rendezvous that only waits has this name. The other end's says more.
    sums["tells"] = ~sums[column].isin(["tag/rndv", "am/rndv"])
    return sums.sort_values(["nbytes", "count", "tells"], kind="stable").groupby("group")[column].last()


def _with_places(table: pd.DataFrame, costs: pd.DataFrame, sites: pd.DataFrame) -> pd.DataFrame:
    times = costs.groupby(["group", "name"])["time_ns"].sum().reset_index()
    names = times.sort_values("time_ns", ascending=False, kind="stable").groupby("group")["name"]
    table.insert(1, "name", names.agg(_listed).astype("string"))
    table.insert(2, "where", name_sites(table["site"], sites))
    table = table.join(sites.set_index("site")[["function", "file", "line", "module"]], on="site")
    return table.assign(callers=_callers(table["site"], sites))


def _listed(names: pd.Series) -> str:
    return ", ".join([*names.iloc[:_MOST_NAMES], *["…"] * (len(names) > _MOST_NAMES)])


def _callers(site: pd.Series, sites: pd.DataFrame) -> pd.Series:
    """From the nearest outwards."""
    caller, names = sites.set_index("site")["caller"], site_names(sites)
    site = site.map(caller).astype("Int32")
    chain = site.map(names).astype("string")
    for _ in range(_MOST_CALLERS):
        if (site := site.map(caller).astype("Int32")).isna().all():
            break
        chain += (" ← " + site.map(names).astype("string")).fillna("")
    return chain


def _own_lengths(trace: TraceFrames) -> pd.Series:
    """By name, the time in which a region was the innermost of its thread."""
    regions = trace.regions.astype({"name": "string"}).sort_values("start_ns", kind="stable")
    ended = regions["process"].map(trace.processes.set_index("process")["end_ns"])
    regions["end_ns"] = regions["end_ns"].fillna(ended.clip(lower=regions["start_ns"])).astype("int64")
    inner = pd.merge_asof(
        regions.assign(depth=regions["depth"] - 1),
        regions,
        on="start_ns",
        by=["process", "thread", "depth"],
        suffixes=("", "_outer"),
    )
    covered = (np.minimum(inner["end_ns"], inner["end_ns_outer"]) - inner["start_ns"]).clip(lower=0)
    whole = (regions["end_ns"] - regions["start_ns"]).groupby(regions["name"]).sum()
    return whole.sub(covered.groupby(inner["name_outer"]).sum(), fill_value=0).clip(lower=0).astype("int64")


def _with_rest_of_run(table: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Threads that communicate at the same time each count in `time_ns`, and once in `inside_ns`."""
    run = runs.reindex(table["process"]).set_axis(table.index)
    table.insert(1, "rank", run["rank"])
    setup = np.minimum(table["setup_ns"], run["seen_ns"])
    room = run["seen_ns"] - setup
    inside = (
        (room - run["outside_ns"]).fillna(table["time_ns"].clip(upper=room)).clip(lower=0).astype("int64")
    )
    return table.assign(
        share=table["time_ns"] / run["seen_ns"].clip(lower=1),
        estimated=table["estimated"] | (run["outside_ns"].isna() & (table["time_ns"] > room)),
        setup_ns=setup,
        inside_ns=inside,
        outside_ns=room - inside,
        unseen_ns=run["total_ns"] - run["seen_ns"],
        total_ns=run["total_ns"],
    )

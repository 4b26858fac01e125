"""What changed between two traces at each place in the program. Sites are paired by their names."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.analysis.profile import profile
from ucxlab.analysis.sites import name_sites
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_size, format_time, plural

Row = tuple[str, str, str | None, str | None, float | None]
_SUMMED = ["calls", "nbytes", "time_ns"]
_ROUTE = ["protocol", "transport"]
# How often a program makes these depends on when its messages arrive.
_POLLS = r"_Test|_Iprobe|_Improbe|_Waitsome|_Request_get_status|_Win_test|shmem_.*test"
_SHARE = 0.1
_TIME_FACTOR, _SHARE_OF_RUN = 2, 0.02
_FEWEST_STEPS, _WORK_FACTOR, _WORK_NS = 5, 4, 1_000_000

# Of a large trace, medians come from a sample of this size.
_MOST_STEPS = 2_000_000


def side_by_side(first: TraceFrames, second: TraceFrames, by: str) -> pd.DataFrame:
    """Both profiles, with `_a` and `_b` in their columns' names, the greatest change of time first."""
    keys = ["where", "name"] if by == "site" else [by]
    both = _comparable(first, by, keys).merge(
        _comparable(second, by, keys), "outer", keys, suffixes=("_a", "_b")
    )
    counted = [f"{name}_{side}" for name in ("calls", "time_ns") for side in "ab"]
    both[counted] = both[counted].fillna(0).astype("int64")
    both = both.rename(columns={"time_ns_a": "time_a_ns", "time_ns_b": "time_b_ns"})
    both["change_ns"] = both["time_b_ns"] - both["time_a_ns"]
    both["ratio"] = both["time_b_ns"] / both["time_a_ns"].where(both["time_a_ns"] > 0)
    columns = [*keys, "time_a_ns", "time_b_ns", "change_ns", "ratio"]
    columns += [f"{name}_{side}" for name in ("calls", "nbytes", *_ROUTE) for side in "ab"]
    return both[columns].sort_values("change_ns", key=abs, ascending=False, kind="stable", ignore_index=True)


def _comparable(trace: TraceFrames, by: str, keys: list[str]) -> pd.DataFrame:
    rows = profile(trace, by)
    if by == "site":
        # A site's calls are listed by their cost, which may have changed.
        rows["name"] = rows["name"].map(lambda names: ", ".join(sorted(names.split(", "))))
        rows["where"] = rows["where"].where(_named(rows))
    rows = rows.astype({name: "string" for name in (*keys, *_ROUTE) if name != "process"})
    groups = rows.groupby(keys, dropna=False)
    return groups[_SUMMED].sum(min_count=1).join(groups[_ROUTE].first()).reset_index()


def _named(sites: pd.DataFrame) -> pd.Series:
    """An anonymized site has only its number, which means another line in another trace."""
    return sites[["function", "file", "module"]].notna().any(axis="columns")


def have_sites(*traces: TraceFrames) -> bool:
    return all(_named(trace.sites).any() for trace in traces)


def changed_sites(first: TraceFrames, second: TraceFrames, explained: bool) -> Iterator[Row]:
    """A site's time is mostly waiting, which the scheduler alone can multiply.

    So it counts as changed only if that is `explained`: if something else differs between the runs.
    """
    both = side_by_side(first, second, "site").dropna(subset="where")
    counted = ~both["name"].str.contains(_POLLS)
    moved = counted & (_moved(both["calls_a"], both["calls_b"]) | _moved(both["nbytes_a"], both["nbytes_b"]))
    if explained or moved.any():
        run = max(profile(trace, "process")["total_ns"].sum() for trace in (first, second))
        times = both[["time_a_ns", "time_b_ns"]]
        far = times.max(axis="columns") >= _TIME_FACTOR * times.min(axis="columns")
        moved |= far & (both["change_ns"].abs() >= _SHARE_OF_RUN * run)
        for name in _ROUTE:
            moved |= (both[f"{name}_a"] != both[f"{name}_b"]).fillna(False)
    for row in both[moved].to_dict("records"):
        ratio = None if np.isnan(row["ratio"]) else row["ratio"]
        yield "site", f"{row['name']} from {row['where']}", _worded(row, "a"), _worded(row, "b"), ratio


def _moved(before: pd.Series, after: pd.Series) -> pd.Series:
    return ((after - before).abs() > _SHARE * np.maximum(before, after)).fillna(False).astype(bool)


def _worded(row: dict[Any, Any], side: str) -> str:
    calls, nbytes = row[f"calls_{side}"], row[f"nbytes_{side}"]
    route = " on ".join(each for name in _ROUTE if pd.notna(each := row[f"{name}_{side}"]))
    parts = [plural(calls, "call"), pd.notna(nbytes) and format_size(nbytes), route]
    return ", ".join(filter(None, [*parts, calls and format_time(row[f"time_{side}_ns"])]))


def changed_work(first: TraceFrames, second: TraceFrames) -> Iterator[Row]:
    """The program's own time between two calls of MPI. The scheduler only adds, so the quickest must move too."""
    both = _work(first).merge(_work(second), on=["process", "after", "where"], suffixes=("_a", "_b"))

    def slower(slow: str, fast: str) -> pd.Series:
        moved = [
            both[f"{name}_{slow}"] >= np.maximum(_WORK_FACTOR * (ns := both[f"{name}_{fast}"]), ns + _WORK_NS)
            for name in ("quick", "median")
        ]
        return moved[0] & moved[1]

    for row in both[slower("a", "b") | slower("b", "a")].to_dict("records"):
        a, b = row["median_a"], row["median_b"]
        item = f"process {row['process']}, before {row['where']}"
        yield "work", item, format_time(a), format_time(b), b / a if a else None


def _steps(calls: pd.DataFrame, sites: pd.DataFrame) -> pd.DataFrame:
    calls = calls.sort_values("start_ns", kind="stable")
    calls["where"] = name_sites(calls["site"], sites[_named(sites)]).astype("category")
    before = calls.groupby(["process", "thread"])[["where", "end_ns", "fruitless"]].shift()
    calls = calls.assign(after=before["where"], ns=(calls["start_ns"] - before["end_ns"]).astype(float))
    # Work between polls is hidden in their row.
    return calls.loc[~calls["fruitless"] & before["fruitless"].eq(False), ["process", "after", "where", "ns"]]


def _work(trace: TraceFrames) -> pd.DataFrame:
    batches = trace.batches("calls", ["process", "thread", "site", "fruitless", "start_ns", "end_ns"])
    found = (_steps(calls, trace.sites) for calls in batches)
    if trace.large and (share := _MOST_STEPS / max(trace.count("calls"), 1)) < 1:
        found = (each.sample(frac=share, random_state=0) for each in found)
    steps = pd.concat(found).groupby(["process", "after", "where"], observed=True)["ns"]
    table = pd.DataFrame({"quick": steps.quantile(0.1), "median": steps.median()})
    table = table[steps.count() >= _FEWEST_STEPS].reset_index()
    return table.astype({"after": "string", "where": "string"})

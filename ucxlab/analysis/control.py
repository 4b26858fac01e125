"""What the calls that move no data cost."""

import pandas as pd

from ucxlab.analysis.summary import completion_times


def control_times(control: pd.DataFrame) -> pd.DataFrame:
    """A row per call and type of memory, over all processes.

    Every call that ended is timed: the program waits for one that fails too, and a forced close may end as
    cancelled.
    """
    keys = ["call", "memory_type"]
    counts = completion_times(control, keys)[[*keys, "count", "nbytes", "unfinished", "failed"]]
    took = control.assign(ns=control["end_ns"] - control["start_ns"]).groupby(
        keys, observed=True, dropna=False
    )["ns"]
    times = {"p50_ns": took.median().round(), "max_ns": took.max(), "total_ns": took.sum(min_count=1)}
    return counts.merge(pd.DataFrame(times).astype("Int64").reset_index(), on=keys)

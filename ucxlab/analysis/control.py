"""What the calls that move no data cost."""

import pandas as pd

from ucxlab.analysis.summary import completion_times


def control_times(control: pd.DataFrame) -> pd.DataFrame:
    """A row per call and type of memory, with `total_ns` over all processes. Only calls that succeeded are timed."""
    keys = ["call", "memory_type"]
    took = (control["end_ns"] - control["start_ns"]).where(control["status"] == "ok")
    totals = took.groupby([control[key] for key in keys], observed=True, dropna=False).sum(min_count=1)
    rows = completion_times(control, keys).merge(totals.rename("total_ns").reset_index(), on=keys)
    return rows[[*keys, "count", "nbytes", "unfinished", "failed", "p50_ns", "max_ns", "total_ns"]]

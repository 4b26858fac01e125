"""`ucxlab.diff`."""

import os

import pandas as pd

from ucxlab.analysis.diff import differences
from ucxlab.analysis.diff_sites import side_by_side
from ucxlab.api.opening import load
from ucxlab.api.trace import Trace
from ucxlab.errors import Error


def diff(
    a: Trace | str | os.PathLike[str], b: Trace | str | os.PathLike[str], by: str | None = None
) -> pd.DataFrame:
    """A row per difference: its `kind`, the `item`, its value in `a` and in `b`, and for numbers `ratio`, b / a.

    The kinds are version, processes, setting, traffic, count, transport, protocol, time, work and site.
    With `by`, as for `Trace.profile`, it is instead the two profiles side by side, noise included.
    """
    if by is not None:
        return side_by_side(_opened(a), _opened(b), by)
    return differences(_opened(a), _opened(b))


def _opened(trace: Trace | str | os.PathLike[str]) -> Trace:
    if isinstance(trace, str | os.PathLike):
        return load(trace)
    if not isinstance(trace, Trace):
        raise Error(
            f"diff compares two traces, not a {type(trace).__name__}. For sweeps, use `results.compare`."
        )
    return trace

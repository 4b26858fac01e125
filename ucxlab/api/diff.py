"""`ucxlab.diff`."""

import os

import pandas as pd

from ucxlab.analysis.diff import differences
from ucxlab.api.opening import load
from ucxlab.api.trace import Trace
from ucxlab.errors import Error


def diff(a: Trace | str | os.PathLike[str], b: Trace | str | os.PathLike[str]) -> pd.DataFrame:
    """A row per difference: its `kind`, the `item`, its value in `a` and in `b`, and for numbers `ratio`, b / a.

    The kinds are version, processes, setting, traffic, count, transport, protocol and time.
    """
    return differences(_opened(a), _opened(b))


def _opened(trace: Trace | str | os.PathLike[str]) -> Trace:
    if isinstance(trace, str | os.PathLike):
        return load(trace)
    if not isinstance(trace, Trace):
        raise Error(
            f"diff compares two traces, not a {type(trace).__name__}. For sweeps, use `results.compare`."
        )
    return trace

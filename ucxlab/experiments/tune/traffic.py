"""What a traced program sent: which sizes matter, how much, and on which transport."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ucxlab.errors import Error


def sends(ops: pd.DataFrame, op: str | None) -> pd.DataFrame:
    """The operations that a workload of `op` stands for. A user's workload has no `op`."""
    names = [op, f"{op}_send"] if op else ["tag_send", "am_send"]
    sent = ops[ops["op"].isin(names) & (ops["nbytes"] > 0)]
    if sent.empty:
        raise Error(
            f"The trace holds no {op or 'tag or am'} operations with a payload. Choose the workload that "
            "matches the program, and record at level 'events'."
        )
    return sent


def main_transport(sent: pd.DataFrame) -> str | None:
    carried = sent.groupby("transport", observed=True)["nbytes"].sum()
    return str(carried.idxmax()) if len(carried) else None


def typical_sizes(sent: pd.DataFrame) -> list[int]:
    """The commonest size within each doubling."""
    counts = sent["nbytes"].value_counts()
    return list(counts.groupby(np.log2(counts.index.to_numpy(float)).astype(int)).idxmax())


def frequencies(sent: pd.DataFrame, sizes: list[int]) -> NDArray[np.float64]:
    """How many messages lie nearest to each size."""
    edges = np.sqrt(np.multiply(sizes[:-1], sizes[1:], dtype=float))
    nearest = np.searchsorted(edges, sent["nbytes"].to_numpy(float))
    return np.bincount(nearest, minlength=len(sizes)).astype(np.float64)

"""The frame `unexpected`: the queues of messages that arrived before their receives."""

import numpy as np
import pandas as pd

from ucxlab.trace.format.table import NEVER
from ucxlab.trace.joins.columns import frame
from ucxlab.trace.joins.join import Joined

_Columns = dict[str, np.ndarray]


def queue(joined: Joined) -> pd.DataFrame:
    return added_up(changes(joined)[1], np.zeros((2, len(joined.events.workers)), np.int64))


def changes(joined: Joined) -> tuple[np.ndarray, _Columns]:
    """The arrival behind each change, and the frame's columns with the change in place of the total."""
    arrivals, taken = joined.events.arrivals, joined.matches.taken
    joins = np.flatnonzero((taken > arrivals.start) & (arrivals.worker >= 0))
    leaves = joins[taken[joins] != NEVER]
    rows = np.concatenate([joins, leaves])
    step = np.repeat([1, -1], [len(joins), len(leaves)])
    return rows, {
        "process": arrivals.process[rows],
        "worker": arrivals.worker[rows],
        "time_ns": np.concatenate([arrivals.start[joins], taken[leaves]]),
        "depth": step,
        "nbytes": step * arrivals.size[rows],
    }


def added_up(steps: _Columns, totals: np.ndarray) -> pd.DataFrame:
    """`totals` has each worker's depth and bytes before these changes, and is brought up to date."""
    order = np.lexsort((-steps["depth"], steps["time_ns"], steps["worker"]))
    columns = {name: column[order] for name, column in steps.items()}
    worker = columns["worker"]
    for name, before in zip(("depth", "nbytes"), totals, strict=True):
        step = columns[name]
        columns[name] = pd.Series(step).groupby(worker).cumsum().to_numpy() + before[worker]
        np.add.at(before, worker, step)
    return frame("unexpected", columns)

"""What a finding is, and how findings name things."""

from typing import Any, NamedTuple

import pandas as pd

from ucxlab.trace.frames import TraceFrames


class Finding(NamedTuple):
    detail: str
    advice: str
    op_ids: pd.Series
    cost_ns: int | None = None
    # Where the time was lost. Without one, it is the commonest site of `op_ids`.
    site: int | None = None


def who(trace: TraceFrames, process: Any) -> str:
    """`rank 3` where that is unique, else `process 3`."""
    processes = trace.processes
    ranks = processes["rank"][processes["process"] == process].dropna()
    if len(ranks) and (processes["rank"] == ranks.iloc[0]).sum() == 1:
        return f"rank {ranks.iloc[0]}"
    return f"process {process}"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]

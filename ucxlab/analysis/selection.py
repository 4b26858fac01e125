"""Parts of a trace whose frames exist already."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from ucxlab.api.trace import Trace
from ucxlab.trace.format.run import check_processes, check_window
from ucxlab.trace.schema import FRAMES


class _Lazy(Mapping[str, pd.DataFrame]):
    def __init__(self, build: Callable[[str], pd.DataFrame]) -> None:
        self._build = build

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._build(name).reset_index(drop=True)

    def __iter__(self) -> Iterator[str]:
        return iter(FRAMES)

    def __len__(self) -> int:
        return len(FRAMES)


def select(
    trace: Trace,
    processes: int | Iterable[int] | None = None,
    start_ns: float | None = None,
    end_ns: float | None = None,
) -> Trace:
    """The rows of those processes that began in that span. A message needs both its ends among them."""
    chosen, window = check_processes(processes, trace.processes["process"]), check_window(start_ns, end_ns)

    def build(name: str) -> pd.DataFrame:
        frame = trace.frame(name)
        keep = np.ones(len(frame), bool)
        for column in frame.columns.intersection(["process", "sender", "receiver"]):
            keep &= frame[column].isin(chosen).to_numpy()
        if window and name != "processes":
            for column in frame.columns.intersection(["start_ns", "time_ns"]):
                keep &= frame[column].between(*window, inclusive="left").to_numpy()
        return frame[keep]

    return Trace(_Lazy(build), trace.path)

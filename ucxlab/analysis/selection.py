"""Parts of a trace whose frames exist already."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pandas as pd

from ucxlab.trace.format.run import check_processes, check_window
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.joins import losses

_Trace = TypeVar("_Trace", bound=TraceFrames)


def select(
    trace: _Trace,
    processes: int | Iterable[int] | None = None,
    start_ns: float | None = None,
    end_ns: float | None = None,
) -> _Trace:
    """The rows of those processes that began in that span. A message needs both its ends among them."""
    chosen, window = check_processes(processes, trace.processes["process"]), check_window(start_ns, end_ns)

    def build(name: str) -> pd.DataFrame:
        frame = trace.frame(name)
        if name == "losses":
            return losses.of_part(frame, chosen, len(trace.processes), window)
        keep = np.ones(len(frame), bool)
        for column in frame.columns.intersection(["process", "sender", "receiver"]):
            keep &= frame[column].isin(chosen).to_numpy()
        if window and name != "processes":
            # Beside a start, `time_ns` is a duration.
            for column in [each for each in ("start_ns", "time_ns") if each in frame][:1]:
                keep &= frame[column].between(*window, inclusive="left").to_numpy()
        return frame[keep].reset_index(drop=True)

    return trace.derive(build, trace.path)

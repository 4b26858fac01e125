"""Where a run's records lie in time, and its division into spans. No event is read."""

from collections.abc import Iterable

import numpy as np

from ucxlab.trace.format.process import Extents
from ucxlab.trace.format.run import Run
from ucxlab.trace.index import memory

END_NS = 1 << 62
_FEWEST_RECORDS, _MOST_RECORDS = 100, 800_000
# Two spans are worked on at once, and a span's size is only an estimate.
_SHARE_OF_MEMORY = 1 / 6


class Density:
    """How many records precede each time, taking those of a block to be evenly spread."""

    def __init__(self, run: Run, processes: Iterable[int]) -> None:
        nothing = Extents(*np.zeros((3, 1), np.int64))
        first, last, rows = map(np.concatenate, zip(nothing, *map(run.extents, processes), strict=True))
        rate = rows / (np.maximum(last, first) + 1 - first)
        times = np.concatenate([first, np.maximum(last, first) + 1])
        order = np.argsort(times, kind="stable")
        self._times, rate = times[order], np.cumsum(np.concatenate([rate, -rate])[order])
        self._before = np.cumsum(np.append(0, np.maximum(rate[:-1], 0) * np.diff(self._times)))
        self.total = int(rows.sum())

    def within(self, window: tuple[int, int] | None) -> int:
        return int(np.ptp(np.interp(window, self._times, self._before))) if window else self.total

    def time_of(self, records: np.ndarray) -> np.ndarray:
        return np.interp(records, self._before, self._times).astype(np.int64)


def is_small(run: Run) -> bool:
    """Whether the part of the run that was asked for is joined in memory."""
    if memory.is_small(run.most_records()):
        return True
    return memory.is_small(Density(run, run.selected).within(run.window))


def records_in_a_span() -> int:
    room = min(memory.budget(), memory.available()[0]) * _SHARE_OF_MEMORY
    return int(np.clip(room / memory.BYTES_PER_RECORD, _FEWEST_RECORDS, _MOST_RECORDS))


def cuts(run: Run) -> list[int]:
    """The times between spans of about equal size, from 0 to `END_NS`."""
    density = Density(run, run.selected)
    count = max(-(-density.total // records_in_a_span()), 1)
    inner = density.time_of(np.arange(1, count) * density.total / count)
    return sorted({0, *np.clip(inner, 0, END_NS).tolist(), END_NS})

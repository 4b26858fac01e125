"""What the analysis of waits asks of a trace, as arrays."""

from functools import cache, cached_property

import numpy as np
import pandas as pd

from ucxlab.analysis.waits.arrays import among, rows_of, whole
from ucxlab.errors import Error
from ucxlab.trace.format.table import NONE, filled, nones
from ucxlab.trace.frames import ALWAYS, TraceFrames


class Facts:
    """A trace's columns as arrays, each converted once, and its threads numbered as lanes.

    A *key* is a time on one axis that holds all lanes end to end, so that one search serves every thread.
    """

    def __init__(self, trace: TraceFrames) -> None:
        self.trace, self.calls, self.ops = trace, trace.calls, trace.ops
        self._frame = cache(trace.frame)
        self._columns: dict[tuple[str, str], np.ndarray] = {}
        self.count = int(self.of("processes", "process").max(initial=NONE)) + 1
        self._call_ids, self._op_ids = pd.Index(self.calls["call_id"]), pd.Index(self.ops["op_id"])
        frames = ("calls", "ops", "polling", "control")
        runs = [_runs_of_threads(self._frame(name)) for name in frames]
        lanes = np.unique(np.concatenate([threads for threads, _ in runs]))
        for frame, (threads, lengths) in zip(frames, runs, strict=True):
            self._columns[frame, "lane"] = np.repeat(
                np.searchsorted(lanes, threads).astype(np.int32), lengths
            )
        self.process, self.thread = lanes >> 32, lanes & 0xFFFFFFFF
        self.began, self.ended = (self.by_process("processes", name) for name in ("start_ns", "end_ns"))
        last = (self.of(name, end).max(initial=0) for name in frames for end in ("start_ns", "end_ns"))
        self.bits = int(max(self.ended.max(initial=0), *last) + 1).bit_length()
        if max(len(lanes), self.count).bit_length() + self.bits > 62:
            raise Error("This trace has too many threads for its length. Load fewer of its processes.")

    def of(self, frame: str, column: str) -> np.ndarray:
        if (frame, column) not in self._columns:
            self._columns[frame, column] = whole(self._frame(frame)[column])
        return self._columns[frame, column]

    def by_process(self, frame: str, column: str) -> np.ndarray:
        values = nones(self.count, np.int64)
        values[self.of(frame, "process")] = self.of(frame, column)
        return values

    def end_of(self, frame: str, column: str = "end_ns") -> np.ndarray:
        """With the end of the process for what never ended."""
        end = self.of(frame, column)
        if end.min(initial=0) >= 0:
            return end
        return filled(end, np.maximum(self.ended[self.of(frame, "process")], self.of(frame, "start_ns")))

    def key(self, lane: np.ndarray, time: np.ndarray) -> np.ndarray:
        key = np.left_shift(lane, self.bits, dtype=np.int64)
        key |= time
        return key

    def lane(self, key: np.ndarray) -> np.ndarray:
        return key >> self.bits

    def time(self, key: np.ndarray) -> np.ndarray:
        return key & (1 << self.bits) - 1

    def ends_of_lanes(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the first and of the last of those ordered keys, for each lane that has any."""
        edges = np.unique(np.searchsorted(keys, np.arange(len(self.process) + 1) << self.bits))
        return edges[:-1], edges[1:] - 1

    def call_rows(self, ids: np.ndarray) -> np.ndarray:
        return rows_of(ids, self._call_ids)

    def op_rows(self, ids: np.ndarray) -> np.ndarray:
        return rows_of(ids, self._op_ids)

    @cached_property
    def cut_short(self) -> np.ndarray:
        """By process: whether it went on after its last record."""
        losses = self.trace.losses
        short = self.by_process("processes", "dropped") > 0
        short[whole(losses["process"][among(losses["kind"], "damaged")].dropna())] = True
        return short | self.windowed

    @cached_property
    def overwritten(self) -> bool:
        return bool(self.trace.losses["detail"].str.contains("kept only the newest").any())

    @cached_property
    def windowed(self) -> bool:
        """Whether the trace begins in mid-run, so that counting calls from the first pairs nothing."""
        losses = self.trace.losses
        return bool(
            losses["detail"][among(losses["kind"], "part")].str.contains("events from").any()
            or self.overwritten
            or not among(losses["kind"], "part", "dropped", "damaged", "unreadable").all()
        )

    @property
    def from_the_first(self) -> bool:
        """Whether messages can be paired by counting them, which an excerpt of a large trace does not allow."""
        return not self.windowed and self.trace.own == ALWAYS

    @cached_property
    def watched(self) -> np.ndarray:
        """By process: whether its time in UCX was recorded. Format 1 holds no polling."""
        processes = self.trace.processes
        watched = np.zeros(self.count, bool)
        watched[whole(processes["process"][among(processes["level"], "events")])] = True
        return watched & bool(
            len(self.calls) or len(self.trace.polling) or not self.of("workers", "polls").any()
        )

    @cached_property
    def one_host(self) -> bool:
        return self.trace.processes["host"].nunique() <= 1

    def clock_error(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The bound on how far two processes' clocks differ."""
        if self.one_host:
            return np.zeros(len(one), np.int64)
        host = nones(self.count, np.int64)
        host[self.of("processes", "process")] = self.trace.processes["host"].cat.codes
        error = filled(self.by_process("clocks", "error_ns"), np.array(1 << self.bits))
        return np.where((host[one] == host[other]) | (other < 0), 0, error[one] + error[other])


def _runs_of_threads(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Rows of one thread mostly follow each other. For each such run: its process and thread, and its length."""
    process, thread = frame["process"].to_numpy(), frame["thread"].to_numpy()
    opens = np.ones(len(frame), bool)
    opens[1:] = (process[1:] != process[:-1]) | (thread[1:] != thread[:-1])
    first = np.flatnonzero(opens)
    return process[first].astype(np.int64) << 32 | thread[first], np.diff(first, append=len(frame))

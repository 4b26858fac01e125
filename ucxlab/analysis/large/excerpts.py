"""One span of a large trace as a trace in memory, with enough around it to tell who waited for whom."""

import itertools

import numpy as np
import pandas as pd

from ucxlab.analysis.waits.collectives import is_together
from ucxlab.trace.frames import LazyFrames, TraceFrames
from ucxlab.trace.index.frames import Index, IndexedFrames, Window
from ucxlab.trace.index.plan import END_NS
from ucxlab.trace.index.span import INDEXED
from ucxlab.trace.schema import FRAMES

# Of each neighbouring span, so much is read too.
_MARGIN = 1 / 16
_AROUND_NS = 1_000_000
_SERIES = ["process", "communicator", "name"]


def indexed(trace: TraceFrames) -> IndexedFrames:
    assert isinstance(trace.source, IndexedFrames)
    return trace.source


def index_of(trace: TraceFrames) -> Index:
    index = indexed(trace).index()
    assert index is not None
    return index


class Excerpts:
    """Reads the calls once, for what every span must know of the others."""

    def __init__(self, trace: TraceFrames) -> None:
        self._index = index = index_of(trace)
        self._lasting = {name: trace.frame(name) for name in FRAMES if name not in INDEXED}
        self.spans = index.spans()
        ended = int(self._lasting["processes"]["end_ns"].max())
        lengths = [int(max(min(end, ended) - start, 0) * _MARGIN) for start, end in self.spans]
        self._windows = [
            (start - before, min(end + after, END_NS))
            for (start, end), before, after in zip(
                self.spans, [0, *lengths[:-1]], [*lengths[1:], 0], strict=True
            )
        ]
        self._setup, self._counts, self._late_turns = self._survey_calls()
        # Its presence says that time in UCX was recorded.
        self._polled = next(
            (rows[:1] for rows in index.batches("polling") if len(rows)), index.empty("polling")
        )
        self._lasting |= {name: self._rows(name, 0) for name in INDEXED if not index.pieces[name]}

    def _survey_calls(self) -> tuple[pd.DataFrame, list[pd.Series], pd.Series]:
        """The calls that start and end MPI, how many collectives precede each window, and the late ones' turns."""
        index, none = self._index, self._index.empty("calls")
        late = index.open_at("calls", 0, END_NS, ["call_id"])["call_id"]
        setup, turns, counts = [none], [pd.Series(dtype="int64")], [_series(none).value_counts()]
        edges = [*(window[0] for window in self._windows), index.window[1]]
        for window in itertools.pairwise(edges) if index.pieces["calls"] else ():
            calls = index.read("calls", window, [*_SERIES, "call_id", "kind", "count", "start_ns"])
            if (starts := calls["start_ns"][calls["kind"] == "setup"]).size:
                found = index.read("calls", (starts.min(), starts.max() + 1))
                setup.append(found[found["kind"] == "setup"])
            calls = calls[is_together(calls)]
            turn = _turns(calls, counts[-1]).set_axis(calls["call_id"])
            turns.append(turn[turn.index.isin(late)])
            counts.append(counts[-1].add(_series(calls).value_counts(), fill_value=0))
        return pd.concat(setup), counts, pd.concat(turns)

    def outline(self) -> TraceFrames:
        """Only what tells when the work began and ended, and whether it was watched."""
        known = self._lasting | {
            "calls": self._setup.sort_values(["process", "start_ns"]),
            "polling": self._polled,
        }
        return TraceFrames(known)

    def margin_start(self, number: int) -> int:
        return self._windows[number][0]

    def __getitem__(self, number: int) -> TraceFrames:
        def build(name: str) -> pd.DataFrame:
            return self._lasting[name] if name in self._lasting else self._rows(name, number)

        excerpt = TraceFrames(LazyFrames(build))
        excerpt.own = self.spans[number]
        return excerpt

    def _rows(self, name: str, number: int) -> pd.DataFrame:
        window = self._windows[number]
        rows = self._index.read(name, window, open_at=self.spans[number][0])
        if name == "polling" and rows.empty:
            return self._polled
        if name != "calls":
            return rows
        inside = is_together(rows) & (rows["start_ns"] >= window[0])
        turn = _turns(rows[inside], self._counts[number]).reindex(rows.index)
        rows["turn"] = turn.fillna(rows["call_id"].map(self._late_turns)).fillna(0).astype("int64")
        if (
            lacking := self._setup[~self._setup["call_id"].isin(rows["call_id"][rows["kind"] == "setup"])]
        ).empty:
            return rows
        rows = pd.concat([rows, lacking.assign(turn=0)])
        return rows.sort_values(["process", "start_ns"], kind="stable", ignore_index=True)


def _series(calls: pd.DataFrame) -> pd.Series:
    """A number for each process's calls of one function on one communicator."""
    return pd.util.hash_pandas_object(calls[_SERIES], index=False)


def _turns(calls: pd.DataFrame, earlier: pd.Series) -> pd.Series:
    series = _series(calls)
    return series.groupby(series).cumcount() + series.map(earlier).fillna(0).astype(np.int64)


def window_for(trace: TraceFrames, wanted: tuple[float, float] | None) -> Window:
    """The wanted time if it is at most two spans, and otherwise the span in its middle."""
    first, last = (int(np.clip(each, 0, END_NS)) for each in wanted or (0, END_NS))
    spans = [span for span in index_of(trace).spans() if span[0] <= last and span[1] > first]
    return spans[len(spans) // 2] if len(spans) > 2 else (first, min(last + 1, END_NS))


def window_around(trace: TraceFrames, op_id: int) -> Window:
    """The time around an operation, within the two spans nearest to its end, where its data moves."""
    for ops in trace.batches("ops", ["op_id", "start_ns", "end_ns"]):
        for start, end in ops.loc[ops["op_id"] == op_id, ["start_ns", "end_ns"]].values:
            last = int(start if pd.isna(end) else end)
            spans = sorted(index_of(trace).spans(), key=lambda span: max(span[0] - last, last + 1 - span[1]))
            edges = [edge for span in spans[:2] for edge in span]
            return max(int(start) - _AROUND_NS, min(edges)), min(last + _AROUND_NS + 1, max(edges))
    return window_for(trace, None)


def of_window(trace: TraceFrames, window: Window) -> TraceFrames:
    """What began in a window or was still open then."""
    index = index_of(trace)

    def build(name: str) -> pd.DataFrame:
        if name not in INDEXED:
            return trace.frame(name)
        start = max((cut for cut in index.cuts if cut <= window[0]), default=0)
        rows = index.read(name, (start, window[1]), open_at=start)
        over = (
            rows["end_ns" if "end_ns" in rows else "start_ns" if "start_ns" in rows else "time_ns"]
            < window[0]
        )
        return rows[~over.fillna(False)].reset_index(drop=True)

    return TraceFrames(LazyFrames(build), trace.path)

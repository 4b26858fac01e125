"""The frames of a run that has an index: whole if they fit, and otherwise a span or some columns at a time."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import is_any
from ucxlab.trace.format.vocabulary import Op
from ucxlab.trace.index import memory, pieces, plan
from ucxlab.trace.index.build import build, one_ahead
from ucxlab.trace.index.pieces import Rows
from ucxlab.trace.index.span import INDEXED, Indivisible
from ucxlab.trace.index.store import Piece, Store
from ucxlab.trace.joins.frames import Frames
from ucxlab.trace.joins.join import Joined, join
from ucxlab.trace.schema import FRAMES

Window = tuple[int, int]
OWNERS = ("process", "sender", "receiver")
# Reading a frame holds Arrow's copy of it, and its order, beside the frame.
_READING = 2
_SAMPLES, _SAMPLE_RECORDS = 5, 20_000


class Index(NamedTuple):
    """A finished index, and the part of it that was asked for. It is small, and can be sent to a worker."""

    store: Store
    cuts: list[int]
    pieces: dict[str, list[Piece]]  # by frame
    dtypes: dict[str, dict[str, Any]]
    processes: list[int] | None
    window: Window

    def spans(self) -> list[Window]:
        first, last = self.window
        return [
            (max(a, first), min(b, last)) for a, b in itertools.pairwise(self.cuts) if a < last and b > first
        ]

    def touching(self, name: str, window: Window) -> list[Piece]:
        return [each for each in self.pieces[name] if each.first_ns < window[1] and each.last_ns >= window[0]]

    def read(
        self, name: str, window: Window, columns: Sequence[str] | None = None, open_at: int | None = None
    ) -> pd.DataFrame:
        """The rows that began in the window, and the earlier ones that were unsettled at the cut `open_at`."""
        wanted = [] if open_at is None else self._late(name, open_at, window[0])
        wanted += [(each, window) for each in self.touching(name, window)]
        return self._frame(name, wanted, columns)

    def open_at(self, name: str, cut: int, before: int, columns: Sequence[str]) -> pd.DataFrame:
        """The rows that began `before`, and were settled in a later span than their own, from `cut` on."""
        return self._frame(name, self._late(name, cut, before), columns)

    def empty(self, name: str) -> pd.DataFrame:
        return self._frame(name, [], None)

    def batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Every row once, in a frame for each span."""
        reads = (functools.partial(self.read, name, span, columns) for span in self.spans() or [self.window])
        return one_ahead(reads) if self.pieces[name] else (read() for read in reads)

    def _late(self, name: str, cut: int, before: int) -> list[tuple[Piece, Window]]:
        window = self.window[0], min(before, self.window[1])
        return [
            (each, window)
            for each in self.touching(name, window)
            if each.late and self.cuts[each.span + 1] > cut
        ]

    def _frame(
        self, name: str, wanted: list[tuple[Piece, Window]], columns: Sequence[str] | None
    ) -> pd.DataFrame:
        types = {column: self.dtypes[name][column] for column in columns or self.dtypes[name]}
        if not wanted:
            return pd.DataFrame({column: pd.array([], dtype) for column, dtype in types.items()})
        # With one process, the rows then need no sorting.
        wanted = sorted(wanted, key=lambda each: each[0].first_ns)
        return pieces.to_frame([self._rows(piece, window, list(types)) for piece, window in wanted], types)

    def _rows(self, piece: Piece, window: Window, columns: list[str]) -> Rows:
        time, constants = pieces.time_column(piece.frame), piece.constants
        ranges = {time: window} if piece.first_ns < window[0] or piece.last_ns >= window[1] else {}
        owners = [
            name for name in OWNERS if name in FRAMES[piece.frame].columns and self.processes is not None
        ]
        if owners and self.processes and owners[0] not in constants:
            ranges[owners[0]] = self.processes[0], self.processes[-1] + 1
        if any(constants[name] not in (self.processes or []) for name in owners if name in constants):
            ranges[time] = 0, 0
        columns, owners, labels = (
            [name for name in names if name not in constants] for names in (columns, owners, piece.labels)
        )
        names = list(dict.fromkeys([*columns, *ranges, *owners, pieces.PLACE]))
        table = pieces.read(self.store.file(*piece[:3]), names, labels, ranges)
        keep = np.ones(len(table), bool)
        if time in ranges:
            keep &= ((start := table[time].to_numpy()) >= ranges[time][0]) & (start < ranges[time][1])
        for owner in owners:
            keep &= np.isin(table[owner].to_numpy(), self.processes or [])
        table = table.select([*columns, pieces.PLACE])
        return Rows(table if keep.all() else pieces.rows_of(table, keep), constants)


class IndexedFrames(Frames):
    """The index is built when it is first needed. A trace that cannot have one is joined in memory, if it fits."""

    _keeps_sample = False

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._small, self._in_memory = plan.is_small(run), False
        self._index: Index | None = None

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in INDEXED:
            return super().__getitem__(name)
        if self._index is None and Store.of_run(self._aligned).finished() is None:
            self.check(name, self._guess_rows(name))
        if (index := self.index()) is None:
            return super().__getitem__(name)
        self.check(name, int(sum(each.rows for each in index.touching(name, index.window)) * self._share()))
        return index.read(name, index.window)

    @property
    def large(self) -> bool:
        """Whether analyses must go span by span too."""
        return not self._small and self.index() is not None

    @functools.cached_property
    def joined(self) -> Joined:
        """With an index, only the objects."""
        return join(self._aligned.events(None if self._in_memory else []))

    def index(self, executor: Executor | None = None) -> Index | None:
        if self._index is None and not self._in_memory:
            try:
                self.build(executor)
            except Indivisible as reason:
                self.check_whole(f"This trace cannot be joined in spans, because {reason}. Joining all of it")
                self._in_memory = True
                vars(self).pop("joined", None)
        return self._index

    def build(self, executor: Executor | None = None, cuts: list[int] | None = None) -> Index:
        store, stored = build(self._aligned.whole(), executor, cuts)
        by_frame = {name: [each for each in stored if each.frame == name] for name in INDEXED}
        self._index = Index(
            store,
            store.cuts() or [0, plan.END_NS],
            by_frame,
            {name: pieces.dtypes(name, by_frame[name]) for name in INDEXED},
            sorted(self.run.selected) if len(self.run.selected) < len(self.run.processes) else None,
            self.run.window or (0, plan.END_NS),
        )
        return self._index

    def batches(self, name: str, columns: Sequence[str] | None) -> Iterator[pd.DataFrame]:
        if name in INDEXED and self._index:
            return self._index.batches(name, columns)
        return iter([self[name] if columns is None else self[name][list(columns)]])

    def count(self, name: str) -> int:
        index = self._index
        if name in INDEXED and index and index.processes is None and self.run.window is None:
            return sum(each.rows for each in index.pieces[name])
        return sum(map(len, self.batches(name, list(FRAMES[name].columns)[:1])))

    def check_whole(self, what: str) -> None:
        records = plan.Density(self.run, self.run.selected).within(self.run.window)
        remedy = "Load a part of the trace with start_ns=, end_ns= or processes=."
        memory.check(what, records * memory.BYTES_PER_RECORD, remedy)

    def _share(self) -> float:
        """Of the window's records, the share of the selected processes."""
        chosen, everybody = (
            plan.Density(self._aligned, processes).within(self.run.window)
            for processes in (self.run.selected, range(len(self.run.processes)))
        )
        return chosen / max(everybody, 1)

    def _guess_rows(self, name: str) -> int:
        """From a few short windows, so that a hopeless request need not wait for the index. It errs low."""
        density = plan.Density(self._aligned, self.run.selected)
        if self._small or density.total < 2 * _SAMPLES * _SAMPLE_RECORDS:
            return 0
        rates = []
        for first in (np.arange(_SAMPLES) + 0.5) * density.total / _SAMPLES:
            events = self._aligned.between(*density.time_of(first + np.array([0, _SAMPLE_RECORDS])).tolist())
            sends = is_any(events.ops.kind, Op.TAG_SEND, Op.AM_SEND).sum()
            rates.append(sends if name == "messages" else len(events.tables().get(name, ())))
        return int(0.8 * np.median(rates) / _SAMPLE_RECORDS * density.within(self.run.window))

    def check(self, name: str, rows: int) -> None:
        # A nullable number has a byte of mask, and a label is about one byte.
        types = (pd.api.types.pandas_dtype(each.dtype) for each in FRAMES[name].columns.values())
        width = sum(getattr(each, "itemsize", 0) + (not isinstance(each, np.dtype)) for each in types)
        memory.check(
            f"The whole frame `{name}`",
            rows * width * _READING,
            f'Ask for less of it with trace.sql("select ... from {name}"), or load a part of the trace with '
            "start_ns=, end_ns= or processes=.",
        )

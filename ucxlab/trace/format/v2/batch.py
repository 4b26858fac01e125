"""The records of several files as one. Decoding a few records takes as long as decoding thousands."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ucxlab.trace.format.events import Part
from ucxlab.trace.format.table import is_sorted
from ucxlab.trace.format.v2 import chunks, layout
from ucxlab.trace.format.v2.file import FOREVER, File
from ucxlab.trace.format.v2.records import Records, joined
from ucxlab.trace.format.v2.span import Span

# No ref is so large, which leaves the bits above it for the file.
_REF_BITS = 57
_MOST_FILES, _MOST_RECORDS = 1 << (63 - _REF_BITS), 1 << 17
_EVENTS = sorted(layout.RECORDS.keys() - layout.CELL_STREAMS)
_OBJECTS = (layout.STREAM_WORKER, layout.STREAM_IFACE, layout.STREAM_ENDPOINT)


class Member:
    """One file's objects, and the events that were asked for, in order of time."""

    def __init__(self, file: File, part: Part, rank: int | None) -> None:
        self.file, self.part, self.rank = file, part, rank
        self.since, self.until = 0, FOREVER
        self.records = {stream: chunks.no_records(stream) for stream in _EVENTS}
        if part.selected:
            clock, window = part.clock, part.window
            # A microsecond more on each side, since the two directions of the clock round differently.
            bounds = (clock.ticks(window[0] - 1e3), clock.ticks(window[1] + 1e3)) if window else ()
            span = Span(file, *bounds)
            self.since, self.until = span.since, span.until
            self.records = {stream: self._chosen(span.read(stream)) for stream in _EVENTS}
        cells = file.read_all((*_OBJECTS, layout.STREAM_CONNECTION))
        # Those marks serve every later event, whenever they were made.
        if len(lasting := cells.pop(layout.STREAM_CONNECTION)) and part.selected:
            marks = joined([self.records[layout.STREAM_MARK], lasting])
            self.records[layout.STREAM_MARK] = _by_time(marks)
        self.records |= cells

    def _chosen(self, records: Records) -> Records:
        records = _by_time(records)
        if self.part.window and len(records):
            edges = np.searchsorted(self.part.clock.ns(records["start"]), self.part.window)
            return records.take(slice(*edges))
        return records


def _by_time(records: Records) -> Records:
    if len(records) < 2 or is_sorted(records["start"]):
        return records
    return records.take(np.argsort(records["start"], kind="stable"))


class Batch:
    """Consecutive processes. A column `whose` says whose each row is, by its place in `members`."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self.parts = members, [each.part for each in members]
        runs = [len(list(run)) for _, run in itertools.groupby(part.clock for part in self.parts)]
        self._new_clocks = np.cumsum([0, *runs], dtype=np.int32)

    def take(self, stream: int) -> Records:
        """Once for each stream. Its field `whose` is added."""
        pieces = [each.records.pop(stream) for each in self.members]
        records, whose = joined(pieces), self.whose([len(piece) for piece in pieces])
        return Records(records.fields | {"whose": whose}, records.ref, records.thread, records.open)

    def whose(self, counts: Sequence[int] | int) -> np.ndarray:
        if len(self.members) == 1:
            return np.zeros(np.sum(counts), np.int32)
        return np.repeat(np.arange(len(self.members), dtype=np.int32), counts)

    def process(self, whose: np.ndarray) -> np.ndarray:
        return whose + np.int32(self.parts[0].process)

    def each(self, values: Sequence[int] | np.ndarray, whose: np.ndarray) -> np.ndarray:
        """By row, or one for all rows."""
        return np.asarray(values)[0 if len(self.members) == 1 else whose]

    def ids(self, records: Records) -> np.ndarray:
        """The same whichever part of the trace is read."""
        return records.serial + self.each([part.first_op_id - 1 for part in self.parts], records["whose"])

    def edges(self, whose: np.ndarray) -> list[slice]:
        """Each member's rows."""
        firsts = np.searchsorted(whose, np.arange(len(self.members) + 1, dtype=whose.dtype))
        return list(itertools.starmap(slice, itertools.pairwise(firsts.tolist())))

    def ns(self, ticks: np.ndarray, whose: np.ndarray) -> np.ndarray:
        if len(self._new_clocks) == 2:
            return self.parts[0].clock.ns(ticks)
        pieces = np.split(ticks, np.searchsorted(whose, self._new_clocks[1:-1]))
        return np.concatenate(
            [self.parts[first].clock.ns(each) for first, each in zip(self._new_clocks, pieces, strict=False)]
        )

    def look_up(self, tables: Sequence[np.ndarray], numbers: np.ndarray, whose: np.ndarray) -> np.ndarray:
        """In each member's own table, whose last entry stands for all higher numbers too."""
        if len(tables) == 1:
            if len(numbers) and numbers.min() == numbers.max():
                return np.full(len(numbers), tables[0].take(numbers[0], mode="clip"))
            return tables[0].take(numbers, mode="clip")
        sizes = np.array([len(table) for table in tables])
        return np.concatenate(tables)[
            (np.cumsum(sizes) - sizes)[whose] + np.minimum(numbers, sizes[whose] - 1)
        ]

    def keys(self, refs: np.ndarray, whose: np.ndarray) -> np.ndarray:
        """Refs or ids that no other member's equal."""
        if len(self.members) == 1:
            return refs
        lowest = np.minimum(refs.astype(np.uint64), np.uint64((1 << _REF_BITS) - 1))
        return lowest | whose.astype(np.uint64) << np.uint64(_REF_BITS)


def batches(members: Iterable[Member]) -> Iterator[Batch]:
    """A large file is alone in its batch, so that its records are not copied."""
    waiting: list[Member] = []
    total = 0
    for member in members:
        count = sum(map(len, member.records.values()))
        if waiting and (len(waiting) == _MOST_FILES or total + count > _MOST_RECORDS):
            yield Batch(waiting)
            waiting, total = [], 0
        waiting.append(member)
        total += count
    if waiting:
        yield Batch(waiting)

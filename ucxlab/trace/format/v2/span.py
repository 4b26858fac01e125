"""The events of a file that belong to its trace, out of those that its pages and blocks happen to hold."""

import numpy as np

from ucxlab.trace.format.v2 import chunks, layout
from ucxlab.trace.format.v2.file import FOREVER, File
from ucxlab.trace.format.v2.records import Records

# What the program waits in is kept while it is open. UCX's own steps are of no use without their neighbours.
_STEPS = (layout.STREAM_TRANSFER, layout.STREAM_REGISTRATION)


class Span:
    """Holds at least the events that began from `first` to `last`, in ticks."""

    def __init__(self, file: File, first: float = 0, last: float = FOREVER) -> None:
        self._file = file
        self._slots = file.rings()
        self._blocks = file.load(first, last)
        stop = file.header["events_stopped"]
        self.since, self.until = file.kept_from, int(stop["ticks"]) if stop["cause"] else FOREVER

    def read(self, stream: int) -> Records:
        records = self._stored(stream)
        if (self.since, self.until, self._file.horizon) == (0, FOREVER, FOREVER):
            return records
        return records.take(
            np.flatnonzero(self._kept(stream, records) & (records["start"] <= self._file.horizon))
        )

    def left_out(self) -> int:
        """How many of its events were stored, but lie before or after the trace."""
        return sum(int((~self._kept(stream, self._stored(stream))).sum()) for stream in self._slots)

    def _kept(self, stream: int, records: Records) -> np.ndarray:
        start = records["start"]
        kept = (start >= self.since) & (start <= self.until)
        if "end" in records.fields and stream not in _STEPS:
            end = records["end"]
            kept |= records.open | ((start < self.since) & (end != FOREVER) & (start + end >= self.since))
        return kept

    def _stored(self, stream: int) -> Records:
        file, slots = self._file, self._slots[stream]
        records, sound = chunks.records_in(stream, slots, self._blocks)
        if not sound or (len(records) and records.serial[-1] > file.header["serials"][stream]):
            file.note("holds malformed events, which are left out with all of their kind")
            return records.take(np.zeros(0, int))
        if file.has_holes and len(records):
            # Each thread's serials rise, so what precedes the first missing one cannot be paired out of turn.
            serials = np.union1d(records.serial, (slots["ref"] >> np.uint64(8)).view(np.int64))
            inside = records.serial[records["start"] >= self.since]
            first = inside[0] if self.since and len(inside) else 0
            serials = np.append(first, serials[serials > first])
            last = serials[np.argmax(np.diff(serials, append=-1) != 1)]
            records = records.take(np.flatnonzero(records.serial <= last))
        return records

"""A file of format 1, as the `Reader` that the rest of ucxlab sees."""

import errno
import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ucxlab.trace.format.events import Events, Part
from ucxlab.trace.format.places.noted import Places
from ucxlab.trace.format.process import Count, Extents, Library, OpenOp, Process
from ucxlab.trace.format.timeline import Clock, Readings
from ucxlab.trace.format.v1 import layout
from ucxlab.trace.format.v1.decode import Decoder
from ucxlab.trace.format.v1.file import File, text_of
from ucxlab.trace.format.vocabulary import IN_PROGRESS, METHODS, OPS, UCT_OPS, ObjectFlag, Op, OpFlag, UctOp
from ucxlab.trace.record import options

_LARGEST = 2**62
_STOPS = {
    layout.STOP_SIZE_CAP: "it reached the size cap",
    layout.STOP_ADDRESS_SPACE: "it had no address space for a longer file (see `ulimit -v`)",
    layout.STOP_FILE_SIZE_LIMIT: "it reached the limit on a file's size (see `ulimit -f`)",
    layout.STOP_FILE_GONE: "its file was moved, removed or replaced while it ran",
    layout.STOP_TOO_MANY_OBJECTS: "it opened more than 65,535 workers or interfaces",
}
_ERRORS = {
    errno.ENOSPC: "the disk was full",
    errno.EDQUOT: "the disk quota was used up",
    errno.EMFILE: "it had too many open files (see `ulimit -n`)",
    errno.ENOMEM: "it ran out of memory",
    errno.EFAULT: "the file system could not back its mapped file, for lack of room or an I/O error",
}


class Reader:
    def __init__(self, path: Path) -> None:
        self._file = file = File(path)
        self._header = header = file.header
        self._environment = dict(line.partition("=")[::2] for line in file.texts[layout.TEXT_ENVIRONMENT])
        self.rank = options.rank_in(self._environment)
        self.op_ids = file.capacity(layout.STREAM_OP)
        self.readings = Readings(
            counter=(text_of(header["boot"]), text_of(header["clock"])),
            wall_ns=int(header["wall_ns"]),
            start=header["start"].item(),
            later=file.clock_pairs,
        )

    @property
    def damage(self) -> str | None:
        return self._file.damage

    def describe(self, clock: Clock) -> Process:
        file, header, texts = self._file, self._header, self._file.texts
        flags = int(header["flags"])
        libraries = [Library(*text.partition("\t")[::2]) for text in texts[layout.TEXT_LIBRARY]]
        config = (line for text in texts[layout.TEXT_CONFIG] for line in text.splitlines() if "=" in line)
        start, end = clock.ns(np.array([header["start"]["ticks"], header["end"]["ticks"]])).tolist()
        counts_exact = not flags & layout.FILE_COUNTS_INCOMPLETE
        lacking = (
            [] if counts_exact else [f"`counts` lacks interfaces, because {self._cause('counts_stopped')}"]
        )
        return Process(
            path=file.path,
            host=text_of(header["host"]),
            pid=int(header["pid"]),
            rank=self.rank,
            command=" ".join(
                shlex.join(text.removesuffix("\0").split("\0")) for text in texts[layout.TEXT_COMMAND]
            ),
            environment=self._environment,
            config=tuple(line.partition("=")[::2] for line in dict.fromkeys(config)),
            peer_errors=bool(
                (file.read(layout.STREAM_WORKER).fields["flags"] & ObjectFlag.PEER_ERRORS).any()
            ),
            libraries=tuple([each for each in libraries if each.version] or libraries),
            level="events" if header["level"] == layout.LEVEL_EVENTS else "counts",
            start_ns=start,
            end_ns=end,
            ended="clean" if flags & layout.FILE_CLOSED else "running" if file.running else "unclean",
            dropped=min(int(header["dropped"]), _LARGEST),
            drop_cause=self._cause("events_stopped") if header["dropped"] else None,
            dropped_from_ns=self._dropped_from(clock) if header["dropped"] else None,
            damage=file.damage,
            unobserved=(*texts[layout.TEXT_UNOBSERVED], *lacking),
            counts=self._counts(),
            counts_exact=counts_exact,
            event_cost_ns=self._event_cost(clock.ns_per_tick),
        )

    def _cause(self, stopped: str) -> str:
        _, cause, error = self._header[stopped].item()
        if cause == layout.STOP_SYSTEM_ERROR:
            return _ERRORS.get(error) or f"its file could not grow ({os.strerror(error & 0xFFFF)})"
        # The first release's files name no cause.
        capped = cause == layout.STOP_NONE and not self._header["flags"] & layout.FILE_DISK_FULL
        return _STOPS.get(layout.STOP_SIZE_CAP if capped else cause, "its file could not grow")

    def _dropped_from(self, clock: Clock) -> int:
        """Where the file does not say, the last time at which events are known to have been kept."""
        ticks = int(self._header["events_stopped"]["ticks"]) or max(
            (chunk.ticks for chunk in self._file.chunks[layout.STREAM_OP]),
            default=int(self._header["start"]["ticks"]),
        )
        return int(clock.ns(np.array([ticks], np.uint64))[0])

    def places(self) -> Places:
        return Places()

    @classmethod
    def events(cls, readers: Sequence[Self], parts: Sequence[Part]) -> Iterator[Events]:
        for reader, part in zip(readers, parts, strict=True):
            yield Decoder(reader._file, part.clock, part).events(reader.rank)

    def most_records(self) -> int:
        return sum(self._file.capacity(stream) for stream in self._file.chunks if stream >= layout.STREAM_OP)

    def extents(self, clock: Clock) -> Extents:
        found = []
        for stream, chunks in self._file.chunks.items():
            filled_at: dict[int, int] = {}
            for chunk in reversed(chunks if stream >= layout.STREAM_OP else []):
                last = filled_at.get(chunk.thread, int(self._header["end"]["ticks"]))
                found.append((chunk.ticks, max(last, chunk.ticks), chunk.capacity))
                filled_at[chunk.thread] = chunk.ticks
        first, until, rows = np.array(found, np.uint64).reshape(-1, 3).T
        return Extents(clock.ns(first), clock.ns(until), rows.astype(np.int64))

    def time_after(self, clock: Clock, nbytes: int) -> int | None:
        later = [
            chunk.ticks for each in self._file.chunks.values() for chunk in each if chunk.offset > nbytes
        ]
        return int(clock.ns(np.array([min(later)], np.uint64))[0]) if later else None

    def open_ops(self, clock: Clock, settled: set[int], most: int) -> list[OpenOp]:
        found = []
        for chunk in self._file.chunks[layout.STREAM_OP]:
            if chunk.offset in settled:
                continue
            ops = self._file.read(layout.STREAM_OP, [chunk]).fields
            pending = ops[(ops["status"] == IN_PROGRESS) & ((ops["flags"] & OpFlag.UNFOLLOWED) == 0)]
            # A chunk that is full of finished operations never changes again.
            if len(ops) == chunk.capacity and not len(pending):
                settled.add(chunk.offset)
            pending = pending[pending["kind"] <= len(OPS)][:most]
            for op, start in zip(pending, clock.ns(pending["start"]).tolist(), strict=True):
                tag = int(op["tag"]) if op["kind"] in (Op.TAG_SEND, Op.TAG_RECV, Op.AM_SEND) else None
                nbytes = int(op["nbytes"]) if op["nbytes"] < layout.NARROW_SPILLED else None
                found.append(OpenOp(OPS[op["kind"] - 1], tag, nbytes, start))
        return found

    def _counts(self) -> tuple[Count, ...]:
        totals: dict[tuple[str, str, int, int], np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
        tallies = self._file.read(layout.STREAM_TALLY).fields
        cells = np.stack([tallies["cells"][name] for name in ("count", "nbytes", "no_resource")], -1)
        for row, op, method in np.argwhere(cells.any(axis=-1)).tolist():
            place = text_of(tallies["transport"][row]), text_of(tallies["device"][row])
            key = (*place, UctOp.AM if op == layout.UOP_WIREUP else op, method)
            totals[key] += cells[row, op, method].astype(np.int64)
        return tuple(
            Count(transport, device, UCT_OPS[op], METHODS[method], *values.tolist())
            for (transport, device, op, method), values in sorted(totals.items())
        )

    def _event_cost(self, ns_per_tick: float) -> int | None:
        """A hook timed as recording began, plus an op record's share of the time spent in growing the file."""
        header = self._header
        if header["level"] != layout.LEVEL_EVENTS:
            return None
        growth = int(header["growth_ticks"]) / max(int(header["length"]), 1)
        ticks = int(header["ticks_per_1000_events"]) / 1000 + growth * layout.OP_RECORD.itemsize
        return round(min(ticks * ns_per_tick, _LARGEST))

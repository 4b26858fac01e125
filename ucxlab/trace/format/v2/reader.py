"""A file of format 2, as the `Reader` that the rest of ucxlab sees."""

import errno
import functools
import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ucxlab.trace.format.events import Events, Part
from ucxlab.trace.format.places.noted import Places
from ucxlab.trace.format.process import Count, Extents, Library, OpenOp, Process
from ucxlab.trace.format.timeline import Clock, Readings
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2.batch import Member, batches
from ucxlab.trace.format.v2.decode import Decoder
from ucxlab.trace.format.v2.file import FOREVER, File
from ucxlab.trace.format.v2.places import read_places
from ucxlab.trace.format.v2.records import text_of
from ucxlab.trace.format.v2.span import Span
from ucxlab.trace.format.v2.totals import read_totals
from ucxlab.trace.format.vocabulary import IN_PROGRESS, METHODS, OPS, UCT_OPS, ObjectFlag, Op, UctOp
from ucxlab.trace.record import options

_LARGEST = 2**62
_TAGGED = (Op.TAG_SEND, Op.TAG_RECV, Op.AM_SEND)
_KEPT_LAST = "it kept only the newest within the size cap"
_STOPS = {
    layout.STOP_SIZE_CAP: "it reached the size cap",
    layout.STOP_ADDRESS_SPACE: "it had no address space for a longer file (see `ulimit -v`)",
    layout.STOP_FILE_SIZE_LIMIT: "it reached the limit on a file's size (see `ulimit -f`)",
    layout.STOP_FILE_GONE: "its file was moved, removed or replaced while it ran",
    layout.STOP_FILE_CHANGED: "its file was cut short or overwritten while it ran",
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
        self.op_ids = int(header["serials"].max()) + 1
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
        start, end = clock.ns(np.array([header["start"]["ticks"], header["end"]["ticks"]])).tolist()
        counts_exact = not flags & layout.FILE_COUNTS_INCOMPLETE
        lacking = (
            [] if counts_exact else [f"`counts` lacks interfaces, because {self._cause('counts_stopped')}"]
        )
        if flags & layout.FILE_TOTALS_INCOMPLETE:
            lacking.append("`totals` lacks operations or calls, because there was no room for their rows")
        if flags & layout.FILE_OPEN_INCOMPLETE:
            lacking.append(
                "some unfinished operations may be missing, because there was no room even for them"
            )
        process = Process(
            path=file.path,
            host=text_of(header["host"]),
            pid=int(header["pid"]),
            rank=self.rank,
            command=" ".join(
                shlex.join(text.removesuffix("\0").split("\0")) for text in texts[layout.TEXT_COMMAND]
            ),
            environment=self._environment,
            config=_settings(*texts[layout.TEXT_CONFIG]),
            peer_errors=self._peer_errors,
            libraries=tuple([each for each in libraries if each.version] or libraries),
            level=options.LEVELS[header["level"] - layout.LEVEL_COUNTS],
            start_ns=start,
            end_ns=end,
            ended="clean" if flags & layout.FILE_CLOSED else "running" if file.running else "unclean",
            **self._losses(clock),
            damage=None,
            unobserved=(*texts[layout.TEXT_UNOBSERVED], *lacking),
            counts=self._counts,
            counts_exact=counts_exact,
            event_cost_ns=self._event_cost(clock.ns_per_tick),
            totals=read_totals(file, clock.ns_per_tick) if header["level"] == layout.LEVEL_PROFILE else None,
        )
        # Reading the pages may have found some.
        return replace(process, damage=file.damage)

    @property
    def _peer_errors(self) -> bool:
        return bool((self._file.read(layout.STREAM_WORKER)["flags"] & ObjectFlag.PEER_ERRORS).any())

    def _cause(self, stopped: str) -> str:
        _, cause, error = self._header[stopped].item()
        if cause == layout.STOP_SYSTEM_ERROR:
            return _ERRORS.get(error) or f"its file could not grow ({os.strerror(error & 0xFFFF)})"
        return _STOPS.get(cause, "its file could not grow")

    def _losses(self, clock: Clock) -> dict[str, Any]:
        file, stop = self._file, self._header["events_stopped"]
        dropped = int(self._header["dropped"])
        if stop["cause"] or file.kept_from:
            dropped += Span(file, last=file.kept_from).left_out()
        causes = [_KEPT_LAST] * bool(file.kept_from) + [self._cause("events_stopped")] * bool(stop["cause"])
        ticks = np.array([stop["ticks"], min(file.kept_from, FOREVER >> 1)], np.uint64)
        stopped, kept_from = clock.ns(ticks).tolist()
        return {
            "dropped": min(dropped, _LARGEST),
            "drop_cause": ", and then ".join(causes or ["it had no room"]) if dropped else None,
            "dropped_from_ns": stopped if dropped and stop["cause"] else None,
            "keeps_open": not self._header["flags"] & layout.FILE_OPEN_INCOMPLETE,
            "kept_from_ns": kept_from if file.kept_from else None,
        }

    def places(self) -> Places:
        return read_places(self._file.texts)

    @classmethod
    def events(cls, readers: Sequence[Self], parts: Sequence[Part]) -> Iterator[Events]:
        members = (Member(each._file, part, each.rank) for each, part in zip(readers, parts, strict=True))
        return (Decoder(batch).events() for batch in batches(members))

    def most_records(self) -> int:
        return self._file.most_events()

    def extents(self, clock: Clock) -> Extents:
        file = self._file
        starts = [slots["record"]["start"][slots["record"]["kind"] != 0] for slots in file.rings().values()]
        loose = [(each.min(), each.max(), len(each)) for each in starts if len(each)]
        found = np.array([*file.blocks[["first", "last", "records"]].tolist(), *loose], np.uint64)
        first, last, rows = found.reshape(-1, 3).T
        return Extents(clock.ns(first), clock.ns(last), rows.astype(np.int64))

    def time_after(self, clock: Clock, nbytes: int) -> int | None:
        blocks = self._file.blocks
        later = blocks["clock"]["ticks"][np.cumsum(blocks["records"]) > nbytes // layout.OP_RECORD.itemsize]
        return int(clock.ns(later[:1])[0]) if len(later) else None

    def open_ops(self, clock: Clock, settled: set[int], most: int) -> list[OpenOp]:
        """They never leave the pages, so there is little to read."""
        ops = self._file.read(layout.STREAM_OP)
        rows = np.flatnonzero(ops.open & (ops["status"] == IN_PROGRESS) & (ops["kind"] <= len(OPS)))
        ops = ops.take(rows[np.argsort(ops["start"][rows])[:most]])
        columns = ops["kind"], ops["tag"], ops["nbytes"].view(np.int64), clock.ns(ops["start"])
        return [
            OpenOp(OPS[kind - 1], tag if kind in _TAGGED else None, nbytes if nbytes >= 0 else None, start)
            for kind, tag, nbytes, start in zip(*(each.tolist() for each in columns), strict=True)
        ]

    @property
    def _counts(self) -> tuple[Count, ...]:
        totals: dict[tuple[str, str, int, int], np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
        tallies = self._file.read(layout.STREAM_TALLY)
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
        """A hook timed as recording began, plus an event's share of the time spent in packing and writing."""
        header = self._header
        if header["level"] != layout.LEVEL_EVENTS:
            return None
        packing = int(header["packing_ticks"]) / max(int(header["serials"].sum()), 1)
        ticks = int(header["ticks_per_1000_events"]) / 1000 + packing
        return round(min(ticks * ns_per_tick, _LARGEST))


@functools.lru_cache(16)
def _settings(*texts: str) -> tuple[tuple[str, str], ...]:
    """A context has hundreds, and most ranks have the same."""
    lines = (line for text in texts for line in text.splitlines() if "=" in line)
    return tuple(line.partition("=")[::2] for line in dict.fromkeys(lines))

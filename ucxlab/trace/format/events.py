"""The records of all processes as tables, with times in nanoseconds and references turned into row numbers."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ucxlab.trace.format.file import ProcessFile, Records, overlapping, text_of
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import NONE, Table, is_sorted, nones, pick

IN_PROGRESS = 1
FULL_MASK = np.uint64(2**64 - 1)


class Names(dict[str, int]):
    """Numbers labels in order of first use."""

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]

    def of(self, raw: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(raw, return_inverse=True)
        return np.array([self[text_of(name)] for name in distinct], np.int32)[places]


@dataclass
class Events:
    """Rows are in order of process, then of time. Objects are there for all processes, selected or not."""

    processes: Table
    workers: Table
    ifaces: Table
    endpoints: Table
    ops: Table
    transfers: Table
    arrivals: Table
    registrations: Table
    marks: Table
    names: dict[str, Names] = field(default_factory=dict)

    def marks_of(self, kind: int) -> Table:
        return self.marks.take(np.flatnonzero(self.marks.kind == kind))


def read_events(run: Run) -> Events:
    names: dict[str, Names] = defaultdict(Names)
    parts: dict[str, list[Table]] = defaultdict(list)
    rows: dict[str, int] = defaultdict(int)
    for number in range(len(run.files)):
        for name, table in _Process(run, number, names, dict(rows)).tables().items():
            table.process = np.full(len(table), number, np.int32)
            parts[name].append(table)
            rows[name] += len(table)
        rows["op_id"] += run.files[number].capacity(C.STREAM_OP)
    return Events(**{name: Table.stack(tables) for name, tables in parts.items()}, names=names)


class _Process:
    def __init__(self, run: Run, number: int, names: dict[str, Names], rows_before: dict[str, int]) -> None:
        self.file: ProcessFile = run.files[number]
        self.clock, self.names, self.window = run.clocks[number], names, run.window
        self.selected = number in run.selected
        self.before = defaultdict(int, rows_before)
        known = [names["protocol"][name] for name in self.file.texts[C.TEXT_PROTOCOLS][:255]]
        self.protocols = np.array([NONE, *known] + [NONE] * (255 - len(known)), np.int16)

    def tables(self) -> dict[str, Table]:
        marks = self._read(C.STREAM_MARK, timed=False).fields
        self.spills = marks[marks["kind"] == C.MARK_SPILL]
        marks = self._in_window(marks[marks["kind"] != C.MARK_SPILL])
        # Events first: in a running process, the objects that they name are then all written.
        ops, transfers, arrivals, registrations = (
            self._read(stream)
            for stream in (C.STREAM_OP, C.STREAM_TRANSFER, C.STREAM_ARRIVAL, C.STREAM_REGISTRATION)
        )
        self.refs = {"ops": ops.ref, "arrivals": arrivals.ref}
        tables = {"processes": self._process(), "workers": self._workers()}
        tables["ifaces"], tables["endpoints"] = self._ifaces(), self._endpoints()
        tables["ops"] = self._ops(ops)
        tables["transfers"] = self._with_folded(self._transfers(transfers), tables["ops"])
        tables["arrivals"] = self._arrivals(arrivals)
        tables["registrations"] = self._registrations(registrations.fields)
        tables["marks"] = self._marks(marks[np.argsort(marks["start"], kind="stable")])
        return tables

    def _read(self, stream: int, timed: bool = True) -> Records:
        chunks = self.file.chunks[stream] if self.selected else []
        if self.window:
            # A spill may be written long after its record, and a chunk made just after its first one began.
            last = self.clock.ticks(self.window[1] + 1e9) if timed else np.inf
            chunks = overlapping(chunks, self.clock.ticks(self.window[0]), last)
        records = self.file.read(stream, chunks)
        if not timed:
            return records
        start = records.fields["start"]
        if self.window or not is_sorted(start):
            rows = np.flatnonzero(self._inside(start))
            rows = rows[np.argsort(start[rows], kind="stable")]
            records = Records(*(column.take(rows) for column in records))
        return records

    def _inside(self, ticks: np.ndarray) -> np.ndarray:
        if not self.window:
            return np.ones(len(ticks), bool)
        ns = self.clock.ns(ticks)
        return (ns >= self.window[0]) & (ns < self.window[1])

    def _in_window(self, records: np.ndarray) -> np.ndarray:
        return records[self._inside(records["start"])]

    def _rows(self, table: str, refs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The rows of `table` that the wanted `refs` name."""
        rows = nones(len(refs))
        rows[wanted] = _find(self.refs[table], refs[wanted], self.before[table])
        return rows

    def _by_id(self, table: str, ids: np.ndarray) -> np.ndarray:
        rows = nones(1 << 16)
        rows[self.refs[table]] = self.before[table] + np.arange(len(self.refs[table]))
        rows[0] = NONE
        return rows.take(ids, mode="clip")

    def _widen(self, records: Records, narrow: np.ndarray, spilled: int) -> np.ndarray:
        values = narrow.astype(np.int64)
        special = np.flatnonzero(values >= C.NARROW_SPILLED)
        values[special] = NONE
        special = special[narrow[special] == C.NARROW_SPILLED]
        spills = self.spills[self.spills["detail"] == spilled][::-1]
        found = pick(spills["value"].astype(np.int64), _find(spills["ref"], records.ref[special]))
        values[special] = np.maximum(found, NONE)
        return values

    def _times(self, records: Records) -> dict[str, np.ndarray]:
        start = np.ascontiguousarray(records.fields["start"])
        times = {"start": self.clock.ns(start)}
        for name, spilled in (("posted", C.SPILL_POSTED), ("end", C.SPILL_END)):
            later = self._widen(records, records.fields[name], spilled)
            unset = later < 0
            later += start.view(np.int64)
            times[name] = self.clock.ns(later.view(np.uint64))
            times[name][unset] = NONE
        return times

    def _status(self, records: Records) -> np.ndarray:
        """A record that was read while it changed may have its status and not yet its end."""
        fields = records.fields
        return np.where(fields["end"] == C.NARROW_UNSET, np.int8(IN_PROGRESS), fields["status"])

    def _causes(self, origin: np.ndarray, kind: np.ndarray) -> dict[str, np.ndarray]:
        direct = kind == C.ORIGIN_CAUSE
        return {
            "op": self._rows("ops", origin, direct),
            "arrival": self._rows("arrivals", origin, direct),
            "origin": origin.copy(),
            "origin_kind": kind.astype(np.uint8),
        }

    def _process(self) -> Table:
        header = self.file.header
        start = self.clock.ns(np.array([header["start"]["ticks"]]))
        whole = not (header["dropped"] or self.file.running or self.file.damage or self.window)
        return Table(
            clock=np.array([self.clock.number]),
            start=np.maximum(start, self.window[0]) if self.window else start,
            rank=np.array([NONE if self.file.rank is None else self.file.rank]),
            # Whether it holds all that the process did up to its end.
            whole=np.array([whole and self.selected]),
            cut=np.array([bool(self.window and self.window[0] > start[0])]),
        )

    def _workers(self) -> Table:
        fields = self.file.read(C.STREAM_WORKER).fields
        self.refs["workers"] = fields["id"]
        return Table(
            flags=fields["flags"],
            request_bytes=fields["request_bytes"].astype(np.int64),
            segment_bytes=np.minimum(fields["segment_bytes"], 1 << 62).astype(np.int64),
            tag_sender_mask=fields["tag_sender_mask"],
            polls=fields["polls"].astype(np.int64),
            empty_polls=fields["empty_polls"].astype(np.int64),
        )

    def _ifaces(self) -> Table:
        fields = self.file.read(C.STREAM_IFACE).fields
        self.refs["ifaces"] = fields["id"]
        return Table(
            worker=self._by_id("workers", fields["worker"]),
            transport=self.names["transport"].of(fields["transport"]),
            device=self.names["device"].of(fields["device"]),
            device_address=fields["device_address"],
            address=fields["address"],
            start=self.clock.ns(fields["start"]),
        )

    def _endpoints(self) -> Table:
        fields = self.file.read(C.STREAM_ENDPOINT).fields
        copied = ("flags", "key", "owner", "address", "peer_device_address", "peer_address")
        return Table(
            iface=self._by_id("ifaces", fields["iface"]),
            start=self.clock.ns(fields["start"]),
            **{name: fields[name] for name in copied},
        )

    def _ops(self, records: Records) -> Table:
        fields = records.fields
        ops = Table(
            op_id=records.place + self.before["op_id"],
            thread=records.thread,
            nbytes=self._widen(records, fields["nbytes"], C.SPILL_NBYTES),
            status=self._status(records),
            **{name: fields[name].copy() for name in ("kind", "flags", "memory", "tag", "object", "link")},
            **self._times(records),
        )
        ops.worker = np.where(ops.flags & C.OP_ON_WORKER, self._by_id("workers", ops.object), np.int32(NONE))
        ops.arrival = self._rows("arrivals", ops.link, (ops.flags & C.OP_DELIVERED) != 0)
        ops.mask = np.full(len(ops), FULL_MASK)
        masks = self.spills[self.spills["detail"] == C.SPILL_MASK]
        rows = _find(records.ref, masks["ref"])
        ops.mask[rows[rows >= 0]] = masks["value"][rows >= 0]
        return ops

    def _wire(self, records: Records) -> dict[str, np.ndarray]:
        fields = records.fields
        return {
            "iface": self._by_id("ifaces", fields["iface"]),
            "packet": fields["packet"].copy(),
            "label": fields["wire"]["label"].copy(),
            "id": fields["wire"]["id"].copy(),
            "size": self._widen(records, fields["wire"]["size"], C.SPILL_SIZE),
        }

    def _transfers(self, records: Records) -> Table:
        fields = records.fields
        return Table(
            uct_op=fields["kind"] - np.uint8(1),
            method=fields["method"].copy(),
            nbytes=self._widen(records, fields["nbytes"], C.SPILL_NBYTES),
            key=fields["endpoint"].copy(),
            protocol=self.protocols[fields["protocol"]],
            status=self._status(records),
            unfollowed=fields["unfollowed"] != 0,
            **self._wire(records),
            **self._causes(fields["origin"], fields["origin_kind"]),
            **self._times(records),
        )

    def _with_folded(self, transfers: Table, ops: Table) -> Table:
        """Gives each inline send the transfer that its record stands for. Its interface is found later."""
        rows = np.flatnonzero(ops.flags & C.OP_FOLDED).astype(np.int32)
        if not len(rows):
            return transfers
        nbytes, posted = ops.nbytes[rows], ops.posted[rows]
        given = {
            "uct_op": C.UOP_AM,
            "method": C.METHOD_SHORT,
            "packet": C.PACKET_EAGER_ONLY,
            "protocol": NONE,
            "iface": NONE,
            "arrival": NONE,
            "origin_kind": C.ORIGIN_CAUSE,
            "op": rows + self.before["ops"],
            "key": ops.link[rows],
            "label": ops.tag[rows],
            "size": nbytes,
            "nbytes": nbytes + 8,
            "start": ops.start[rows],
            "posted": posted,
            "end": posted,
            "status": posted < 0,
        }
        # Both are in order of time already, so the rarer full records are slotted in among these.
        places = np.searchsorted(given["start"], transfers.start) + np.arange(len(transfers))
        folded = np.ones(len(rows) + len(transfers), bool)
        folded[places] = False
        merged = {}
        for name, column in vars(transfers).items():
            merged[name] = np.empty(len(folded), column.dtype)
            merged[name][folded if len(transfers) else slice(None)] = given.pop(name, 0)
            merged[name][places] = column
        return Table(**merged)

    def _arrivals(self, records: Records) -> Table:
        fields = records.fields
        return Table(
            start=self.clock.ns(fields["start"]),
            socket=fields["socket"].copy(),
            waits=fields["kind"] == C.ARRIVAL_WAITS,
            **self._wire(records),
        )

    def _registrations(self, fields: np.ndarray) -> Table:
        return Table(
            start=self.clock.ns(fields["start"]),
            end=np.where(fields["end"], self.clock.ns(fields["end"]), NONE),
            nbytes=fields["nbytes"].astype(np.int64),
            status=fields["status"].copy(),
            domain=self.names["domain"].of(fields["domain"]),
            **self._causes(fields["origin"], fields["origin_kind"]),
        )

    def _marks(self, fields: np.ndarray) -> Table:
        kind, value = fields["kind"].copy(), fields["value"].copy()
        binds = kind == C.MARK_BIND
        has_cause = np.isin(kind, (C.MARK_REQUEST, C.MARK_HANDLE, C.MARK_MAPPED))
        has_end = np.isin(kind, (C.MARK_SEGMENT, C.MARK_GAP)) & (value != 0)
        protocol = np.select([binds, kind == C.MARK_MAPPED], [fields["detail"], value.astype(np.uint8)])
        return Table(
            kind=kind,
            value=value,
            detail=fields["detail"].copy(),
            start=self.clock.ns(fields["start"]),
            end=np.where(has_end, self.clock.ns(value), NONE),
            worker=self._by_id("workers", np.where(binds, 0, fields["worker"])),
            protocol=self.protocols[protocol],
            **self._causes(
                fields["ref"],
                np.select([binds, has_cause], [fields["worker"].astype(int), C.ORIGIN_CAUSE], 0),
            ),
        )


def _find(refs: np.ndarray, wanted: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Where each of `wanted` stands in `refs`."""
    if not len(refs) or not len(wanted):
        return nones(len(wanted))
    order = None if is_sorted(refs) else np.argsort(refs, kind="stable")
    places = np.minimum(np.searchsorted(refs if order is None else refs[order], wanted), len(refs) - 1)
    places = places if order is None else order[places]
    return np.where(refs[places] == wanted, places + first_row, NONE).astype(np.int32)

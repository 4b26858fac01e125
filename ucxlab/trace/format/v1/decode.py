"""From the records of one file to events: times in nanoseconds, and references turned into row numbers."""

import numpy as np

from ucxlab.trace.format.events import (
    Arrivals,
    Codes,
    Control,
    Endpoints,
    Events,
    Ifaces,
    Marks,
    Ops,
    Part,
    Processes,
    Registrations,
    Transfers,
    Workers,
)
from ucxlab.trace.format.table import NEVER, NONE, find, interleaved, is_sorted, nones, pick
from ucxlab.trace.format.timeline import Clock
from ucxlab.trace.format.v1 import layout
from ucxlab.trace.format.v1.file import File, Records, overlapping, text_of
from ucxlab.trace.format.vocabulary import FULL_MASK, IN_PROGRESS, Mark, Method, OpFlag, Origin, Packet, UctOp


class Decoder:
    def __init__(self, file: File, clock: Clock, part: Part) -> None:
        self.file, self.clock, self.part = file, clock, part
        self.names, self.window, self.before = part.names, part.window, part.rows_before
        known = [self.names.protocol.code(name) for name in file.texts[layout.TEXT_PROTOCOLS][:255]]
        self.protocols = np.array([NONE, *known] + [NONE] * (255 - len(known)), np.int16)

    def events(self, rank: int | None) -> Events:
        marks = self._read(layout.STREAM_MARK, timed=False).fields
        self.spills = marks[marks["kind"] == layout.MARK_SPILL]
        marks = self._in_window(marks[marks["kind"] != layout.MARK_SPILL])
        # Events first: in a running process, the objects that they name are then all written.
        ops, control, transfers, arrivals, registrations = (
            self._read(stream)
            for stream in (
                layout.STREAM_OP,
                layout.STREAM_CONTROL,
                layout.STREAM_TRANSFER,
                layout.STREAM_ARRIVAL,
                layout.STREAM_REGISTRATION,
            )
        )
        self.refs = {"ops": ops.ref, "arrivals": arrivals.ref}
        workers, ifaces, endpoints = self._workers(), self._ifaces(), self._endpoints()
        calls = self._ops(ops)
        return Events(
            processes=self._process(rank),
            workers=workers,
            ifaces=ifaces,
            endpoints=endpoints,
            ops=calls,
            control=self._control(control),
            transfers=self._with_folded(self._transfers(transfers), calls),
            arrivals=self._arrivals(arrivals, ifaces),
            registrations=self._registrations(registrations.fields),
            marks=self._marks(marks[np.argsort(marks["start"], kind="stable")]),
            names=self.names,
        )

    def _own(self, records: np.ndarray) -> np.ndarray:
        return np.full(len(records), self.part.process, np.int32)

    def _read(self, stream: int, timed: bool = True) -> Records:
        chunks = self.file.chunks[stream] if self.part.selected else []
        if self.window:
            # A spill may be written long after its record.
            last = self.clock.ticks(self.window[1]) if timed else np.inf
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
        rows, chosen = nones(len(refs)), np.flatnonzero(wanted)
        rows[chosen] = find(self.refs[table], refs[chosen], self.before[table])
        return rows

    def _by_id(self, table: str, ids: np.ndarray) -> np.ndarray:
        rows = nones(1 << 16)
        rows[self.refs[table]] = self.before[table] + np.arange(len(self.refs[table]))
        rows[0] = NONE
        return rows.take(ids, mode="clip")

    def _widen(self, records: Records, narrow: np.ndarray, spilled: int) -> np.ndarray:
        values = narrow.astype(np.int64)
        special = np.flatnonzero(values >= layout.NARROW_SPILLED)
        values[special] = NONE
        if not len(special := special[narrow[special] == layout.NARROW_SPILLED]):
            return values
        spills = self.spills[self.spills["detail"] == spilled][::-1]
        found = pick(spills["value"].astype(np.int64), find(spills["ref"], records.ref[special]))
        values[special] = np.maximum(found, NONE)
        return values

    def _times(self, records: Records) -> dict[str, np.ndarray]:
        start = np.ascontiguousarray(records.fields["start"])
        times = {"start": self.clock.ns(start)}
        for name, spilled in (("posted", layout.SPILL_POSTED), ("end", layout.SPILL_END)):
            later = self._widen(records, records.fields[name], spilled)
            unset = later < 0
            later += start.view(np.int64)
            times[name] = self.clock.ns(later.view(np.uint64))
            times[name][unset] = NONE
        return times

    def _status(self, records: Records) -> np.ndarray:
        """A record that was read while it changed may have its status and not yet its end."""
        fields = records.fields
        return np.where(fields["end"] == layout.NARROW_UNSET, np.int8(IN_PROGRESS), fields["status"])

    def _causes(self, origin: np.ndarray, kind: np.ndarray) -> dict[str, np.ndarray]:
        direct = kind == Origin.CAUSE
        return {
            "op": self._rows("ops", origin, direct),
            "arrival": self._rows("arrivals", origin, direct),
            **dict.fromkeys(("origin", "cause_ref"), origin.copy()),
            "origin_kind": kind.astype(np.uint8),
        }

    def _process(self, rank: int | None) -> Processes:
        header = self.file.header
        start = self.clock.ns(np.array([header["start"]["ticks"]]))
        whole = not (header["dropped"] or self.file.running or self.file.damage or self.window)
        return Processes(
            process=self._own(start),
            clock=np.array([self.clock.number]),
            start=np.maximum(start, self.window[0]) if self.window else start,
            end=np.array([NEVER]),
            knows_open=np.array([False]),
            rank=np.array([NONE if rank is None else rank]),
            whole=np.array([whole and self.part.selected]),
            cut=np.array([bool(self.window and self.window[0] > start[0])]),
        )

    def _workers(self) -> Workers:
        fields = self.file.read(layout.STREAM_WORKER).fields
        self.refs["workers"] = fields["id"]
        return Workers(
            process=self._own(fields),
            flags=fields["flags"],
            request_bytes=fields["request_bytes"].astype(np.int64),
            segment_bytes=np.minimum(fields["segment_bytes"], 1 << 62).astype(np.int64),
            tag_sender_mask=fields["tag_sender_mask"],
            polls=fields["polls"].astype(np.int64),
            empty_polls=fields["empty_polls"].astype(np.int64),
        )

    def _ifaces(self) -> Ifaces:
        fields = self.file.read(layout.STREAM_IFACE).fields
        self.refs["ifaces"] = fields["id"]
        return Ifaces(
            process=self._own(fields),
            worker=self._by_id("workers", fields["worker"]),
            transport=_codes(self.names.transport, fields["transport"]),
            device=_codes(self.names.device, fields["device"]),
            device_address=fields["device_address"],
            address=fields["address"],
            start=self.clock.ns(fields["start"]),
        )

    def _endpoints(self) -> Endpoints:
        fields = self.file.read(layout.STREAM_ENDPOINT).fields
        copied = ("flags", "key", "owner", "address", "peer_device_address", "peer_address")
        return Endpoints(
            process=self._own(fields),
            iface=self._by_id("ifaces", fields["iface"]),
            start=self.clock.ns(fields["start"]),
            sent=np.zeros(len(fields), np.uint32),
            **{name: fields[name] for name in copied},
        )

    def _ops(self, records: Records) -> Ops:
        fields = records.fields
        copied = {name: fields[name].copy() for name in ("kind", "flags", "memory", "tag", "object", "link")}
        flags, mask = copied["flags"], np.full(len(fields), FULL_MASK)
        masks = self.spills[self.spills["detail"] == layout.SPILL_MASK]
        rows = find(records.ref, masks["ref"])
        mask[rows[rows >= 0]] = masks["value"][rows >= 0]
        return Ops(
            process=self._own(fields),
            op_id=records.place + self.part.first_op_id,
            thread=records.thread,
            nbytes=self._widen(records, fields["nbytes"], layout.SPILL_NBYTES),
            status=self._status(records),
            worker=np.where(
                flags & OpFlag.ON_WORKER, self._by_id("workers", copied["object"]), np.int32(NONE)
            ),
            arrival=self._rows("arrivals", copied["link"], (flags & OpFlag.DELIVERED) != 0),
            ref=records.ref,
            arrival_ref=copied["link"],
            mask=mask,
            site=nones(len(mask)),
            region=nones(len(mask)),
            **copied,
            **self._times(records),
        )

    def _control(self, records: Records) -> Control:
        fields = records.fields
        return Control(
            process=self._own(fields),
            thread=records.thread,
            unfollowed=(fields["flags"] & OpFlag.UNFOLLOWED) != 0,
            worker=self._by_id("workers", fields["tag"].astype(np.uint16)),
            nbytes=self._widen(records, fields["nbytes"], layout.SPILL_NBYTES),
            status=self._status(records),
            **{name: fields[name].copy() for name in ("kind", "memory", "object")},
            **self._times(records),
        )

    def _wire(self, records: Records) -> dict[str, np.ndarray]:
        fields = records.fields
        return {
            "iface": self._by_id("ifaces", fields["iface"]),
            "packet": fields["packet"].copy(),
            "label": fields["wire"]["label"].copy(),
            "id": fields["wire"]["id"].copy(),
            "sequence": np.zeros(len(fields), np.uint32),
            "size": self._widen(records, fields["wire"]["size"], layout.SPILL_SIZE),
        }

    def _transfers(self, records: Records) -> Transfers:
        fields = records.fields
        return Transfers(
            process=self._own(fields),
            uct_op=fields["kind"] - np.uint8(1),
            method=fields["method"].copy(),
            nbytes=self._widen(records, fields["nbytes"], layout.SPILL_NBYTES),
            key=fields["endpoint"].copy(),
            protocol=self.protocols[fields["protocol"]],
            status=self._status(records),
            unfollowed=fields["unfollowed"] != 0,
            **{name: fields[name].astype(np.int8) - np.int8(1) for name in ("local_memory", "remote_memory")},
            **self._wire(records),
            **self._causes(fields["origin"], fields["origin_kind"]),
            **self._times(records),
        )

    def _with_folded(self, transfers: Transfers, ops: Ops) -> Transfers:
        """Gives each inline send the transfer that its record stands for. Its interface is found later."""
        rows = np.flatnonzero(ops.flags & OpFlag.FOLDED)
        if not len(rows):
            return transfers
        nbytes, posted = ops.nbytes[rows], ops.posted[rows]
        given = {
            "process": self.part.process,
            "uct_op": UctOp.AM,
            "method": Method.SHORT,
            "packet": Packet.EAGER_ONLY,
            "protocol": NONE,
            "iface": NONE,
            "local_memory": NONE,
            "remote_memory": NONE,
            "arrival": NONE,
            "origin_kind": Origin.CAUSE,
            "op": rows + self.before["ops"],
            "key": ops.link[rows],
            "label": ops.tag[rows],
            "size": nbytes,
            "nbytes": nbytes + 8,
            "start": ops.start[rows],
            "posted": posted,
            "end": posted.copy(),
            "status": posted < 0,
        }
        # Both are in order of time already, so the rarer full records are slotted in among these.
        places = np.searchsorted(given["start"], transfers.start) + np.arange(len(transfers))
        return interleaved(transfers, places, len(rows) + len(transfers), given)

    def _arrivals(self, records: Records, ifaces: Ifaces) -> Arrivals:
        fields, wire = records.fields, self._wire(records)
        return Arrivals(
            process=self._own(fields),
            start=self.clock.ns(fields["start"]),
            ref=records.ref,
            socket=fields["socket"].copy(),
            waits=fields["kind"] == layout.ARRIVAL_WAITS,
            alone=np.zeros(len(fields), bool),
            worker=pick(ifaces.worker, np.maximum(wire["iface"] - self.before["ifaces"], NONE)),
            **wire,
        )

    def _registrations(self, fields: np.ndarray) -> Registrations:
        return Registrations(
            process=self._own(fields),
            start=self.clock.ns(fields["start"]),
            end=np.where(fields["end"], self.clock.ns(fields["end"]), NONE),
            nbytes=fields["nbytes"].astype(np.int64),
            status=fields["status"].copy(),
            domain=_codes(self.names.domain, fields["domain"]),
            **self._causes(fields["origin"], fields["origin_kind"]),
        )

    def _marks(self, fields: np.ndarray) -> Marks:
        kind, value = fields["kind"].copy(), fields["value"].copy()
        binds = kind == Mark.BIND
        has_cause = np.isin(kind, (Mark.REQUEST, Mark.HANDLE, Mark.MAPPED))
        has_end = np.isin(kind, (Mark.SEGMENT, Mark.GAP)) & (value != 0)
        protocol = np.select([binds, kind == Mark.MAPPED], [fields["detail"], value.astype(np.uint8)])
        return Marks(
            process=self._own(fields),
            kind=kind,
            value=value,
            detail=fields["detail"].copy(),
            start=self.clock.ns(fields["start"]),
            end=np.where(has_end, self.clock.ns(value), NONE),
            worker=self._by_id("workers", np.where(binds, 0, fields["worker"])),
            protocol=self.protocols[protocol],
            **self._causes(
                fields["ref"],
                np.select([binds, has_cause], [fields["worker"].astype(int), Origin.CAUSE], 0),
            ),
        )


def _codes(codes: Codes, raw: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(raw, return_inverse=True)
    return np.array([codes.code(text_of(name)) for name in distinct], np.int32)[places]

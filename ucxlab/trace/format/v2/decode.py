"""From the records of one file to events: times in nanoseconds, and references turned into row numbers."""

from collections.abc import Sized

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
    Polling,
    Processes,
    Regions,
    Registrations,
    Transfers,
    Workers,
)
from ucxlab.trace.format.table import NEVER, NONE, is_any, is_sorted, nones, pick
from ucxlab.trace.format.timeline import Clock
from ucxlab.trace.format.v2 import calls as mpi
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2.file import FOREVER, File
from ucxlab.trace.format.v2.places import site_and_region
from ucxlab.trace.format.v2.records import Records, text_of
from ucxlab.trace.format.v2.span import Span
from ucxlab.trace.format.vocabulary import IN_PROGRESS, Mark, Method, OpFlag, Origin, Packet, UctOp


class Decoder:
    def __init__(self, file: File, clock: Clock, part: Part) -> None:
        self.file, self.clock, self.part = file, clock, part
        self.names, self.window, self.before = part.names, part.window, part.rows_before
        self._by_ids: dict[str, np.ndarray] = {}
        known = [self.names.protocol.code(name) for name in file.texts[layout.TEXT_PROTOCOLS][:255]]
        self.protocols = np.array([NONE, *known] + [NONE] * (255 - len(known)), np.int16)
        # A microsecond more on each side, since the two directions of the clock round differently.
        bounds = (clock.ticks(self.window[0] - 1e3), clock.ticks(self.window[1] + 1e3)) if self.window else ()
        self.span = Span(file, *bounds) if part.selected else None

    def events(self, rank: int | None) -> Events:
        marks = self._with_connections(self._read(layout.STREAM_MARK))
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
        steps, mpi_calls = self._read(layout.STREAM_REQUEST), self._read(layout.STREAM_CALL)
        texts = self.file.texts
        communicators, ids = mpi.communicators(texts[layout.TEXT_COMMUNICATOR], self.part)
        used = _find(ids, mpi_calls["communicator"], self.before["communicators"])
        self.refs = {"ops": ops.ref, "arrivals": arrivals.ref}
        workers, ifaces, endpoints = self._workers(), self._ifaces(), self._endpoints()
        calls, process = self._ops(ops), self._process(rank)
        return Events(
            processes=process,
            workers=workers,
            ifaces=ifaces,
            endpoints=endpoints,
            ops=calls,
            control=self._control(control),
            transfers=self._with_folded(self._transfers(transfers), calls, ops["sequence"], process),
            arrivals=self._arrivals(arrivals, ifaces),
            registrations=self._registrations(registrations),
            marks=self._marks(marks),
            names=self.names,
            polling=self._polling(self._read(layout.STREAM_POLLING)),
            regions=self._regions(self._read(layout.STREAM_REGION)),
            calls=mpi.calls(mpi_calls, texts[layout.TEXT_FUNCTION], used, self.clock, self.part),
            request_steps=mpi.request_steps(steps, self.clock, self.part),
            communicators=communicators,
        )

    def _own(self, records: Sized) -> np.ndarray:
        return np.full(len(records), self.part.process, np.int32)

    def _read(self, stream: int) -> Records:
        """The events that were asked for, in order of time."""
        records = self.span.read(stream) if self.span else self.file.read(stream).take(np.zeros(0, int))
        start = records["start"]
        if self.window or not is_sorted(start):
            rows = np.flatnonzero(self._inside(start))
            records = records.take(rows[np.argsort(start[rows], kind="stable")])
        return records

    def _with_connections(self, marks: Records) -> Records:
        """Those marks serve every later event, whenever they were made."""
        lasting = self.file.read(layout.STREAM_CONNECTION)
        if not len(lasting) or not self.part.selected:
            return marks
        marks = marks.followed_by(lasting)
        return marks.take(np.argsort(marks["start"], kind="stable"))

    def _inside(self, ticks: np.ndarray) -> np.ndarray:
        if not self.window:
            return np.ones(len(ticks), bool)
        ns = self.clock.ns(ticks)
        return (ns >= self.window[0]) & (ns < self.window[1])

    def _rows(self, table: str, refs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The rows of `table` that the wanted `refs` name."""
        rows = nones(len(refs))
        rows[wanted] = _find(self.refs[table], refs[wanted], self.before[table])
        return rows

    def _by_id(self, table: str, ids: np.ndarray) -> np.ndarray:
        if table not in self._by_ids:
            known = self.refs[table]
            rows = self._by_ids[table] = nones(int(known.max(initial=0)) + 2)
            rows[known] = self.before[table] + np.arange(len(known))
            rows[0] = NONE
        return self._by_ids[table].take(ids, mode="clip")

    def _times(self, records: Records) -> dict[str, np.ndarray]:
        """`start`, and whichever of `posted` and `end` the records have: those are ticks after it."""
        start = records["start"]
        times = {"start": self.clock.ns(start)}
        for name in records.fields.keys() & {"posted", "end"}:
            times[name] = self.clock.ns(start + records[name])
            times[name][records[name].view(np.int64) < 0] = NONE
        return times

    def _status(self, records: Records) -> np.ndarray:
        """A record that was read while it changed may have its status and not yet its end."""
        return np.where(records["end"].view(np.int64) < 0, np.int8(IN_PROGRESS), records["status"])

    def _causes(self, origin: np.ndarray, kind: np.ndarray) -> dict[str, np.ndarray]:
        direct = kind == Origin.CAUSE
        return {
            "op": self._rows("ops", origin, direct),
            "arrival": self._rows("arrivals", origin, direct),
            "origin": origin.astype(np.uint32),
            "cause_ref": origin,
            "origin_kind": kind.astype(np.uint8),
        }

    def _process(self, rank: int | None) -> Processes:
        header = self.file.header
        start = self.clock.ns(np.array([header["start"]["ticks"]]))
        since, until = (self.span.since, self.span.until) if self.span else (0, FOREVER)
        begins = np.maximum(start, self.window[0]) if self.window else start
        if since:
            begins = np.maximum(begins, self.clock.ns(np.array([min(since, FOREVER >> 1)], np.uint64)))
        whole = not (until < FOREVER or self.file.running or self.file.damage or self.window)
        return Processes(
            process=self._own(start),
            clock=np.array([self.clock.number]),
            start=begins,
            end=self.clock.ns(np.array([until], np.uint64)) if until < FOREVER else np.array([NEVER]),
            rank=np.array([NONE if rank is None else rank]),
            whole=np.array([whole and self.part.selected]),
            cut=begins > start,
            knows_open=np.array([bool(since) and not (self.window or self.file.has_holes)]),
        )

    def _workers(self) -> Workers:
        records = self.file.read(layout.STREAM_WORKER)
        self.refs["workers"] = records["id"]
        return Workers(
            process=self._own(records),
            flags=records["flags"],
            request_bytes=records["request_bytes"].astype(np.int64),
            segment_bytes=np.minimum(records["segment_bytes"], 1 << 62).astype(np.int64),
            tag_sender_mask=records["tag_sender_mask"],
            polls=records["polls"].astype(np.int64),
            empty_polls=records["empty_polls"].astype(np.int64),
        )

    def _ifaces(self) -> Ifaces:
        records = self.file.read(layout.STREAM_IFACE)
        self.refs["ifaces"] = records["id"]
        return Ifaces(
            process=self._own(records),
            worker=self._by_id("workers", records["worker"]),
            transport=_codes(self.names.transport, records["transport"]),
            device=_codes(self.names.device, records["device"]),
            device_address=records["device_address"],
            address=records["address"],
            start=self.clock.ns(records["start"]),
        )

    def _endpoints(self) -> Endpoints:
        records = self.file.read(layout.STREAM_ENDPOINT)
        copied = ("flags", "key", "owner", "address", "peer_device_address", "peer_address", "sent")
        return Endpoints(
            process=self._own(records),
            iface=self._by_id("ifaces", records["iface"]),
            start=self.clock.ns(records["start"]),
            **{name: records[name] for name in copied},
        )

    def _ops(self, records: Records) -> Ops:
        copied = {name: records[name] for name in ("kind", "flags", "memory", "tag", "object")}
        flags = copied["flags"]
        return Ops(
            process=self._own(records),
            op_id=records.serial + (self.part.first_op_id - 1),
            thread=records.thread,
            nbytes=_sizes(records["nbytes"]),
            status=self._status(records),
            worker=np.where(
                flags & OpFlag.ON_WORKER, self._by_id("workers", copied["object"]), np.int32(NONE)
            ),
            arrival=self._rows("arrivals", records["link"], (flags & OpFlag.DELIVERED) != 0),
            ref=records.ref,
            arrival_ref=records["link"],
            mask=~records["ignored"],
            link=records["link"].astype(np.uint32),
            **site_and_region(records["site"], self.part),
            **copied,
            **self._times(records),
        )

    def _control(self, records: Records) -> Control:
        return Control(
            process=self._own(records),
            thread=records.thread,
            unfollowed=(records["flags"] & OpFlag.UNFOLLOWED) != 0,
            worker=self._by_id("workers", records["tag"].astype(np.uint16)),
            nbytes=_sizes(records["nbytes"]),
            status=self._status(records),
            **{name: records[name] for name in ("kind", "memory", "object")},
            **self._times(records),
        )

    def _wire(self, records: Records) -> dict[str, np.ndarray]:
        return {
            "iface": self._by_id("ifaces", records["iface"]),
            "packet": records["packet"],
            "label": records["wire.label"],
            "id": records["wire.id"],
            "sequence": records["wire.sequence"],
            "size": _sizes(records["wire.size"]),
        }

    def _transfers(self, records: Records) -> Transfers:
        return Transfers(
            process=self._own(records),
            uct_op=records["kind"] - np.uint8(1),
            method=records["method"],
            nbytes=_sizes(records["nbytes"]),
            key=records["endpoint"],
            protocol=self.protocols[records["protocol"]],
            status=self._status(records),
            unfollowed=records["unfollowed"] != 0,
            **{
                name: records[name].astype(np.int8) - np.int8(1) for name in ("local_memory", "remote_memory")
            },
            **self._wire(records),
            **self._causes(records["origin"], records["origin_kind"]),
            **self._times(records),
        )

    def _with_folded(
        self, transfers: Transfers, ops: Ops, sequence: np.ndarray, process: Processes
    ) -> Transfers:
        """Gives each inline send the transfer that its record stands for. Its interface is found later."""
        rows = np.flatnonzero(ops.flags & OpFlag.FOLDED).astype(np.int32)
        rows = rows[slice(*np.searchsorted(ops.start[rows], [process.start[0], process.end[0]]))]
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
            "sequence": sequence[rows],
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
        return Transfers(**merged)

    def _arrivals(self, records: Records, ifaces: Ifaces) -> Arrivals:
        wire = self._wire(records)
        return Arrivals(
            process=self._own(records),
            start=self.clock.ns(records["start"]),
            ref=records.ref,
            socket=records["socket"],
            waits=is_any(records["kind"], layout.ARRIVAL_WAITS, layout.ARRIVAL_WAITS_FIRST),
            alone=records["kind"] >= layout.ARRIVAL_WAITS_FIRST,
            worker=pick(ifaces.worker, np.maximum(wire["iface"] - self.before["ifaces"], NONE)),
            **wire,
        )

    def _registrations(self, records: Records) -> Registrations:
        return Registrations(
            process=self._own(records),
            nbytes=records["nbytes"].astype(np.int64),
            status=records["status"],
            domain=_codes(self.names.domain, records["domain"]),
            **self._times(records),
            **self._causes(records["origin"], records["origin_kind"]),
        )

    def _polling(self, records: Records) -> Polling:
        return Polling(process=self._own(records), thread=records.thread, **self._times(records))

    def _regions(self, records: Records) -> Regions:
        name = self.part.regions.take(records["name"], mode="clip")
        return Regions(self._own(records), records.thread, name, records["depth"], **self._times(records))

    def _marks(self, records: Records) -> Marks:
        kind, value = records["kind"], records["value"]
        binds = kind == Mark.BIND
        has_cause = is_any(kind, Mark.REQUEST, Mark.HANDLE, Mark.MAPPED)
        has_end = is_any(kind, Mark.SEGMENT, Mark.GAP) & (value != 0)
        protocol = np.select([binds, kind == Mark.MAPPED], [records["detail"], value.astype(np.uint8)])
        return Marks(
            process=self._own(records),
            kind=kind,
            value=value,
            detail=records["detail"],
            start=self.clock.ns(records["start"]),
            end=np.where(has_end, self.clock.ns(value), NONE),
            worker=self._by_id("workers", np.where(binds, 0, records["worker"])),
            protocol=self.protocols[protocol],
            **self._causes(
                records["ref"],
                np.select([binds, has_cause], [records["worker"].astype(int), Origin.CAUSE], 0),
            ),
        )


def _sizes(column: np.ndarray) -> np.ndarray:
    return np.maximum(column.view(np.int64), NONE)


def _codes(codes: Codes, raw: np.ndarray) -> np.ndarray:
    if len(raw) < 2:
        return np.array([codes.code(text_of(name)) for name in raw], np.int32)
    distinct, places = np.unique(raw, return_inverse=True)
    return np.array([codes.code(text_of(name)) for name in distinct], np.int32)[places]


def _find(refs: np.ndarray, wanted: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Where each of `wanted` stands in `refs`."""
    if not len(refs) or not len(wanted):
        return nones(len(wanted))
    order = None if is_sorted(refs) else np.argsort(refs, kind="stable")
    places = np.minimum(np.searchsorted(refs if order is None else refs[order], wanted), len(refs) - 1)
    places = places if order is None else order[places]
    return np.where(refs[places] == wanted, places + first_row, NONE).astype(np.int32)

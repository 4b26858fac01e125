"""From the records of a batch of files to events: times in nanoseconds, and references turned into row numbers."""

from typing import Any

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
    Polling,
    Processes,
    Regions,
    Registrations,
    Transfers,
    Workers,
)
from ucxlab.trace.format.table import NEVER, NONE, find, interleaved, is_any, nones, pick
from ucxlab.trace.format.v2 import calls as mpi
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2.batch import Batch
from ucxlab.trace.format.v2.file import FOREVER
from ucxlab.trace.format.v2.places import site_and_region
from ucxlab.trace.format.v2.records import Records, text_of
from ucxlab.trace.format.vocabulary import IN_PROGRESS, Mark, Method, OpFlag, Origin, Packet, UctOp


class Decoder:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.names, self.before = batch, batch.parts[0].names, batch.parts[0].rows_before
        self.protocols = [
            np.array([NONE, *map(self.names.protocol.code, names[:255]), NONE], np.int16)
            for names in (each.file.texts[layout.TEXT_PROTOCOLS] for each in batch.members)
        ]
        self._by_ids: dict[str, list[np.ndarray]] = {}

    def events(self) -> Events:
        batch, take = self.batch, self.batch.take
        ops, arrivals = take(layout.STREAM_OP), take(layout.STREAM_ARRIVAL)
        self._keys = {
            "ops": batch.keys(ops.ref, ops["whose"]),
            "arrivals": batch.keys(arrivals.ref, arrivals["whose"]),
        }
        texts = mpi.Texts(batch)
        communicators, keys = mpi.communicators(texts, batch)
        workers, ifaces = self._workers(take(layout.STREAM_WORKER)), self._ifaces(take(layout.STREAM_IFACE))
        calls, processes = self._ops(ops), self._processes()
        return Events(
            processes=processes,
            workers=workers,
            ifaces=ifaces,
            endpoints=self._endpoints(take(layout.STREAM_ENDPOINT)),
            ops=calls,
            control=self._control(take(layout.STREAM_CONTROL)),
            transfers=self._with_folded(self._transfers(take(layout.STREAM_TRANSFER)), calls, ops, processes),
            arrivals=self._arrivals(arrivals, ifaces),
            registrations=self._registrations(take(layout.STREAM_REGISTRATION)),
            marks=self._marks(take(layout.STREAM_MARK)),
            names=self.names,
            polling=self._polling(take(layout.STREAM_POLLING)),
            regions=self._regions(take(layout.STREAM_REGION)),
            calls=mpi.calls(take(layout.STREAM_CALL), texts, keys, batch),
            request_steps=mpi.request_steps(take(layout.STREAM_REQUEST), batch),
            communicators=communicators,
        )

    def _own(self, records: Records) -> np.ndarray:
        return self.batch.process(records["whose"])

    def _ns(self, records: Records, field: str = "start") -> np.ndarray:
        return self.batch.ns(records[field], records["whose"])

    def _rows(self, table: str, records: Records, field: str, wanted: np.ndarray) -> np.ndarray:
        """The rows of `table` that the wanted records' refs name."""
        rows, chosen = nones(len(records)), np.flatnonzero(wanted)
        keys = self.batch.keys(records[field][chosen], records["whose"][chosen])
        rows[chosen] = find(self._keys[table], keys, self.before[table])
        return rows

    def _note_ids(self, table: str, records: Records) -> None:
        tables = self._by_ids[table] = []
        for own in self.batch.edges(records["whose"]):
            ids = records["id"][own]
            rows = nones(int(ids.max(initial=0)) + 2)
            rows[ids] = np.arange(self.before[table] + own.start, self.before[table] + own.stop)
            rows[0] = NONE
            tables.append(rows)

    def _by_id(self, table: str, ids: np.ndarray, records: Records) -> np.ndarray:
        return self.batch.look_up(self._by_ids[table], ids, records["whose"])

    def _times(self, records: Records) -> dict[str, np.ndarray]:
        """`start`, and whichever of `posted` and `end` the records have: those are ticks after it."""
        times = {"start": self._ns(records)}
        for name in records.fields.keys() & {"posted", "end"}:
            times[name] = self.batch.ns(records["start"] + records[name], records["whose"])
            times[name][records[name].view(np.int64) < 0] = NONE
        return times

    def _status(self, records: Records) -> np.ndarray:
        """A record that was read while it changed may have its status and not yet its end."""
        return np.where(records["end"].view(np.int64) < 0, np.int8(IN_PROGRESS), records["status"])

    def _causes(self, records: Records, field: str, kind: np.ndarray) -> dict[str, np.ndarray]:
        direct = kind == Origin.CAUSE
        return {
            "op": self._rows("ops", records, field, direct),
            "arrival": self._rows("arrivals", records, field, direct),
            "origin": records[field].astype(np.uint32),
            "cause_ref": records[field],
            "origin_kind": kind.astype(np.uint8),
        }

    def _processes(self) -> Processes:
        members, whose = self.batch.members, self.batch.whose(1)
        ticks = [
            (each.file.header["start"]["ticks"], min(each.since, FOREVER >> 1), each.until)
            for each in members
        ]
        start, since, until = (self.batch.ns(column, whose) for column in np.array(ticks, np.uint64).T)
        overwritten = np.array([each.since != 0 for each in members])
        stopped = np.array([each.until < FOREVER for each in members])
        begins = np.maximum(start, [each.part.window[0] if each.part.window else -NEVER for each in members])
        begins = np.where(overwritten, np.maximum(begins, since), begins)
        partial = np.array(
            [bool(each.file.running or each.file.damage or each.part.window) for each in members]
        )
        return Processes(
            process=self.batch.process(whose),
            clock=np.array([each.part.clock.number for each in members]),
            start=begins,
            end=np.where(stopped, until, NEVER),
            rank=np.array([NONE if each.rank is None else each.rank for each in members]),
            whole=~stopped & ~partial & [each.part.selected for each in members],
            cut=begins > start,
            knows_open=overwritten & [not (each.part.window or each.file.has_holes) for each in members],
        )

    def _workers(self, records: Records) -> Workers:
        self._note_ids("workers", records)
        return Workers(
            process=self._own(records),
            flags=records["flags"],
            request_bytes=records["request_bytes"].astype(np.int64),
            segment_bytes=np.minimum(records["segment_bytes"], 1 << 62).astype(np.int64),
            tag_sender_mask=records["tag_sender_mask"],
            polls=records["polls"].astype(np.int64),
            empty_polls=records["empty_polls"].astype(np.int64),
        )

    def _ifaces(self, records: Records) -> Ifaces:
        self._note_ids("ifaces", records)
        return Ifaces(
            process=self._own(records),
            worker=self._by_id("workers", records["worker"], records),
            transport=_codes(self.names.transport, records, "transport"),
            device=_codes(self.names.device, records, "device"),
            device_address=records["device_address"],
            address=records["address"],
            start=self._ns(records),
        )

    def _endpoints(self, records: Records) -> Endpoints:
        copied = ("flags", "key", "owner", "address", "peer_device_address", "peer_address", "sent")
        return Endpoints(
            process=self._own(records),
            iface=self._by_id("ifaces", records["iface"], records),
            start=self._ns(records),
            **{name: records[name] for name in copied},
        )

    def _ops(self, records: Records) -> Ops:
        copied = {name: records[name] for name in ("kind", "flags", "memory", "tag", "object")}
        flags = copied["flags"]
        return Ops(
            process=self._own(records),
            op_id=self.batch.ids(records),
            thread=records.thread,
            nbytes=_sizes(records["nbytes"]),
            status=self._status(records),
            worker=np.where(
                flags & OpFlag.ON_WORKER, self._by_id("workers", copied["object"], records), np.int32(NONE)
            ),
            arrival=self._rows("arrivals", records, "link", (flags & OpFlag.DELIVERED) != 0),
            ref=records.ref,
            arrival_ref=records["link"],
            mask=~records["ignored"],
            link=records["link"].astype(np.uint32),
            **site_and_region(records, self.batch),
            **copied,
            **self._times(records),
        )

    def _control(self, records: Records) -> Control:
        return Control(
            process=self._own(records),
            thread=records.thread,
            unfollowed=(records["flags"] & OpFlag.UNFOLLOWED) != 0,
            worker=self._by_id("workers", records["tag"].astype(np.uint16), records),
            nbytes=_sizes(records["nbytes"]),
            status=self._status(records),
            **{name: records[name] for name in ("kind", "memory", "object")},
            **self._times(records),
        )

    def _wire(self, records: Records) -> dict[str, np.ndarray]:
        return {
            "iface": self._by_id("ifaces", records["iface"], records),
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
            protocol=self.batch.look_up(self.protocols, records["protocol"], records["whose"]),
            status=self._status(records),
            unfollowed=records["unfollowed"] != 0,
            **{
                name: records[name].astype(np.int8) - np.int8(1) for name in ("local_memory", "remote_memory")
            },
            **self._wire(records),
            **self._causes(records, "origin", records["origin_kind"]),
            **self._times(records),
        )

    def _with_folded(
        self, transfers: Transfers, ops: Ops, records: Records, processes: Processes
    ) -> Transfers:
        """Gives each inline send the transfer that its record stands for. Its interface is found later."""
        batch = self.batch
        since, until = (batch.each(times, records["whose"]) for times in (processes.start, processes.end))
        rows = np.flatnonzero(((ops.flags & OpFlag.FOLDED) != 0) & (ops.start >= since) & (ops.start < until))
        if not len(rows):
            return transfers
        nbytes, posted = ops.nbytes[rows], ops.posted[rows]
        given: dict[str, Any] = {
            "process": ops.process[rows],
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
            "sequence": records["sequence"][rows],
            "label": ops.tag[rows],
            "size": nbytes,
            "nbytes": nbytes + 8,
            "start": ops.start[rows],
            "posted": posted,
            "end": posted.copy(),
            "status": posted < 0,
        }
        # Both are in order of time already, so the rarer full records are slotted in among these.
        places, first = np.arange(len(transfers)), batch.parts[0].process
        edges = (batch.edges(process - first) for process in (given["process"], transfers.process))
        for inline, full in zip(*edges, strict=True):
            places[full] += inline.start + np.searchsorted(given["start"][inline], transfers.start[full])
        return interleaved(transfers, places, len(rows) + len(transfers), given)

    def _arrivals(self, records: Records, ifaces: Ifaces) -> Arrivals:
        wire = self._wire(records)
        return Arrivals(
            process=self._own(records),
            start=self._ns(records),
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
            domain=_codes(self.names.domain, records, "domain"),
            **self._times(records),
            **self._causes(records, "origin", records["origin_kind"]),
        )

    def _polling(self, records: Records) -> Polling:
        return Polling(process=self._own(records), thread=records.thread, **self._times(records))

    def _regions(self, records: Records) -> Regions:
        name = self.batch.look_up(
            [part.regions for part in self.batch.parts], records["name"], records["whose"]
        )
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
            start=self._ns(records),
            end=np.where(has_end, self._ns(records, "value"), NONE),
            worker=self._by_id("workers", np.where(binds, 0, records["worker"]), records),
            protocol=self.batch.look_up(self.protocols, protocol, records["whose"]),
            **self._causes(
                records,
                "ref",
                np.select([binds, has_cause], [records["worker"].astype(int), Origin.CAUSE], 0),
            ),
        )


def _sizes(column: np.ndarray) -> np.ndarray:
    return np.maximum(column.view(np.int64), NONE)


def _codes(codes: Codes, records: Records, field: str) -> np.ndarray:
    """New labels are numbered as if each file were decoded by itself."""
    distinct, first, places = np.unique(records[field], return_index=True, return_inverse=True)
    known = np.empty(len(distinct), np.int32)
    for at in np.argsort(records["whose"][first], kind="stable"):
        known[at] = codes.code(text_of(distinct[at]))
    return known[places]

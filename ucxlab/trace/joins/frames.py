"""The frames of a recorded run, each built when it is first asked for."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import IN_PROGRESS, read_events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import is_any, pick
from ucxlab.trace.joins import messages, overview, packets
from ucxlab.trace.joins.columns import frame, labels, statuses
from ucxlab.trace.joins.join import Joined, join
from ucxlab.trace.schema import FRAMES

_MEMORY_TYPES = (
    *("host", "cuda", "cuda-managed", "rocm", "rocm-managed", "rdma"),
    *("ze-host", "ze-device", "ze-managed", "gaudi"),
)


class Frames(Mapping[str, pd.DataFrame]):
    def __init__(self, run: Run) -> None:
        self._run = run

    def __iter__(self) -> Iterator[str]:
        return iter(FRAMES)

    def __len__(self) -> int:
        return len(FRAMES)

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name in _OF_RUN:
            return _OF_RUN[name](self._run)
        built = _OF_EVENTS[name](self._joined)
        if name in ("workers", "clocks"):
            built = built[built["process"].isin(self._run.selected)].reset_index(drop=True)
        return built

    @functools.cached_property
    def _joined(self) -> Joined:
        return join(read_events(self._run))


def _ops(joined: Joined) -> pd.DataFrame:
    ops, names = joined.events.ops, joined.events.names
    if ops.repeats.any():
        ops = ops.take(np.flatnonzero(~ops.repeats))
    unknown = (ops.flags & (C.OP_FROM_HANDLE | C.OP_TAG_KNOWN)) == C.OP_FROM_HANDLE
    tagged = is_any(ops.kind, C.OP_TAG_SEND, C.OP_TAG_RECV, C.OP_AM_SEND, C.OP_AM_RECV) & ~unknown
    masked = (ops.kind == C.OP_TAG_RECV) & ((ops.flags & C.OP_FROM_HANDLE) == 0)
    # A wildcard that finished with an unseen tag: its own would pass for the sender's.
    tagged &= ~(masked & (ops.status == 0) & ((ops.flags & C.OP_TAG_KNOWN) == 0) & (~ops.mask != 0))
    return frame(
        "ops",
        {
            **{
                name: getattr(ops, name)
                for name in ("op_id", "process", "thread", "worker", "nbytes", "peer")
            },
            "op": labels(ops.kind.astype(np.int16) - 1, packets.OPS),
            "tag": pd.arrays.IntegerArray(ops.tag, ~tagged),
            "tag_mask": pd.arrays.IntegerArray(ops.mask, ~masked),
            "memory_type": labels(ops.memory, _MEMORY_TYPES),
            "protocol": labels(ops.protocol, names["protocol"], keep_order=False),
            "protocol_derived": pd.arrays.BooleanArray(ops.derived, ops.protocol < 0),
            "transport": labels(ops.transport, names["transport"], keep_order=False),
            "start_ns": ops.start,
            "posted_ns": ops.posted,
            "end_ns": ops.end,
            "status": statuses(ops.status, (ops.flags & C.OP_UNFOLLOWED) != 0),
        },
    )


def _transfers(joined: Joined) -> pd.DataFrame:
    events = joined.events
    transfers = events.transfers
    return frame(
        "transfers",
        {
            "op_id": pick(events.ops.op_id, transfers.op),
            "process": transfers.process,
            "peer": transfers.peer,
            **{
                name: labels(
                    pick(getattr(events.ifaces, name), transfers.iface), events.names[name], keep_order=False
                )
                for name in ("transport", "device")
            },
            "op": labels(transfers.uct_op, packets.UCT_OPS),
            "method": labels(transfers.method, packets.METHODS),
            "kind": labels(transfers.kind, packets.KINDS),
            "nbytes": transfers.nbytes,
            "start_ns": transfers.start,
            "posted_ns": transfers.posted,
            "end_ns": transfers.end,
            "status": statuses(transfers.status, transfers.unfollowed & (transfers.status == IN_PROGRESS)),
        },
    )


def _segments(joined: Joined) -> pd.DataFrame:
    segments = joined.segments
    op_id = pick(joined.events.ops.op_id, segments.op)
    return frame(
        "segments", {**vars(segments), "op_id": op_id, "start_ns": segments.start, "end_ns": segments.end}
    )


def _registrations(joined: Joined) -> pd.DataFrame:
    events = joined.events
    table = events.registrations
    return frame(
        "registrations",
        {
            **vars(table),
            "op_id": pick(events.ops.op_id, table.op),
            "domain": labels(table.domain, events.names["domain"], keep_order=False),
            "start_ns": table.start,
            "end_ns": table.end,
            "status": statuses(table.status),
        },
    )


def _workers(joined: Joined) -> pd.DataFrame:
    workers = joined.events.workers
    return frame("workers", {**vars(workers), "worker": np.arange(len(workers))})


def _gaps(joined: Joined) -> pd.DataFrame:
    gaps = joined.events.marks_of(C.MARK_GAP)
    return frame(
        "gaps", {**vars(gaps), "start_ns": gaps.start, "end_ns": gaps.end, "armed": gaps.detail != 0}
    )


def _clocks(joined: Joined) -> pd.DataFrame:
    table = joined.events.processes
    return frame("clocks", {"process": table.process, "offset_ns": table.offset, "error_ns": table.error})


_OF_RUN = {"processes": overview.processes, "settings": overview.settings, "counts": overview.counts}
_OF_EVENTS = {
    "ops": _ops,
    "transfers": _transfers,
    "segments": _segments,
    "registrations": _registrations,
    "messages": messages.messages,
    "unexpected": lambda joined: messages.unexpected(joined.events),
    "workers": _workers,
    "gaps": _gaps,
    "clocks": _clocks,
}

"""The frames of a recorded run, each built when it is first asked for."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ucxlab.native.releases import MEMORY_TYPES
from ucxlab.trace.format.events import Events
from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import is_any, pick
from ucxlab.trace.format.vocabulary import (
    CONTROL_CALLS,
    IN_PROGRESS,
    METHODS,
    OPS,
    UCT_OPS,
    Mark,
    Op,
    OpFlag,
)
from ucxlab.trace.joins import call_frames, losses, overview, packets, phases, places, staging, unexpected
from ucxlab.trace.joins.clocks import Alignment, align_by, sample, shifted
from ucxlab.trace.joins.columns import frame, labels, statuses
from ucxlab.trace.joins.join import Joined, join
from ucxlab.trace.joins.totals import totals_and_histograms
from ucxlab.trace.schema import FRAMES


class Frames(Mapping[str, pd.DataFrame]):
    """With `quick`, `processes` and `losses` read no events: hosts keep their own clocks, and holes go unseen."""

    _keeps_sample = True

    def __init__(self, run: Run, *, quick: bool = False) -> None:
        self.run, self._quick = run, quick
        self._read: list[Events] = []

    def __iter__(self) -> Iterator[str]:
        return iter(FRAMES)

    def __len__(self) -> int:
        return len(FRAMES)

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name == "processes":
            return overview.processes(self._aligned)
        if name == "losses":
            if not self._quick:
                _ = self.joined  # a hole among the records shows only when they are read
            return losses.losses(self._aligned)
        if name == "clocks":
            return overview.clocks(self.run, self._alignment)
        if name in ("totals", "histograms"):
            return self._totals[name]
        if name in _OF_RUN:
            return _OF_RUN[name](self.run)
        built = OF_EVENTS[name](self.joined)
        if name == "workers":
            built = built[built["process"].isin(self.run.selected)].reset_index(drop=True)
        return built

    @functools.cached_property
    def _totals(self) -> dict[str, pd.DataFrame]:
        return totals_and_histograms(self.run)

    @functools.cached_property
    def _alignment(self) -> Alignment:
        run, events = self.run, sample(self.run)
        alignment = align_by(run, events)
        # Where there are many short files, the sample is all of them, and reading is most of the work.
        everything = run.window is None and len(run.selected) == len(run.processes)
        if events is not None and everything and self._keeps_sample and events.processes.whole.all():
            self._read.append(shifted(events, alignment.offset))
        return alignment

    @functools.cached_property
    def _aligned(self) -> Run:
        return self.run if self._quick else self.run.shifted(self._alignment.offset.tolist())

    @functools.cached_property
    def joined(self) -> Joined:
        run = self._aligned
        return join(self._read.pop() if self._read else run.events())


def _ops(joined: Joined) -> pd.DataFrame:
    matches, protocols = joined.matches, joined.protocols
    rows = np.flatnonzero(~matches.repeats) if matches.repeats.any() else slice(None)
    ops = joined.events.ops.take(rows)
    protocol = protocols.protocol[rows]
    unknown = (ops.flags & (OpFlag.FROM_HANDLE | OpFlag.TAG_KNOWN)) == OpFlag.FROM_HANDLE
    tagged = is_any(ops.kind, Op.TAG_SEND, Op.TAG_RECV, Op.AM_SEND, Op.AM_RECV) & ~unknown
    masked = (ops.kind == Op.TAG_RECV) & ((ops.flags & OpFlag.FROM_HANDLE) == 0)
    # A wildcard that finished with an unseen tag: its own would pass for the sender's.
    tagged &= ~(masked & (ops.status == 0) & ((ops.flags & OpFlag.TAG_KNOWN) == 0) & (~ops.mask != 0))
    return frame(
        "ops",
        {
            **{name: getattr(ops, name) for name in ("op_id", "process", "thread", "worker", "nbytes")},
            **call_frames.of_ops(joined, rows),
            "peer": joined.peer[rows],
            **places.of_ops(joined, rows),
            "op": labels(ops.kind.astype(np.int16) - 1, OPS),
            "tag": pd.arrays.IntegerArray(ops.tag, ~tagged),
            "packed": pd.arrays.BooleanArray(
                joined.unsized[rows], ~is_any(ops.kind, Op.TAG_SEND, Op.AM_SEND, Op.STREAM_SEND)
            ),
            "tag_mask": pd.arrays.IntegerArray(ops.mask, ~masked),
            "memory_type": labels(
                staging.memory_types(joined.events, joined.routes, joined.causes)[rows], MEMORY_TYPES
            ),
            "protocol": labels(protocol, protocols.names, keep_order=False),
            "protocol_derived": pd.arrays.BooleanArray(protocols.derived[rows], protocol < 0),
            "transport": labels(protocols.transport[rows], joined.events.names.transport, keep_order=False),
            "start_ns": ops.start,
            "posted_ns": ops.posted,
            "end_ns": ops.end,
            "status": statuses(ops.status, (ops.flags & OpFlag.UNFOLLOWED) != 0),
        },
    )


def _control(joined: Joined) -> pd.DataFrame:
    control = joined.events.control
    return frame(
        "control",
        {
            **vars(control),
            "call": labels(control.kind.astype(np.int16) - Op.EP_CREATE, CONTROL_CALLS),
            "peer": joined.control_peer,
            "memory_type": labels(control.memory, MEMORY_TYPES),
            "start_ns": control.start,
            "end_ns": control.end,
            "status": statuses(control.status, control.unfollowed),
        },
    )


def _transfers(joined: Joined) -> pd.DataFrame:
    events = joined.events
    transfers, routes = events.transfers, joined.routes
    return frame(
        "transfers",
        {
            "op_id": pick(events.ops.op_id, joined.causes.transfers.op),
            "process": transfers.process,
            "peer": routes.peer,
            **{
                name: labels(
                    pick(getattr(events.ifaces, name), routes.iface),
                    getattr(events.names, name),
                    keep_order=False,
                )
                for name in ("transport", "device")
            },
            "op": labels(transfers.uct_op, UCT_OPS),
            "direction": labels(staging.directions(events, routes), staging.DIRECTIONS),
            "method": labels(transfers.method, METHODS),
            "kind": labels(routes.kind, packets.KINDS),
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
            "op_id": pick(events.ops.op_id, joined.causes.registrations.op),
            "domain": labels(table.domain, events.names.domain, keep_order=False),
            "start_ns": table.start,
            "end_ns": table.end,
            "status": statuses(table.status),
        },
    )


def _workers(joined: Joined) -> pd.DataFrame:
    workers = joined.events.workers
    return frame("workers", {**vars(workers), "worker": np.arange(len(workers))})


def _gaps(joined: Joined) -> pd.DataFrame:
    gaps = joined.events.marks.of(Mark.GAP)
    return frame(
        "gaps", {**vars(gaps), "start_ns": gaps.start, "end_ns": gaps.end, "armed": gaps.detail != 0}
    )


def _polling(joined: Joined) -> pd.DataFrame:
    polling = joined.events.polling
    return frame("polling", {**vars(polling), "start_ns": polling.start, "end_ns": polling.end})


_OF_RUN = {"settings": overview.settings, "counts": overview.counts, "sites": places.sites}
OF_EVENTS = {
    "ops": _ops,
    "control": _control,
    "calls": call_frames.calls,
    "requests": call_frames.requests,
    "communicators": call_frames.communicators,
    "transfers": _transfers,
    "segments": _segments,
    "registrations": _registrations,
    "messages": phases.messages,
    "unexpected": unexpected.queue,
    "workers": _workers,
    "polling": _polling,
    "regions": places.regions,
    "gaps": _gaps,
}

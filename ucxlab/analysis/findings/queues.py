"""Transports that ran out of room."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ucxlab.analysis.findings.cost import Price, covered, price, waits_of
from ucxlab.analysis.findings.facts import both_ends, left_at, of_ops, unseen_calls
from ucxlab.analysis.findings.finding import Finding, who
from ucxlab.analysis.intervals import Intervals, times
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time

_REFUSALS, _REFUSED_SHARE = 100, 0.1
_LONG_FIFO = 4096
# These take calls from the moment that an endpoint exists, and refuse them until their own handshake is over.
_WITH_HANDSHAKE = ("tcp", "ud_verbs", "ud_mlx5", "srd", "ugni_smsg")
# None of them is full before it has taken this many bytes.
_LEAST_ROOM = 4096
# One absence of a receiver, and what all must come to, which is more than the scheduler causes.
_AWAY_NS, _ALL_AWAY_NS, _AWAY_SHARE = 10_000, 50_000_000, 0.5
# Once inline, then as a request, which waits in the pending queue.
_REFUSALS_PER_SEND = 2
_SENDS = ("tag_send", "am_send", "stream_send", "put", "get", "atomic")


def backpressure(trace: TraceFrames) -> Iterator[Finding]:
    if trace.counts["no_resource"].sum() < _REFUSALS:
        return
    totals = trace.counts.groupby(["process", "transport"], observed=True)[["count", "no_resource"]].sum()
    totals = totals[totals["no_resource"] >= _REFUSALS]
    if totals.empty:
        return
    unseen, levels = unseen_calls(trace), trace.processes.set_index("process")["level"]
    carried = trace.counts.groupby(["process", "transport"], observed=True)["nbytes"].sum()
    for (process, transport), accepted, refused in totals.itertuples():
        messages, transfers = trace.messages, trace.transfers
        transfers = transfers[(transfers["process"] == process) & (transfers["transport"] == transport)]
        # A rendezvous asks on one transport, and may move its data on another.
        begun = transfers["op_id"][transfers["kind"].isin(["eager", "rts"])]
        messages = messages[messages["send_op"].isin(begun)]
        posted = times(of_ops(trace, messages["send_op"], "posted_ns"))
        connected = messages["setup_ns"] == 0
        queued = messages[connected & (times(messages["start_ns"] + messages["queued_ns"]) > posted)]
        for_room, whole_run = refused, " in the whole run" if unseen[process, transport] > 0 else ""
        if transport in _WITH_HANDSHAKE:
            if levels[process] != "events" or carried[process, transport] < _LEAST_ROOM:
                continue
            early = {*messages["send_op"][~connected], *_early_sends(trace, process, transport)}
            queued = queued[~queued["send_op"].isin(early)]
            without_send = unseen[process, transport] + (~transfers["op_id"].isin(trace.ops["op_id"])).sum()
            doubtful = _REFUSALS_PER_SEND * (len(early) + without_send)
            for_room = min(max(refused - doubtful, len(queued)), refused)
        if for_room < max(_REFUSALS, _REFUSED_SHARE * accepted) or _is_flow_control(trace, process, queued):
            continue
        paired = transfers["op_id"].isin(both_ends(trace.messages)) | (transfers["kind"] == "wireup")
        if queued.empty and not whole_run and paired.all():
            # Only later fragments and replies were refused, which is how a protocol keeps pace.
            continue
        longest = (
            f" Sends waited up to {format_time(queued['queued_ns'].max())} for room." if len(queued) else ""
        )
        larger = (
            f" A longer queue absorbs a burst, though not a steady stream: UCX_MM_FIFO_SIZE={_LONG_FIFO}."
            if transport in ("posix", "sysv") and not _has_long_fifo(trace)
            else ""
        )
        yield Finding(
            f"{transport} refused {'at least ' if for_room < refused else ''}{for_room:,} calls of "
            f"{who(trace, process)} for lack of room{whole_run}, and accepted {accepted:,}.{longest}",
            "The sender outruns the receiver or the link. Have it wait for a reply after every few messages, "
            f"or, if the receiver is busy elsewhere, have that call progress more often.{larger}",
            queued["send_op"],
            *_cost(trace, process, transport, queued),
        )


def _is_flow_control(trace: TraceFrames, sender: Any, queued: pd.DataFrame) -> bool:
    """Whether the receivers were at work in UCX while those sends waited, as in any stream at full speed."""
    away = whole = 0
    for receiver, group in queued.groupby("receiver"):
        if receiver == sender or (rows := waits_of(trace, receiver)).empty:
            return False
        held = Intervals.union(times(group["start_ns"]), times(left_at(group)))
        away, whole = away + (held & covered(rows).pauses(_AWAY_NS)).length(), whole + held.length()
    return whole > 0 and away < max(_AWAY_SHARE * whole, _ALL_AWAY_NS)


def _cost(trace: TraceFrames, process: Any, transport: str, queued: pd.DataFrame) -> Price:
    if len(queued):
        posted = times(of_ops(trace, queued["send_op"], "posted_ns"))
        return price(trace, queued["send_op"], posted, times(left_at(queued)))
    ops = trace.ops
    own = ops["op_id"][(ops["process"] == process) & (ops["transport"] == transport)]
    cost = price(trace, own, states=["backpressure"])
    return cost if cost.cost_ns else Price()


def _has_long_fifo(trace: TraceFrames) -> bool:
    settings = trace.settings
    sizes = settings["value"][settings["name"].str.fullmatch("UCX_(MM|POSIX|SYSV)_FIFO_SIZE")]
    return bool((pd.to_numeric(sizes, errors="coerce") >= _LONG_FIFO).any())


def _early_sends(trace: TraceFrames, process: Any, transport: str) -> pd.Series:
    """Those that may have found their connection not yet up, since nothing had left for that peer.

    `setup_ns` does not cover sends that are unpaired, or whose endpoint is older than the trace.
    """
    ops, transfers = trace.ops, trace.transfers
    sends = ops[(ops["process"] == process) & ops["op"].isin(_SENDS)]
    # One that never left has no transport.
    sends = sends[(sends["transport"] == transport) | sends["transport"].isna()]
    left = transfers[transfers["process"] == process].groupby("op_id")["start_ns"].min()
    sends = sends.assign(left=times(left.astype("Int64").reindex(sends["op_id"])))
    # Without a peer, any send that waited may have been the first on its connection.
    up = sends.groupby(["worker", "peer"])["left"].transform("min").fillna(sends["left"])
    return sends["op_id"][times(sends["posted_ns"]) < up]

"""The frame of messages, with the phases of each one's time."""

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import NONE, is_sorted, pick
from ucxlab.trace.format.vocabulary import (
    ObjectFlag,
    Op,
    OpFlag,
)
from ucxlab.trace.joins import call_frames, packets
from ucxlab.trace.joins.columns import frame, labels
from ucxlab.trace.joins.join import Joined
from ucxlab.trace.joins.keys import combine, latest
from ucxlab.trace.joins.messages import Messages
from ucxlab.trace.joins.routes import Routes

_TRUNCATED = -9


def in_order(joined: Joined) -> Messages:
    """The rows of the frame."""
    ops, pairs = joined.events.ops, joined.messages
    # Only an error at the receiver that still delivers something leaves a message.
    delivered = (pick(ops.status, pairs.recv) >= 0) | (pick(ops.status, pairs.recv) == _TRUNCATED)
    if not delivered.all():
        pairs = pairs.take(np.flatnonzero(delivered))
    if not is_sorted(pairs.send):
        pairs = pairs.take(np.argsort(pairs.send, kind="stable"))
    return pairs


def messages(joined: Joined) -> pd.DataFrame:
    events, pairs = joined.events, in_order(joined)
    ops, protocols = events.ops, joined.protocols
    send, recv = pairs.send, pairs.recv

    # Each moment is held to no earlier than the last, so the phases are never negative and always add up.
    start, posted, sent, got = (
        pick(*each) for each in ((ops.start, send), (ops.posted, send), (ops.end, send), (ops.end, recv))
    )
    left = np.maximum(pick(events.transfers.start, pairs.first), start)
    queued = (posted >= 0) & (left > posted)
    connected, first = start.copy(), pairs.first[queued]
    if len(first):
        ready = np.maximum(
            _first_use(events, joined.routes, first),
            _after_handshake(events, joined.routes, first, posted[queued]),
        )
        connected[queued] = np.clip(ready, start[queued], left[queued])
    # A handler is there all along: its call is the end of the receive, not its posting.
    by_handler = (pick(ops.kind, recv) == Op.AM_RECV) & ((pick(ops.flags, recv) & OpFlag.DELIVERED) != 0)
    wanted = np.maximum(pick(ops.start, recv), left)
    wanted[by_handler] = left[by_handler]
    received = np.maximum(got, wanted)
    end = np.maximum(sent, received)
    total, transfer, ack = end - start, received - wanted, end - received
    unfinished = np.flatnonzero((got < 0) | (sent < 0))
    end[unfinished] = total[unfinished] = ack[unfinished] = transfer[got < 0] = NONE
    protocol = pick(protocols.protocol, send)
    return frame(
        "messages",
        {
            **call_frames.of_messages(joined, send, recv),
            "send_op": pick(ops.op_id, send),
            "recv_op": pick(ops.op_id, recv),
            "sender": pick(ops.process, send),
            "receiver": pick(ops.process, recv),
            "op": labels(pick(ops.kind, send) == Op.AM_SEND, ("tag", "am")),
            "nbytes": pick(ops.nbytes, send),
            "tag": pd.arrays.IntegerArray(pick(ops.tag, send), np.zeros(len(send), bool)),
            "protocol": labels(protocol, protocols.names, keep_order=False),
            "protocol_derived": pd.arrays.BooleanArray(pick(protocols.derived, send), protocol < 0),
            "transport": labels(pick(protocols.transport, send), events.names.transport, keep_order=False),
            "fragments": pick(protocols.fragments, send) + pick(protocols.fragments, recv),
            "segments": pick(protocols.segments, recv),
            "start_ns": start,
            "end_ns": end,
            "total_ns": total,
            "setup_ns": connected - start,
            "queued_ns": left - connected,
            "receiver_wait_ns": wanted - left,
            "transfer_ns": transfer,
            "ack_ns": ack,
        },
    )


def _first_use(events: Events, routes: Routes, rows: np.ndarray) -> np.ndarray:
    """When the endpoint of each transfer first carried more than wireup; 0 if it is older than the trace."""
    transfers, endpoints = events.transfers, events.endpoints
    used = np.flatnonzero((routes.kind != packets.KINDS.index("wireup")) & (routes.endpoint >= 0))[::-1]
    first = np.zeros(len(endpoints), np.int64)
    first[routes.endpoint[used]] = transfers.start[used]
    first[
        ((endpoints.flags & ObjectFlag.EARLIER) != 0)
        | (endpoints.start < events.processes.start[endpoints.process])
    ] = 0
    return pick(first, routes.endpoint[rows], 0)


def _after_handshake(events: Events, routes: Routes, rows: np.ndarray, posted: np.ndarray) -> np.ndarray:
    """When traffic to each transfer's peer resumed after the last wait for an answer to wireup; else NONE.

    Eager packets may need no handshake, so the first rendezvous on an endpoint in use can start one. A send
    that was `posted` before that was waiting for room.
    """
    transfers = events.transfers
    process, peer, start = transfers.process, routes.peer, transfers.start
    is_wireup = routes.kind == packets.KINDS.index("wireup")
    asked, used = np.flatnonzero(is_wireup & (peer >= 0)), np.flatnonzero(~is_wireup)
    route = combine(process, peer)

    def next_among(candidates: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return pick(
            start[candidates], latest(wanted, -start[asked] - 1, route[candidates], -start[candidates])
        )

    answered = next_among(asked, combine(peer[asked], process[asked]))
    resumed = next_among(used, route[asked])
    stalled = (answered >= 0) & (answered <= resumed)
    asked, resumed = asked[stalled], resumed[stalled]
    return pick(resumed, latest(route[rows], posted, route[asked], start[asked]))

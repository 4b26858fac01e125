"""What each stretch needed from another process, and when that process did its part."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ucxlab.analysis.waits.arrays import LATE_RECEIVER, LATE_SENDER, TRANSFER, UNKNOWN, among, flagged
from ucxlab.analysis.waits.facts import Facts
from ucxlab.trace.format.table import NONE, Table, filled, nones, pick
from ucxlab.trace.format.vocabulary import RECEIVES
from ucxlab.trace.joins.keys import combine, latest, line_up

SENDS = ("tag_send", "am_send")


@dataclass(frozen=True)
class Needs(Table):
    state: (
        np.ndarray
    )  # of the time before `ready`; TRANSFER if nobody had to come, UNKNOWN if it is not known who
    ready: np.ndarray  # when the peer did its part
    peer: np.ndarray
    lane: np.ndarray  # the peer's
    site: np.ndarray  # the peer's

    @classmethod
    def alike(cls, count: int, state: int) -> "Needs":
        return cls(np.full(count, state, np.int8), nones(count, np.int64), *(nones(count) for _ in range(3)))

    def met_by(self, facts: Facts, rows: np.ndarray, frame: str, others: np.ndarray, state: int) -> None:
        """While a table is being filled: those rows were waiting for those rows of `ops` or `calls` to begin."""
        self.state[rows] = state
        for column, name in (("ready", "start_ns"), ("peer", "process"), ("lane", "lane"), ("site", "site")):
            getattr(self, column)[rows] = facts.of(frame, name).take(others)

    def never_met(self, facts: Facts, rows: np.ndarray, peer: np.ndarray, state: int) -> None:
        """Likewise, for a peer that never did its part. That is known only of one recorded to its end."""
        known = (peer >= 0) & ~pick(facts.cut_short | ~facts.watched, peer, True)
        rows = rows[known]
        self.state[rows], self.peer[rows], self.ready[rows] = state, peer[known], (1 << facts.bits) - 1


def message_ends(facts: Facts) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `ops` that sent and received each message."""
    return facts.op_rows(facts.of("messages", "send_op")), facts.op_rows(facts.of("messages", "recv_op"))


def is_eager(facts: Facts) -> np.ndarray:
    """By op: whether its protocol can finish with no receive posted."""
    protocol = facts.ops["protocol"]
    return flagged(protocol, ("egr" in name.split("/") for name in protocol.cat.categories))


def of_ops(facts: Facts, send: np.ndarray, recv: np.ndarray) -> Needs:
    """By row of `ops`."""
    kind, end, start = facts.ops["op"], facts.end_of("ops"), facts.of("ops", "start_ns")
    needs = replace(Needs.alike(len(kind), TRANSFER), peer=facts.of("ops", "peer").astype(np.int32))
    held = among(kind, *SENDS) & ~is_eager(facts) & (end > facts.end_of("ops", "posted_ns"))
    needs.state[held | (among(kind, *RECEIVES) & ~among(facts.ops["status"], "Request canceled"))] = UNKNOWN
    stuck = np.flatnonzero(held & (facts.of("ops", "end_ns") < 0))
    needs.never_met(facts, stuck, needs.peer[stuck], LATE_RECEIVER)

    if min(send.min(initial=0), recv.min(initial=0)) < 0:
        send, recv = (each[(send >= 0) & (recv >= 0)] for each in (send, recv))
    needs.met_by(facts, recv, "ops", send, LATE_SENDER)
    needs.met_by(facts, send, "ops", recv, TRANSFER)
    error = facts.clock_error(needs.peer[recv], needs.peer[send])
    needs.state[send[held[send] & (start[recv] - error <= end[send])]] = LATE_RECEIVER
    if facts.from_the_first and among(kind, "stream_recv").any():
        recv, send = _of_streams(facts)
        needs.met_by(facts, recv, "ops", send, LATE_SENDER)
    return needs


def _of_streams(facts: Facts) -> tuple[np.ndarray, np.ndarray]:
    """Stream receives, and the sends that brought their last bytes, counting all between two processes."""
    process, peer, nbytes, start = (
        facts.of("ops", name) for name in ("process", "peer", "nbytes", "start_ns")
    )
    sends, receives = (
        np.flatnonzero(among(facts.ops["op"], kind) & (peer >= 0) & (nbytes > 0))
        for kind in ("stream_send", "stream_recv")
    )
    end = facts.end_of("ops")
    receives = receives[np.argsort(end[receives], kind="stable")]
    outgoing, incoming = combine(process[sends], peer[sends]), combine(peer[receives], process[receives])
    sent = pd.Series(nbytes[sends]).groupby(outgoing).cumsum().to_numpy()
    received = pd.Series(nbytes[receives]).groupby(incoming).cumsum().to_numpy()
    send = pick(sends, latest(incoming, -received, outgoing, -sent))
    known = (send >= 0) & (pick(start, send) <= end[receives])
    return receives[known], send[known]


def of_requests(facts: Facts, by_op: Needs) -> Needs:
    """By row of `requests`: its op's, or where MPI went round UCX, by MPI's rule that messages do not overtake."""
    op, kind = facts.op_rows(facts.of("requests", "op_id")), facts.trace.requests["kind"]
    if op.min(initial=0) >= 0:
        needs = by_op.take(op)
    else:
        needs = Needs(*(pick(column, op) for column in vars(by_op).values()))
        needs.state[op < 0] = np.where(among(kind, "one_sided"), TRANSFER, UNKNOWN)[op < 0]
    rows = np.flatnonzero(needs.state == UNKNOWN)
    if not len(rows):
        return needs
    sends, receives = among(kind, "send"), among(kind, "receive")
    peer, end = facts.of("requests", "peer"), facts.of("requests", "end_ns")
    stuck = rows[receives[rows] & (end[rows] < 0)]
    needs.never_met(facts, stuck, peer[stuck], LATE_SENDER)
    if facts.from_the_first and (op[rows] < 0).any():
        around = (op < 0) & (peer >= 0)
        send, recv = _in_order(facts, np.flatnonzero(around & sends), np.flatnonzero(around & receives))
        call = facts.call_rows(facts.of("requests", "call_id"))
        send, recv = (each[(call[send] >= 0) & (call[recv] >= 0)] for each in (send, recv))
        needs.met_by(facts, recv, "calls", call[send], LATE_SENDER)
        needs.met_by(facts, send, "calls", call[recv], TRANSFER)
        needs.state[send[needs.ready[send] <= facts.end_of("requests")[send]]] = LATE_RECEIVER
    return needs


def _in_order(facts: Facts, sends: np.ndarray, receives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The k-th send and the k-th receive with one communicator, source, destination and tag."""
    process, peer, communicator, tag, start = (
        facts.of("requests", name) for name in ("process", "peer", "communicator", "tag", "start_ns")
    )
    sends, receives = (rows[np.argsort(start[rows], kind="stable")] for rows in (sends, receives))
    queues = line_up(
        combine(communicator[sends], process[sends], peer[sends], tag[sends]),
        combine(communicator[receives], peer[receives], process[receives], tag[receives]),
    )
    send, recv = sends[queues.left], pick(receives, queues.right)
    end = filled(pick(facts.of("requests", "end_ns"), recv), start[send])
    # One that was received before it was sent shows that the two lists do not begin together.
    slipped = start[send] - facts.clock_error(process[send], peer[send]) > end
    keep = (recv != NONE) & ~queues.anywhere(slipped)
    return send[keep], recv[keep]

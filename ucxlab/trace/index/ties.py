"""The rows that make up one message, or whose pairing rests on each other. They are carried all or none."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import NONE, Table, is_any, pick
from ucxlab.trace.format.vocabulary import Mark, ObjectFlag, Op, OpFlag, Packet
from ucxlab.trace.index.carry import Flags
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.join import Joined
from ucxlab.trace.joins.keys import combine, latest, line_up
from ucxlab.trace.joins.wire import SLACK_NS, Pairs, packet_key, pair_packets

TIED = ("ops", "transfers", "arrivals", "registrations", "marks")
_Tie = tuple[str, np.ndarray, str, np.ndarray]  # rows of two tables, side by side


@dataclass(frozen=True)
class Unpaired(Table):
    """Packets that left and have no certain arrival, each beside the arrival whose turn it would be."""

    sent: np.ndarray
    came: np.ndarray
    leader: np.ndarray  # the transfer since which equal packets have been under way without a break


class Ties:
    def __init__(self, events: Events, joined: Joined) -> None:
        """`events` are those that `joined` was made of, without what the stages completed."""
        self._events, self._joined = events, joined
        self.pairs, kinds = joined.pairs, packets.FIRST
        if (events.endpoints.flags & ObjectFlag.STAGING).any():
            staged = (Packet.PUT, Packet.STREAM)
            more = pair_packets(events, joined.links, joined.routes, staged)
            self.pairs = Pairs(np.append(self.pairs.sent, more.sent), np.append(self.pairs.came, more.came))
            kinds = (*kinds, *staged)  # type: ignore[assignment]
        self.unpaired, self.strays = self._line_up_the_rest(kinds)
        self.claims = self._taken_by(Op.TAG_RECV, Mark.CLAIM, "origin")

        ends = np.cumsum([len(getattr(events, name)) for name in TIED])
        self._bounds, first = ends[:-1], dict(zip(TIED, [0, *ends.tolist()], strict=False))
        sides: tuple[list[np.ndarray], ...] = [], []
        for one, rows, other, others in self._all():
            both = (rows >= 0) & (others >= 0)
            sides[0].append(rows[both] + first[one])
            sides[1].append(others[both] + first[other])
        self._one, self._other = (np.concatenate(side).astype(np.intp, copy=False) for side in sides)

    def spread(self, flags: Flags) -> Flags:
        """With every row that is tied to a flagged one, through any number of others."""
        flat = np.concatenate([flags[name] for name in TIED])
        # Each round flags at least one more row.
        while len(crossing := np.flatnonzero(flat.take(self._one) != flat.take(self._other))):
            flat[self._one[crossing]] = flat[self._other[crossing]] = True
        return flags | dict(zip(TIED, np.split(flat, self._bounds), strict=True))

    def _all(self) -> Iterator[_Tie]:
        events, joined = self._events, self._joined
        causes, marks = joined.causes, events.marks
        for name, rows, cause in (
            ("transfers", None, causes.transfers),
            ("registrations", None, causes.registrations),
            ("marks", None, marks),
            ("marks", np.flatnonzero(marks.kind == Mark.BIND), causes.binds),
            ("marks", np.flatnonzero(marks.kind == Mark.MAPPED), causes.mapped),
        ):
            for column in ("op", "arrival"):
                yield from self._of_column(name, rows, column, getattr(cause, column))
        yield from self._of_column("ops", None, "arrival", joined.matches.arrival)
        yield "transfers", self.pairs.sent, "arrivals", self.pairs.came
        yield "transfers", self.unpaired.sent, "arrivals", self.unpaired.came
        yield "transfers", self.unpaired.sent, "transfers", self.unpaired.leader
        yield self.claims
        yield self._taken_by(Op.AM_RECV, Mark.HANDLE, "value")
        yield self._go_aheads()
        yield self._stretches()

    def _of_column(
        self, name: str, rows: np.ndarray | None, column: str, found: np.ndarray
    ) -> Iterator[_Tie]:
        """What the stages found, and what the records said where that differs."""
        known = np.flatnonzero(found >= 0)
        yield name, known if rows is None else rows[known], f"{column}s", found[known]
        if rows is None and (recorded := getattr(getattr(self._events, name), column)) is not found:
            differing = np.flatnonzero(recorded != found)
            yield name, differing, f"{column}s", recorded[differing]

    def _line_up_the_rest(self, kinds: tuple[int, ...]) -> tuple[Unpaired, np.ndarray]:
        """Returns also the arrivals that no packet was seen to leave for."""
        transfers, arrivals = self._events.transfers, self._events.arrivals
        to_iface = pick(self._joined.links.to_iface, self._joined.routes.endpoint)
        left, arrived = is_any(transfers.packet, *kinds) & (to_iface >= 0), is_any(arrivals.packet, *kinds)
        left[self.pairs.sent] = arrived[self.pairs.came] = False
        sent, came = np.flatnonzero(left), np.flatnonzero(arrived)
        sent = sent[np.argsort(transfers.start[sent], kind="stable")]
        queues = line_up(
            packet_key(transfers.take(sent), to_iface[sent]),
            packet_key(arrivals.take(came), arrivals.iface[came]),
        )
        sent, came = sent[queues.left], pick(came, queues.right)
        arrived[came[came >= 0]] = False
        opens = queues.first.copy()
        opens[1:] |= (came[:-1] < 0) | (
            pick(arrivals.start, came)[:-1] + SLACK_NS < transfers.start[sent[1:]]
        )
        return Unpaired(sent, came, sent[opens][np.cumsum(opens) - 1]), np.flatnonzero(arrived)

    def _taken_by(self, op: int, mark: int, handle: str) -> _Tie:
        """Receives, and the marks of the handles that they were given."""
        ops, marks = self._events.ops, self._events.marks
        rows = np.flatnonzero((ops.kind == op) & ((ops.flags & OpFlag.FROM_HANDLE) != 0))
        if op == Op.TAG_RECV:
            rows = rows[(ops.flags[rows] & OpFlag.DELIVERED) == 0]
        given = np.flatnonzero(marks.kind == mark)
        found = latest(
            combine(ops.worker[rows], ops.link[rows]),
            ops.start[rows],
            combine(marks.worker[given], getattr(marks, handle)[given]),
            marks.start[given],
        )
        return "ops", rows, "marks", pick(given, found)

    def _go_aheads(self) -> _Tie:
        transfers, arrivals = self._events.transfers, self._events.arrivals
        replies = np.flatnonzero(arrivals.packet == Packet.RTR)
        requests = np.flatnonzero(is_any(transfers.packet, *packets.RTS))
        found = latest(
            combine(arrivals.worker[replies], arrivals.id[replies]),
            arrivals.start[replies],
            combine(self._joined.routes.worker[requests], transfers.id[requests]),
            transfers.start[requests],
        )
        return "arrivals", replies, "transfers", pick(requests, found)

    def _stretches(self) -> _Tie:
        """The segments of rkey_ptr are placed by counting from when their queue was last empty."""
        marks = self._events.marks
        rows = np.flatnonzero(is_any(marks.kind, Mark.MAPPED, Mark.SEGMENT))
        opening = np.flatnonzero((marks.kind == Mark.MAPPED) & (marks.detail != 0))
        found = latest(marks.worker[rows], marks.start[rows], marks.worker[opening], marks.start[opening])
        return "marks", rows, "marks", pick(opening, found, NONE)

"""Which rows of a span no later event can change, and which rows later spans will need."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import is_any, pick
from ucxlab.trace.format.vocabulary import Mark, Op, OpFlag, UctOp
from ucxlab.trace.index.carry import Flags, timed
from ucxlab.trace.index.ties import TIED, Ties
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.join import Joined
from ucxlab.trace.joins.keys import combine, latest
from ucxlab.trace.joins.matching import REFUSED
from ucxlab.trace.joins.requests import RECEIVE, call_at, of_kind
from ucxlab.trace.joins.wire import SLACK_NS, WITHOUT_ID, on_transports, packet_key

_MARGIN_NS = 4 * SLACK_NS
# Of so many kinds of packet, the last one is kept, to show whether later events cast doubt on its pairing.
_MOST_SAMPLES = 2000
# Any other table is carried whole, which is always right.
_KNOWN = (*TIED, "control", "polling", "regions", "calls", "request_steps")


class Settlement(NamedTuple):
    open: Flags  # rows that must wait for a later span
    kept: Flags  # those, and the finished rows that they or later events will be joined with


def settle(events: Events, joined: Joined, written: Flags, end_ns: int, stopped: np.ndarray) -> Settlement:
    """For a span that ends at `end_ns`. `stopped` is by process: a time after which it has no events."""
    horizon, ties = end_ns - _MARGIN_NS, Ties(events, joined)
    waiting = {name: _under_way(name, table, horizon) for name, table in timed(events).items()}
    _flag_unmatched(waiting, events, joined, ties, horizon)
    _flag_packets(waiting, events, joined, ties, stopped < horizon)
    _flag_open_calls(waiting, joined)
    waiting = ties.spread({name: flags & ~written[name] for name, flags in waiting.items()})
    waiting = {name: flags & ~written[name] for name, flags in waiting.items()}
    if len(events.calls):
        _flag(waiting["calls"], joined.calls.call[waiting["ops"]])
        waiting["calls"] &= ~written["calls"]

    kept = {name: flags.copy() for name, flags in waiting.items()}
    _keep_for_calls(kept, joined)
    _keep_precedents(kept, events, joined, ties)
    return Settlement(waiting, ties.spread(kept))


def outcomes(joined: Joined) -> np.ndarray:
    """By op: a number that changes if its peer, its transport or its being matched does."""
    outcome = (joined.peer.astype(np.uint32) << 10) + (joined.protocols.transport.astype(np.uint32) << 2)
    outcome += joined.matches.arrival >= 0
    outcome[joined.messages.send] += 2
    return outcome


def _flag(flags: np.ndarray, rows: np.ndarray) -> None:
    flags[rows[rows >= 0]] = True


def _one_each(rows: np.ndarray, keys: np.ndarray, *, last: bool) -> np.ndarray:
    return rows[~pd.Index(keys, copy=False).duplicated("last" if last else "first")]


def _under_way(name: str, table: object, horizon: int) -> np.ndarray:
    columns = vars(table)
    flags = columns["start"] >= (horizon if name in _KNOWN else -1)
    for moment in columns.keys() & {"posted", "end"}:
        flags |= columns[moment] >= horizon
    if name in ("calls", "polling", "regions"):
        flags |= columns["end"] < 0
    if name == "ops":
        flags |= (columns["end"] < 0) & ((columns["flags"] & OpFlag.UNFOLLOWED) == 0)
    return flags


def _flag_unmatched(waiting: Flags, events: Events, joined: Joined, ties: Ties, horizon: int) -> None:
    """Rows that stand in a queue whose other side may yet come, or at an address that work may yet name."""
    ops, transfers, arrivals, marks = events.ops, events.transfers, events.arrivals, events.marks
    matches, served = joined.matches, joined.causes.transfers.op
    unmatched = np.flatnonzero((ops.kind == Op.TAG_RECV) & (matches.arrival < 0))
    withdrawn = ((ops.flags[unmatched] & OpFlag.WITHDRAWN) != 0) | np.isin(ops.status[unmatched], REFUSED)
    waiting["ops"][unmatched[~withdrawn]] = True
    waiting["arrivals"] |= is_any(arrivals.packet, *packets.FIRST) & (matches.op < 0)
    claimed = marks.kind == Mark.CLAIM
    claimed[ties.claims[3][ties.claims[3] >= 0]] = False
    waiting["marks"] |= claimed

    is_first = is_any(transfers.packet, *packets.FIRST)
    unsent = is_any(ops.kind, Op.TAG_SEND, Op.AM_SEND) & (ops.status >= 0)
    unsent[served[(is_first | (transfers.uct_op == UctOp.TAG)) & (served >= 0)]] = False
    waiting["ops"] |= unsent
    waiting["transfers"] |= is_first & (served < 0)

    # A later use of its endpoint may tell where it leads.
    aimless = (joined.peer < 0) & ((ops.flags & OpFlag.ON_WORKER) == 0)
    aimless[served[served >= 0]] = False
    waiting["ops"] |= aimless
    waiting["control"] |= (joined.control_peer < 0) & (events.control.object != 0)

    earlier = marks.start < horizon
    rows = np.flatnonzero(earlier & is_any(marks.kind, Mark.BIND, Mark.REQUEST, Mark.HANDLE))
    address = combine(marks.process[rows], marks.worker[rows], marks.kind[rows], marks.value[rows])
    waiting["marks"][_one_each(rows, address, last=True)] = True
    rows = np.flatnonzero(earlier & (marks.kind == Mark.MAPPED))
    waiting["marks"][_one_each(rows, marks.worker[rows], last=True)] = True
    # Its handler may still be running.
    rows = np.flatnonzero(arrivals.start < horizon)
    rows = rows[np.diff(arrivals.worker[rows], append=-2) != 0]
    waiting["arrivals"][_one_each(rows, arrivals.worker[rows], last=True)] = True


def _flag_packets(waiting: Flags, events: Events, joined: Joined, ties: Ties, gone: np.ndarray) -> None:
    """Unpaired packets, unless it is certain that they will stay so and upset no other pair."""
    transfers, arrivals, clock = events.transfers, events.arrivals, events.processes.clock
    sent, came = ties.unpaired.sent, ties.unpaired.came
    sender, receiver = transfers.process[sent], joined.routes.peer[sent]
    doubt_lasts = (pick(arrivals.start, came) < transfers.start[sent] - SLACK_NS) | (
        clock[sender] != clock[receiver]
    )
    # Later pairs may tell whose socket it came by.
    doubt_lasts |= pick(on_transports(events, ("tcp",)), joined.routes.iface[sent], False)
    waiting["transfers"][sent[np.where(came < 0, ~gone[receiver], doubt_lasts)]] = True

    # By another host's clock, a packet may leave long after it came.
    owner, to_iface = events.endpoints.process, joined.links.to_iface
    remote = (to_iface >= 0) & (clock[owner] != pick(clock, joined.links.peer)) & ~gone[owner]
    waiting["arrivals"][ties.strays[np.isin(arrivals.iface[ties.strays], to_iface[remote])]] = True


def _flag_open_calls(waiting: Flags, joined: Joined) -> None:
    """A call's row and its ops' rows name the calls that completed them."""
    calls, ops = joined.events.calls, joined.events.ops
    if not len(calls):
        return
    links, running = joined.calls, waiting["calls"].copy()
    unclosed = pick(running, links.requests.closer, True)
    waiting["calls"][links.requests.call[unclosed | _closed_for_now(joined, unclosed)]] = True
    windowed = of_kind(calls.kind, "one_sided") & (calls.communicator >= 0)
    unsynchronized = pick(windowed, links.call, False) & pick(running, links.wait, True)
    waiting["ops"] |= unsynchronized & is_any(ops.kind, Op.PUT, Op.GET, Op.ATOMIC)
    waiting["ops"] |= pick(waiting["calls"], links.call, False)


def _closed_for_now(joined: Joined, unclosed: np.ndarray) -> np.ndarray:
    """By request. One that only its handle pairs may swap its ending with an open one that shares the handle."""
    steps, requests = joined.events.request_steps, joined.calls.requests
    handle = pick(combine(steps.process, steps.handle), requests.opening, 0)
    by_handle = (requests.closing >= 0) & (
        pick(steps.place, requests.opening, 0) != pick(steps.place, requests.closing, 0)
    )
    rivals = np.flatnonzero(unclosed & (requests.opening >= 0))
    return by_handle & (latest(handle, requests.closing, handle[rivals], requests.opening[rivals]) >= 0)


def _keep_for_calls(kept: Flags, joined: Joined) -> None:
    """What the rows of open calls are made from. The calls that are kept only for that need nothing in turn."""
    calls, steps = joined.events.calls, joined.events.request_steps
    if not len(calls):
        return
    links, waiting = joined.calls, kept["calls"].copy()
    requests = links.requests
    _flag(kept["calls"], links.wait[kept["ops"]])
    owners = np.zeros(len(calls), bool)
    owners[requests.call[requests.kind <= RECEIVE]] = True
    kept["ops"] |= pick(waiting & owners, links.call, False)
    needed = waiting[requests.call] | pick(waiting, requests.closer, False)
    step_call = call_at(calls, steps.process, steps.thread, steps.start)
    kept["request_steps"] |= pick(waiting, step_call, False)
    for rows in (requests.opening, requests.closing, requests.definition):
        _flag(kept["request_steps"], rows[needed])
    # A persistent request may be started again.
    defining = of_kind(calls.kind, "persistent", "persistent_collective")
    rows = np.flatnonzero(pick(defining, step_call, False))
    kept["request_steps"][_one_each(rows, combine(steps.process[rows], steps.handle[rows]), last=True)] = True
    _flag(kept["calls"], step_call[kept["request_steps"]])


def _keep_precedents(kept: Flags, events: Events, joined: Joined, ties: Ties) -> None:
    """The few rows from which the stages draw conclusions about the whole run."""
    transfers, arrivals, routes = events.transfers, events.arrivals, joined.routes
    kept["marks"] |= is_any(events.marks.kind, Mark.CONNECT, Mark.SOCKET, Mark.DIALED)
    kept["arrivals"][joined.matches.proofs] = True

    is_wireup = routes.kind == packets.KINDS.index("wireup")
    used, asked = np.flatnonzero(~is_wireup), np.flatnonzero(is_wireup)
    user = pick(events.ops.object, joined.causes.transfers.op[used], 0).astype(np.int64)
    use = (routes.endpoint[used].astype(np.int64) << 36) + (user << 4) + transfers.uct_op[used]
    kept["transfers"][_one_each(used, use, last=False)] = kept["transfers"][asked] = True
    if len(asked):
        route = combine(transfers.process, routes.peer)
        resumed = latest(route[asked], -transfers.start[asked] - 1, route[used], -transfers.start[used])
        _flag(kept["transfers"], pick(used, resumed))

    came = ties.pairs.came
    by_socket = np.flatnonzero(on_transports(events, ("tcp",))[arrivals.iface[came]])
    socket = combine(routes.endpoint[ties.pairs.sent[by_socket]], arrivals.socket[came[by_socket]])
    kept["arrivals"][_one_each(came[by_socket], socket, last=False)] = True

    key, alike = packet_key(arrivals, arrivals.iface), is_any(arrivals.packet, *WITHOUT_ID)
    for rows, last in ((came[alike[came]], True), (ties.strays[alike[ties.strays]], False)):
        rows = _one_each(rows, key[rows], last=last)
        kept["arrivals"][rows[np.argsort(arrivals.start[rows])[-_MOST_SAMPLES:]]] = True

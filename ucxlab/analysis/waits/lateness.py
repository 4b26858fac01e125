"""For each stretch, the one need that was met last. Had any other been met sooner, it would be no shorter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ucxlab.analysis.waits import collectives, needs
from ucxlab.analysis.waits.arrays import (
    BRIEF_NS,
    COLLECTIVE,
    CONNECTION,
    LATE_SENDER,
    TRANSFER,
    UNKNOWN,
    among,
    greatest,
    spread,
)
from ucxlab.analysis.waits.facts import Facts
from ucxlab.analysis.waits.needs import Needs
from ucxlab.analysis.waits.stretches import Stretches
from ucxlab.trace.format.table import NONE, Table, filled, nones, pick
from ucxlab.trace.joins.keys import combine, latest

_Table = TypeVar("_Table", bound=Table)
# Calls that wait for nobody, and take time only to move data or to prepare for it.
_LOCAL = ("isend", "ireceive", "persistent", "start", "request", "icollective", "one_sided")


@dataclass(frozen=True)
class Awaited(Table):
    """A row per stretch and thing that it waited for. They are needs' rows too."""

    stretch: np.ndarray
    op: np.ndarray  # row of `ops`
    until: np.ndarray  # where no op tells: a time up to which the peer had to be in MPI


@dataclass(frozen=True)
class Lateness(Table):
    """By stretch."""

    need: np.ndarray  # the one met last
    late_end: np.ndarray  # key: the peer had certainly not come before this
    sure_start: np.ndarray  # key: and certainly had by this
    rest: np.ndarray  # the state from then on


def gather(facts: Facts, found: Stretches, by_op: Needs) -> tuple[Awaited, Needs]:
    stretch_of = nones(len(facts.calls) + 1, np.int64)
    stretch_of[found.call] = np.arange(len(found))
    stretch_of[NONE] = NONE
    parts: list[tuple[Awaited, Needs]] = []

    def add(
        stretch: np.ndarray, met: Needs, op: np.ndarray | None = None, until: np.ndarray | None = None
    ) -> None:
        nothing = nones(len(stretch), np.int64)
        awaited = Awaited(stretch, nothing if op is None else op, nothing if until is None else until)
        if stretch.min(initial=0) < 0:
            awaited, met = awaited.take(keep := np.flatnonzero(stretch >= 0)), met.take(keep)
        parts.append((awaited, met))

    bare = np.flatnonzero(found.op >= 0)
    add(bare, by_op.take(found.op[bare]), found.op[bare])
    if len(facts.calls):
        requests = facts.trace.requests
        waiter, poster = (facts.call_rows(facts.of("requests", name)) for name in ("wait_call_id", "call_id"))
        stretch = np.where(waiter >= 0, stretch_of[waiter], _stuck(facts, found, poster))
        stretch[among(requests["kind"], "collective")] = NONE
        op, met = facts.op_rows(facts.of("requests", "op_id")), needs.of_requests(facts, by_op)
        add(stretch, met, op)
        _add_probes(facts, found, stretch_of[poster], met, add)

        rows = collectives.together(facts)
        waiter = collectives.completing_calls(facts, rows)
        deferred = among(facts.calls["kind"], "icollective")[rows]
        stretch = np.where(deferred, stretch_of[waiter], stretch_of[rows])
        stretch = np.where(deferred & (waiter < 0), _stuck(facts, found, rows), stretch)
        until = np.where(stretch >= 0, facts.time(pick(found.end, stretch)), facts.end_of("calls")[rows])
        entries, returns = collectives.of_collectives(facts, rows, until)
        # MPI's own messages say whom a collective waited for where its other members are not known.
        settled = np.zeros(len(found) + 1, bool)
        settled[stretch[entries.state != UNKNOWN]] = True
        own = np.ones(len(facts.ops) + 1, bool)
        own[op] = False
        own = np.flatnonzero(own[:-1] & (facts.of("ops", "call_id") >= 0))
        within = facts.call_rows(
            filled(facts.of("ops", "wait_call_id")[own], facts.of("ops", "call_id")[own])
        )
        own, within = (each[~settled[stretch_of[within]]] for each in (own, within))
        met = by_op.take(own)
        shared = among(facts.calls["kind"], "collective", "communicator")[within] & (met.state < COLLECTIVE)
        add(stretch_of[within], replace(met, state=np.where(shared, COLLECTIVE, met.state)), own)
        settled[stretch_of[within]] = True
        add(np.where((entries.state == UNKNOWN) & settled[stretch], NONE, stretch), entries)
        add(np.where(returns.peer >= 0, stretch, NONE), returns, until=returns.ready)

        for rows, met in collectives.of_epochs(facts):
            add(stretch_of[rows], met)
        # MPI may serve a window by messages of its own, which the target answers only inside MPI.
        rows = np.flatnonzero(
            among(facts.calls["kind"], "synchronization") & (facts.of("calls", "peer") >= 0)
        )
        target = replace(Needs.alike(len(rows), TRANSFER), peer=facts.of("calls", "peer")[rows])
        add(stretch_of[rows], target, until=facts.end_of("calls")[rows])
    awaited, met = _stacked([each for each, _ in parts]), _stacked([each for _, each in parts])
    return _with_polls(facts, found, awaited, met)


def _stacked(tables: list[_Table]) -> _Table:
    tables = [each for each in tables if len(each)] or tables[:1]
    columns = zip(*(vars(each).values() for each in tables), strict=True)
    return tables[0] if len(tables) == 1 else type(tables[0])(*map(np.concatenate, columns))


def _stuck(facts: Facts, found: Stretches, poster: np.ndarray) -> np.ndarray:
    """For requests posted by those calls: the wait in which their thread was when it ended, if it was in one."""
    _, last = facts.ends_of_lanes(found.start)
    call = found.call[last]
    waiting = (facts.of("calls", "end_ns")[call] < 0) | facts.calls["fruitless"].to_numpy(bool)[call]
    last = last[(call >= 0) & waiting]
    by_lane = nones(len(facts.process) + 1, np.int64)
    by_lane[facts.lane(found.start[last])] = last
    return by_lane[pick(facts.of("calls", "lane"), poster)] if len(last) else nones(len(poster), np.int64)


def _add_probes(
    facts: Facts, found: Stretches, posted_in: np.ndarray, met: Needs, add: Callable[..., None]
) -> None:
    """A probe waited for the message that its thread receives next."""
    calls = facts.calls
    probing = among(calls["kind"], "probe", "iprobe") & ~calls["fruitless"].to_numpy(bool)
    if not probing.any():
        return
    probes = np.flatnonzero(pick(probing, found.call, False))
    rows = np.flatnonzero(among(facts.trace.requests["kind"], "receive") & (posted_in >= 0))
    lane, source = facts.lane(found.start), facts.of("requests", "peer")[rows]
    wanted = combine(lane[probes], facts.of("calls", "peer")[found.call[probes]])
    row = pick(rows, latest(wanted, -probes, combine(lane[posted_in[rows]], source), -posted_in[rows]))
    probes, row = probes[row >= 0], row[row >= 0]
    add(np.where(met.state[row] == LATE_SENDER, probes, NONE), met.take(row))


def _with_polls(facts: Facts, found: Stretches, awaited: Awaited, met: Needs) -> tuple[Awaited, Needs]:
    """A loop of polls waited for what the call that follows it completed."""
    fruitless = pick(facts.calls["fruitless"].to_numpy(bool), found.call, False)
    runs, others = np.flatnonzero(fruitless & ~found.idle), np.flatnonzero(~fruitless)
    if not len(runs):
        return awaited, met
    lane = facts.lane(found.start)
    after = np.append(others, NONE)[np.searchsorted(others, runs)]
    # With none, the thread ended in the loop, and its last run holds what it was waiting for.
    last = np.searchsorted(lane, lane[runs], "right") - 1
    after = np.where(pick(lane, after) == lane[runs], after, last)
    polling = among(facts.calls["kind"], "test", "iprobe", "wait", "probe", "synchronization")
    runs, after = (each[pick(polling, found.call[after], False) & (after != runs)] for each in (runs, after))
    order = np.argsort(awaited.stretch, kind="stable")
    first, beyond = (np.searchsorted(awaited.stretch[order], after, side) for side in ("left", "right"))
    run, rows = spread(first, beyond - first)
    copies = replace(awaited.take(order[rows]), stretch=runs[run])
    return _stacked([awaited, copies]), _stacked([met, met.take(order[rows])])


def lateness(facts: Facts, found: Stretches, awaited: Awaited, met: Needs) -> Lateness:
    late = np.flatnonzero(met.state < TRANSFER)
    need = pick(late, greatest(awaited.stretch[late], met.ready[late], len(found)))
    ready = facts.key(facts.lane(found.start), pick(met.ready, need, 0))
    if facts.one_host:
        late_end = sure_start = np.clip(ready, found.start, found.end, out=ready)
    else:
        error = facts.clock_error(facts.process[facts.lane(ready)], pick(met.peer, need))
        late_end, sure_start = (np.clip(at, found.start, found.end) for at in (ready - error, ready + error))

    kind = facts.calls["kind"]
    told = found.idle | (found.end - found.start < BRIEF_NS) | pick(among(kind, *_LOCAL), found.call, False)
    told[awaited.stretch] = True
    rest = np.where(told, TRANSFER, UNKNOWN).astype(np.int8)
    rest[awaited.stretch[met.state == UNKNOWN]] = UNKNOWN
    rest[pick(among(kind, "setup"), found.call, False)] = CONNECTION
    return Lateness(need, late_end, sure_start, rest)

"""What the calls that involve a whole communicator or window waited for."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ucxlab.analysis.waits.arrays import (
    BACKPRESSURE,
    COLLECTIVE,
    LATE_RECEIVER,
    LATE_SENDER,
    TRANSFER,
    UNKNOWN,
    among,
    flagged,
    greatest,
)
from ucxlab.analysis.waits.facts import Facts
from ucxlab.analysis.waits.needs import Needs
from ucxlab.trace.format.table import NONE, filled, pick
from ucxlab.trace.joins.keys import combine, latest

# Nobody can leave one of these before everybody has entered it.
_BARRIERS = "MPI_(Barrier|Allreduce|Alltoall|Allgather|Reduce_scatter_block)(_c)?"
FROM_ROOT = "MPI_(Bcast|Scatterv?|Ibcast|Iscatterv?)(_c)?"
# What waits, the call of another process that releases it, and the state until then.
_EPOCHS = (
    ("MPI_Win_(wait|test)", "MPI_Win_complete", LATE_SENDER),
    ("MPI_Win_(start|complete)", "MPI_Win_post", LATE_RECEIVER),
    ("MPI_Win_(lock|unlock|flush)(_all)?", "MPI_Win_unlock(_all)?", BACKPRESSURE),
)


def named(facts: Facts, pattern: str) -> np.ndarray:
    """By row of `calls`."""
    return _named(facts.calls, pattern)


def _named(calls: pd.DataFrame, pattern: str) -> np.ndarray:
    return flagged(calls["name"], (re.fullmatch(pattern, each) for each in calls["name"].cat.categories))


def together(facts: Facts) -> np.ndarray:
    """The rows of the calls that every member of a communicator makes."""
    return np.flatnonzero(is_together(facts.calls))


def is_together(calls: pd.DataFrame) -> np.ndarray:
    chosen = among(calls["kind"], "collective", "icollective", "communicator")
    chosen &= ~_named(calls, "MPI_Comm_(free|create_group)")
    return (chosen | _named(calls, "MPI_(Win_fence|Finalize)")) & (calls["count"].to_numpy() > 0)


def of_collectives(facts: Facts, rows: np.ndarray, until: np.ndarray) -> tuple[Needs, Needs]:
    """For each of those calls, which was over at `until`: the last entry that it can have waited for,
    and for a non-blocking one the last member to come back and complete it."""
    needs, returns = Needs.alike(len(rows), UNKNOWN), Needs.alike(len(rows), TRANSFER)
    if not len(rows):
        return needs, returns
    process, start, communicator = (
        facts.of("calls", name)[rows] for name in ("process", "start_ns", "communicator")
    )
    final = named(facts, "MPI_Finalize")[rows]
    series = combine(communicator, facts.calls["name"].cat.codes.to_numpy()[rows])
    order = np.argsort(start, kind="stable")
    turn = np.empty(len(rows), np.int64)
    turn[order] = pd.Series(order).groupby(combine(series, process)[order], sort=False).cumcount()
    # An excerpt of a large trace is told how many came before.
    turn = facts.of("calls", "turn")[rows] if "turn" in facts.calls else turn
    instance, distinct = pd.factorize(combine(series, turn))
    size = np.where(final, _world(facts), _sizes(facts, communicator))
    complete = np.bincount(instance)[instance] == size

    last = greatest(instance, start, len(distinct))[instance]
    early = until + facts.clock_error(process, process[last]) < start[last]
    # Leaving a barrier before another entered it shows that the recordings began at different calls.
    slipped = early & named(facts, _BARRIERS)[rows] & (facts.of("calls", "nbytes")[rows] != 0)
    slipped |= early & named(facts, "MPI_Barrier")[rows]
    trusted = ~np.isin(communicator, communicator[slipped]) & (final | (not facts.windowed))
    if early.any():
        last[early] = latest(instance[early], until[early], instance, start)

    # A rank that comes just after the root is not what a broadcast waited for.
    rooted, root = named(facts, FROM_ROOT)[rows], facts.of("calls", "peer")[rows]
    roots = np.flatnonzero(rooted & (root == process))
    root = pick(roots, greatest(instance[roots], start[roots], len(distinct))[instance])
    by_root = (root >= 0) & (pick(start, root) - start > (start[last] - start) // 2)
    last = np.where(by_root, root, last)

    known = np.flatnonzero(trusted & (complete | by_root))
    needs.met_by(facts, known, "calls", rows[last[known]], COLLECTIVE)
    needs.state[known[last[known] == known]] = TRANSFER
    stuck = np.flatnonzero(trusted & ~complete & (until >= facts.ended[process]) & ~final)
    for members, absent in _absent(facts, stuck, instance, communicator, process):
        needs.never_met(facts, members, np.full(len(members), absent), COLLECTIVE)

    waiter = completing_calls(facts, rows)
    if len(waited := known[waiter[known] >= 0]):
        came = facts.of("calls", "start_ns")[waiter[waited]]
        back = pick(waited, latest(instance[waited], until[waited], instance[waited], came))
        other = (back >= 0) & (back != waited)
        returns.met_by(facts, waited[other], "calls", waiter[back[other]], TRANSFER)
    return needs, returns


def completing_calls(facts: Facts, rows: np.ndarray) -> np.ndarray:
    """The row of the wait or test that completed each of those calls, if it is a non-blocking collective."""
    requests = np.flatnonzero(among(facts.trace.requests["kind"], "collective"))
    posting, waiting = (
        facts.call_rows(facts.of("requests", name)[requests]) for name in ("call_id", "wait_call_id")
    )
    waiter = np.full(len(facts.calls) + 1, NONE)
    waiter[posting] = np.where(waiting == posting, NONE, waiting)
    return waiter[rows]


def _sizes(facts: Facts, communicator: np.ndarray) -> np.ndarray:
    members = facts.of("communicators", "communicator")
    return pick(np.bincount(members, minlength=communicator.max() + 1), communicator)


def _world(facts: Facts) -> int:
    communicators = facts.trace.communicators
    return int((communicators["name"] == "MPI_COMM_WORLD").sum())


def _absent(
    facts: Facts, stuck: np.ndarray, instance: np.ndarray, communicator: np.ndarray, process: np.ndarray
) -> Iterator[tuple[np.ndarray, int]]:
    """For each collective that never ended: those in it, and a member that never entered."""
    of, member = facts.of("communicators", "communicator"), facts.of("communicators", "member")
    for each in np.unique(instance[stuck]):
        members = stuck[instance[stuck] == each]
        absent = np.setdiff1d(member[of == communicator[members[0]]], process[instance == each])
        if len(absent):
            yield members, int(absent[0])


def of_epochs(facts: Facts) -> Iterator[tuple[np.ndarray, Needs]]:
    """One-sided synchronisation: the calls during which another process released the window, and that release."""
    start, window, process, target = (
        facts.of("calls", name) for name in ("start_ns", "communicator", "process", "peer")
    )
    if not among(facts.calls["kind"], "synchronization").any():
        return
    for waiting, releasing, state in _EPOCHS:
        rows, releases = np.flatnonzero(named(facts, waiting)), np.flatnonzero(named(facts, releasing))
        # A lock is on one target's part of the window.
        place = combine(window, filled(target, np.array(NONE)) * (state == BACKPRESSURE))
        end = facts.end_of("calls")[rows]
        release = pick(releases, latest(place[rows], end, place[releases], start[releases]))
        # The last may be its own: a rank is often origin and target at once.
        own = np.flatnonzero(pick(process, release) == process[rows])
        release[own] = pick(
            releases, latest(place[rows[own]], start[release[own]] - 1, place[releases], start[releases])
        )
        found = (release >= 0) & (pick(process, release) != process[rows])
        if state == BACKPRESSURE:
            found &= pick(start, release) > start[rows]
        needs = Needs.alike(int(found.sum()), state)
        needs.met_by(facts, np.arange(len(needs)), "calls", release[found], state)
        yield rows[found], needs

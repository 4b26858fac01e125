"""Follows each delay back from the process that was waited for to the one whose own work caused it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import Intervals
from ucxlab.analysis.waits.arrays import BRIEF_NS, TRANSFER, among
from ucxlab.analysis.waits.facts import Facts
from ucxlab.analysis.waits.obstacles import Rows
from ucxlab.analysis.waits.stretches import Stretches
from ucxlab.trace.format.table import NONE, Table, pick

# A wait is divided among at most this many culprits, and none gets less than this share of it.
_MOST_CULPRITS, _LEAST_SHARE = 8, 1 / 32


@dataclass(frozen=True)
class Blame(Table):
    """Parts of waits, in order."""

    row: np.ndarray
    length: np.ndarray
    root: np.ndarray  # the wait whose peer is the culprit


def blame(facts: Facts, found: Stretches, rows: Rows) -> Blame:
    """For the rows that were held up by a peer."""
    held = np.flatnonzero((rows.peer >= 0) & (rows.lane >= 0) & (rows.state < TRANSFER))
    waits = rows.take(held)
    length = waits.end - waits.start
    inherited, parent = _inherited(facts, found, waits)
    # Whoever has the greater part of a wait, and so on to the end of the chain.
    chief = np.where(2 * inherited > length, parent, np.arange(len(waits)))
    for _ in range(len(waits).bit_length()):
        if np.array_equal(chief, further := chief[chief]):
            break
        chief = further

    parts = []
    row = at = np.arange(len(waits))
    left, least = length, np.maximum(length * _LEAST_SHARE, BRIEF_NS)
    for _ in range(_MOST_CULPRITS - 1):
        passed = (left * (inherited[at] / length[at])).astype(np.int64)
        small = np.minimum(passed, left - passed) < least[row]
        passed = np.where(small, np.where(2 * passed > left, left, 0), passed)
        stays, goes = passed < left, passed > 0
        parts.append((row[stays], (left - passed)[stays], at[stays]))
        row, left, at = row[goes], passed[goes], parent[at[goes]]
    parts.append((row, left, chief[at]))
    # The deepest cause first, as it is in time.
    row, left, root = (np.concatenate(column) for column in zip(*parts[::-1], strict=True))
    # Round a ring, a delay comes back to where it began. That process cannot have kept itself waiting.
    root = np.where(waits.lane[root] == facts.lane(waits.start[row]), row, root)
    order = np.argsort(row, kind="stable")
    return Blame(held[row[order]], left[order], held[root[order]])


def _inherited(facts: Facts, found: Stretches, waits: Rows) -> tuple[np.ndarray, np.ndarray]:
    """How much of each wait is explained by the peer's own waiting, and the peer's wait that stands for that.

    Since the two were last in step, the peer took longer by the length of the wait. As much of that as
    it spent in waiting more than this thread did is not its doing; nor is any moment at which both waited.
    """
    lane, start, end = facts.lane(waits.start), facts.time(waits.start), facts.time(waits.end)
    order = np.argsort(end, kind="stable")
    pair = np.minimum(lane, waits.lane) << 32 | np.maximum(lane, waits.lane)
    since = np.empty(len(waits), np.int64)
    since[order] = pd.Series(end[order]).groupby(pair[order], sort=False).shift(fill_value=0)
    shared = found.end[pick(among(facts.calls["kind"], "collective", "setup"), found.call, False)]

    def last_collective(of: np.ndarray, before: np.ndarray) -> np.ndarray:
        key = pick(shared, np.searchsorted(shared, facts.key(of, before), "right") - 1)
        return np.where(facts.lane(key) == of, facts.time(key), 0)

    together = np.minimum(last_collective(lane, start), last_collective(waits.lane, end))
    since = np.minimum(np.maximum(since, together), start)
    waiting = Intervals(waits.start, waits.end)
    reached = waiting.before(facts.key(waits.lane, end))
    theirs = reached - waiting.before(facts.key(waits.lane, since))
    meanwhile = reached - waiting.before(facts.key(waits.lane, start))
    mine = waiting.within(facts.key(lane, since), waits.start)
    inherited = np.clip(np.maximum(theirs - mine, meanwhile), 0, end - start)
    parent = np.searchsorted(np.cumsum(end - start), reached - inherited // 2)
    parent = np.where(inherited > 0, parent, NONE)
    return inherited, parent

"""When each thread was inside MPI or UCX. All the time between its stretches is the program's own."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ucxlab.analysis.intervals import Intervals
from ucxlab.analysis.waits.arrays import among, apart
from ucxlab.analysis.waits.bare import pieces
from ucxlab.analysis.waits.facts import Facts
from ucxlab.trace.format.table import Table, is_sorted, nones, pick
from ucxlab.trace.joins.keys import combine, latest

# What a loop that does nothing else may take from one poll to the next, even in Python.
_TURN_NS = 1000


@dataclass(frozen=True)
class Stretches(Table):
    """In order of their keys, and apart."""

    start: np.ndarray
    end: np.ndarray
    call: np.ndarray  # row of `calls`
    op: np.ndarray  # outside MPI: the row of `ops` whose completion it waited for
    idle: np.ndarray  # polls that found nothing, between pieces of work: nothing was waited for


def stretches(facts: Facts) -> tuple[Stretches, Intervals]:
    """And when progress threads stood by, which is time in UCX for which nobody waited."""
    found = _of_calls(facts)
    start, end, op, standing_by = pieces(facts, Intervals(found.start, found.end))
    bare = Stretches(start, end, nones(len(start), np.int64), op, np.zeros(len(start), bool))
    if not len(found):
        found = bare
    elif len(bare):
        found = Stretches(*map(np.concatenate, zip(vars(found).values(), vars(bare).values(), strict=True)))
        found = found.take(np.argsort(found.start, kind="stable"))
    if not facts.watched.all():
        found = found.take(np.flatnonzero(facts.watched[facts.process[facts.lane(found.start)]]))
    return found, standing_by


def _of_calls(facts: Facts) -> Stretches:
    lane = facts.of("calls", "lane")
    start, end = facts.key(lane, facts.of("calls", "start_ns")), facts.key(lane, facts.end_of("calls"))
    found = Stretches(start, end, np.arange(len(start)), nones(len(start)), np.zeros(len(start), bool))
    if not is_sorted(start):
        found = found.take(np.argsort(start, kind="stable"))
    fruitless = facts.calls["fruitless"].to_numpy(bool)[found.call]
    if fruitless.any():
        found = _with_runs_merged(facts, found, fruitless)
    return replace(found, start=apart(found.start, found.end))


def _with_runs_merged(facts: Facts, found: Stretches, fruitless: np.ndarray) -> Stretches:
    """Polls in a tight loop are one wait. Polls between pieces of work count for their own time only."""
    opens = np.ones(len(found), bool)
    overlaps = found.start[1:] < np.maximum.accumulate(found.end)[:-1]
    opens[1:] = ~(overlaps & fruitless[1:] & fruitless[:-1])
    first = np.flatnonzero(opens)
    inside, polls = (
        np.add.reduceat(np.maximum(facts.of("calls", name)[found.call], 0), first)
        for name in ("time_ns", "count")
    )
    end, found = np.maximum.reduceat(found.end, first), found.take(first)
    runs = np.flatnonzero(fruitless[first])
    span, inside = (end - found.start)[runs], inside[runs]
    between = np.maximum(span - inside, 0)
    # One long piece of work among a million polls hardly moves their mean distance.
    process = facts.process[facts.lane(end[runs])]
    paused = _pauses(facts).within(*(facts.key(process, facts.time(at[runs])) for at in (found.start, end)))
    paused = np.minimum(paused, between)
    idle, start = found.idle.copy(), found.start.copy()
    idle[runs] = between - paused > np.maximum(_TURN_NS * np.maximum(polls[runs] - 1, 1), inside)
    idle[runs] |= _given_up(facts, found, runs)
    start[runs] = end[runs] - np.where(idle[runs], np.minimum(inside, span), span - paused)
    return replace(found, start=start, end=end, idle=idle)


def _given_up(facts: Facts, found: Stretches, runs: np.ndarray) -> np.ndarray:
    """Whether each run of polls is at a place where the program goes on with nothing found: it polls as it works."""
    calls, start, lane = facts.calls, facts.of("calls", "start_ns"), facts.of("calls", "lane")
    place = lane, calls["name"].cat.codes.to_numpy(), facts.of("calls", "site")
    polls, own = np.flatnonzero(calls["fruitless"].to_numpy(bool)), found.call[runs]
    after = found.call[np.minimum(runs + 1, len(found) - 1)]
    here, there, home = (combine(*(column[rows] for column in place)) for rows in (after, polls, own))
    # One loop may test several things, and any of them ends it.
    tried = pick(start[polls], latest(here, start[after], there, start[polls]))
    left = (tried < start[own]) & (lane[after] == lane[own])
    left &= ~among(calls["kind"], "wait", "probe", "synchronization")[after]
    return left | (pd.Series(left).groupby(home).transform("mean").to_numpy() > 0.25)


def _pauses(facts: Facts) -> Intervals:
    """Between calls of progress, by process."""
    process = facts.of("gaps", "process")
    start, end = (facts.key(process, facts.of("gaps", name)) for name in ("start_ns", "end_ns"))
    return Intervals.union(start, end)

"""Gives every moment that a thread spent in MPI or UCX one state, and a cause."""

from functools import cached_property

import numpy as np
import pandas as pd

from ucxlab.analysis.waits import needs
from ucxlab.analysis.waits.arrays import BRIEF_NS, STATES, UNKNOWN, cut, greatest, holding, nullable, spread
from ucxlab.analysis.waits.facts import Facts
from ucxlab.analysis.waits.lateness import Awaited, Lateness, gather, lateness
from ucxlab.analysis.waits.obstacles import Rows, obstacles, sites_of
from ucxlab.analysis.waits.roots import blame
from ucxlab.analysis.waits.stretches import Stretches, stretches
from ucxlab.trace.format.table import NONE, nones, pick, search
from ucxlab.trace.frames import TraceFrames


class Account:
    """`rows` tile `stretches`, and `stretch` says in which each row lies."""

    def __init__(self, trace: TraceFrames) -> None:
        self.facts = facts = Facts(trace)
        found, standing_by = stretches(facts)
        self.stretches, self.standing_by = found, standing_by
        messages = needs.message_ends(facts)
        awaited, met = gather(facts, found, needs.of_ops(facts, *messages))
        self.awaited, self.met = awaited, met
        late = lateness(facts, found, awaited, met)
        self.stretch, self.rows = _three_parts(facts, found, awaited, met, late)
        layers = [
            each for each in obstacles(facts, found, awaited, met, late, messages, standing_by) if len(each)
        ]
        if layers:
            self._cover(layers, late)
        self.sites = sites_of(facts, found).astype(np.int32)
        self.call_ids = pick(facts.of("calls", "call_id"), found.call)

    def _cover(self, layers: list[Rows], late: Lateness) -> None:
        edges = np.concatenate([np.column_stack([each.start, each.end]).ravel() for each in layers])
        edges = np.sort(edges, kind="stable")
        # The time before the peer came has its reason already.
        edges = edges[holding(self.stretches.start, late.sure_start, edges) < 0]
        source, start, end = cut(self.rows.start, self.rows.end, edges)
        if len(source) > len(self.rows):
            self.stretch = self.stretch[source]
            self.rows = Rows(start, end, *(column[source] for column in list(vars(self.rows).values())[2:]))
        for layer in layers:
            first, beyond = search(start, layer.start), search(start, layer.end)
            cover, rows = spread(first, beyond - first)
            free = start[rows] >= late.sure_start[self.stretch[rows]]
            for name in ("state", "op", "peer", "lane", "site"):
                getattr(self.rows, name)[rows[free]] = getattr(layer, name)[cover[free]]

    @cached_property
    def waits(self) -> pd.DataFrame:
        facts, rows = self.facts, self.rows
        source: np.ndarray | slice = slice(None)
        start, length, cause, site = rows.start, rows.end - rows.start, rows.peer, rows.site
        # Of two threads, neither can be waiting for a third.
        if len(facts.process) > 2:
            parts = blame(facts, self.stretches, rows)
            count = np.maximum(np.bincount(parts.row, minlength=len(rows)), 1)
            source = np.repeat(np.arange(len(rows)), count)
            start, length, cause, site = (column[source] for column in (start, length, cause, site))
            first = np.searchsorted(parts.row, parts.row)
            places = (np.cumsum(count) - count)[parts.row] + np.arange(len(parts)) - first
            before = np.cumsum(parts.length) - parts.length
            start[places] += before - before[first]
            length[places], cause[places], site[places] = (
                parts.length,
                rows.peer[parts.root],
                rows.site[parts.root],
            )
        lane, stretch = facts.lane(start), self.stretch[source]
        columns = {
            "process": facts.process.astype(np.int32)[lane],
            "thread": facts.thread.astype(np.int32)[lane],
            "call_id": nullable(self.call_ids[stretch], np.int64),
            "op_id": nullable(pick(facts.of("ops", "op_id"), rows.op[source]), np.int64),
            "site": nullable(self.sites[stretch]),
            "state": pd.Categorical.from_codes(rows.state[source], pd.Index(STATES), validate=False),
            "peer": nullable(rows.peer[source]),
            "cause_process": nullable(cause),
            "cause_site": nullable(site),
            "start_ns": facts.time(start),
            "wait_ns": length,
        }
        return pd.DataFrame(columns, copy=False)


def _three_parts(
    facts: Facts, found: Stretches, awaited: Awaited, met: needs.Needs, late: Lateness
) -> tuple[np.ndarray, Rows]:
    """Before the peer came, while the clocks cannot tell, and afterwards."""
    waited, unsure = late.late_end > found.start, late.sure_start > late.late_end
    count = waited.astype(np.int8) + unsure + (found.end > late.sure_start)
    stretch, first = np.repeat(np.arange(len(found)), count), np.cumsum(count) - count
    start, end, state = late.sure_start[stretch], found.end[stretch], late.rest[stretch]
    rows = first[unsure] + waited[unsure]
    start[rows], end[rows], state[rows] = late.late_end[unsure], late.sure_start[unsure], UNKNOWN
    ended = greatest(awaited.stretch, pick(facts.end_of("ops"), awaited.op), len(found))
    op = pick(awaited.op, ended)[stretch]
    peer, lane, site = (nones(len(op)) for _ in range(3))
    held = np.flatnonzero(waited)
    rows, need = first[held], late.need[held]
    start[rows], end[rows] = found.start[held], late.late_end[held]
    state[rows], op[rows], peer[rows], site[rows] = (
        met.state[need],
        awaited.op[need],
        met.peer[need],
        met.site[need],
    )
    # A loop that gave up long before the peer came was not ended by it.
    ready = met.ready[need] - facts.time(end[rows])
    stayed = (ready <= np.maximum(end[rows] - start[rows], BRIEF_NS)) | (end[rows] < found.end[held])
    lane[rows] = np.where(stayed, met.lane[need], NONE)
    return stretch, Rows(start, end, state, op, peer, lane, site)


def account(trace: TraceFrames) -> Account:
    return trace.remembered(Account)

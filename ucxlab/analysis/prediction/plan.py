"""Collects what a network changes and what depends on what, and then replays it."""

from typing import NamedTuple

import numpy as np

from ucxlab.analysis.prediction.replay import Graph, replay
from ucxlab.analysis.prediction.timeline import Kept, Timeline
from ucxlab.analysis.waits.facts import Facts

_Times = np.ndarray | int


class Replayed(NamedTuple):
    facts: Facts
    kept: Kept
    steps: np.ndarray  # keys
    left: np.ndarray  # when each step was over
    probe_ns: np.ndarray  # by lane
    forced: int

    def time(self, keys: np.ndarray, waited: bool = True) -> np.ndarray:
        """When the threads reach those places: after, or before, any wait at the very place."""
        step = np.searchsorted(self.steps, keys, "right" if waited else "left") - 1
        opening = np.searchsorted(self.steps, keys - self.facts.time(keys))
        step = np.maximum(step, opening)
        return self.left[step] + self.kept.between(self.steps[step], keys)[0]


class Plan:
    """A node is a place on a thread, as a key, or a job, as a negative number."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        nothing = np.zeros(0, np.int64)
        self._replaced = [(nothing, nothing)]
        self._edges = [(nothing, nothing, nothing)]
        self._costs = [(nothing, nothing)]
        self._jobs = [(nothing, nothing)]

    def replace(self, start: np.ndarray, end: np.ndarray) -> None:
        """The time that threads spent in UCX within those spans does not count."""
        self._replaced.append((start[end > start], end[end > start]))

    def after(self, source: np.ndarray, target: np.ndarray, delay: _Times = 0) -> None:
        rows = source != target
        self._edges.append((source[rows], target[rows], np.broadcast_to(delay, len(rows))[rows]))

    def charge(self, places: np.ndarray, cost: np.ndarray) -> None:
        self._costs.append((places, cost))

    def jobs(self, places: np.ndarray, cost: np.ndarray) -> np.ndarray:
        """New jobs, for the threads of those places."""
        first = sum(len(lanes) for lanes, _ in self._jobs)
        self._jobs.append((self._timeline.facts.lane(places), cost))
        return ~np.arange(first, first + len(places))

    def run(self) -> Replayed:
        timeline, facts = self._timeline, self._timeline.facts
        (source, target, delay), (charged, charge), (job_lane, job_cost), replaced = (
            [np.concatenate(column) for column in zip(*parts, strict=True)]
            for parts in (self._edges, self._costs, self._jobs, self._replaced)
        )
        lanes = np.arange(len(facts.process))
        bounds = [facts.key(lanes, np.array(0)), facts.key(lanes, facts.ended[facts.process])]
        named = np.concatenate([source, target, charged, *bounds])
        steps, rows = np.unique(named[named >= 0], return_inverse=True)
        nodes = len(steps) + ~named
        nodes[named >= 0] = rows
        source, target, charged, _ = np.split(nodes, np.cumsum([len(source), len(target), len(charged)]))

        kept, lane = Kept(timeline.known, *replaced), facts.lane(steps)
        work, probe = kept.between(np.where(facts.time(steps) > 0, np.roll(steps, 1), steps), steps)
        cost = np.concatenate([np.zeros(len(steps), np.int64), job_cost])
        np.add.at(cost, charged, charge)
        # Only a send can wait here that did not in the trace, so sends give way first.
        receives = np.isin(steps, timeline.need[timeline.recv])
        rank = facts.key(receives.astype(np.int64), facts.time(steps))
        began, forced = replay(Graph(work, rank, np.append(lane, job_lane), cost, source, target, delay))
        probe_ns = np.bincount(lane, probe).astype(np.int64)
        return Replayed(facts, kept, steps, began + cost[: len(steps)], probe_ns, forced)

"""Where each thread posted its operations and where it could not go on without them, as the trace shows it."""

import numpy as np

from ucxlab.analysis.intervals import Intervals
from ucxlab.analysis.waits.account import Account
from ucxlab.analysis.waits.arrays import COLLECTIVE, LATE_SENDER, among, holding
from ucxlab.analysis.waits.needs import is_eager, message_ends
from ucxlab.trace.format.table import NONE, filled, pick

ONE_SIDED = ("put", "get", "atomic", "flush")


class Timeline:
    """All places are keys, as in `Facts`.

    Attributes:
        post, posted: By op: where its call began and returned.
        since, need: By op: its thread waited for it, and for nothing earlier, from `since` to `need`.
        send, recv: By message between two processes: rows of `ops`.
        held: By message: whether it was a send that waited for its receiver.
        message: By message: the row of `messages`.
    """

    def __init__(self, known: Account) -> None:
        self.known, self.facts = known, (facts := known.facts)
        lane = facts.of("ops", "lane")
        self.post = facts.key(lane, facts.of("ops", "start_ns"))
        self.posted = facts.key(lane, facts.end_of("ops", "posted_ns"))
        self.ended = facts.of("ops", "end_ns") >= 0
        self.since, self.need = self._waits()

        send, recv = message_ends(facts)
        apart = facts.of("messages", "sender") != facts.of("messages", "receiver")
        self.message = np.flatnonzero(apart & pick(self.ended, recv, False) & (send >= 0))
        self.send, self.recv = send, recv = send[self.message], recv[self.message]
        self.eager = is_eager(facts)[send]
        self.held = ~self.eager & (facts.of("ops", "start_ns")[recv] <= facts.of("ops", "end_ns")[send])
        self.one_sided = np.flatnonzero(among(facts.ops["op"], *ONE_SIDED) & self.ended)

    def _waits(self) -> tuple[np.ndarray, np.ndarray]:
        facts, found, awaited = self.facts, self.known.stretches, self.known.awaited
        # An op often completes in some other call than the one that waits for it. Only the latter needs it.
        stretch_of = np.full(len(facts.calls) + 1, len(found))
        stretch_of[found.call] = np.arange(len(found))
        stretch_of[NONE] = len(found)
        first = stretch_of[
            facts.call_rows(filled(facts.of("ops", "wait_call_id"), facts.of("ops", "call_id")))
        ]
        rows = np.flatnonzero(awaited.op >= 0)
        np.minimum.at(first, awaited.op[rows], awaited.stretch[rows])
        begun = np.append(found.start, NONE)[first]
        lane = np.where(begun >= 0, facts.lane(begun), facts.lane(self.post))
        done = np.maximum(facts.of("ops", "end_ns"), facts.time(self.posted))
        need = np.maximum(facts.key(lane, done), begun)

        # What comes before a post is work, as is the reduction between two rounds of a collective.
        handled = among(facts.ops["op"], "am_recv") & is_eager(facts)
        events = np.sort(np.concatenate([[0], self.posted[~handled], need[self.ended]]))
        before = events[np.maximum(np.searchsorted(events, need) - 1, 0)]
        before = np.where(~handled & (self.posted == need), need, before)
        return np.where(begun >= 0, np.maximum(before, begun), need), need

    def other_waits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Waits for a peer that no posted operation stands for, such as probes and MPI_Finalize: their stretch's
        start and end, the place that the peer had to reach, and whether that was the sending of a message."""
        facts, found, awaited, met = self.facts, self.known.stretches, self.known.awaited, self.known.met
        start, end = found.start[awaited.stretch], found.end[awaited.stretch]
        has_ops = np.zeros(len(found) + 1, bool)
        has_ops[holding(found.start, found.end + 1, self.post[np.append(self.send, self.recv)])] = True
        unposted = (found.call[awaited.stretch] < 0) & (pick(self.post, awaited.op) > start)
        unposted &= met.ready <= pick(facts.of("ops", "start_ns"), awaited.op)
        rows = (met.state <= COLLECTIVE) & (met.lane >= 0)
        rows &= unposted | (awaited.op < 0) & ~has_ops[awaited.stretch]
        ready = facts.key(met.lane[rows], met.ready[rows])
        return start[rows], end[rows], ready, met.state[rows] == LATE_SENDER

    def served(self, op: np.ndarray) -> np.ndarray:
        """For one end of each message: where its thread last entered UCX before the message had passed."""
        facts, starts = self.facts, self.known.stretches.start
        end = facts.end_of("ops")
        passed = facts.key(facts.lane(self.post[op]), np.minimum(end[self.send], end[self.recv]))
        entry = pick(starts, np.searchsorted(starts, passed) - 1)
        # A wait may be many stretches of polling. It is one entry all the same.
        waits = Intervals.union(self.since[self.ended], self.need[self.ended])
        entry = filled(pick(waits.start, holding(*waits, entry)), entry)
        return np.maximum(entry, self.post[op])


class Kept:
    """The time that a replay takes over from the trace: all but what lies in UCX within the `replaced` spans,
    and less the probe's own."""

    def __init__(self, known: Account, start: np.ndarray, end: np.ndarray) -> None:
        self._facts = facts = known.facts
        self._inside = Intervals(known.stretches.start, known.stretches.end)
        # On an axis that stands still outside UCX, so that the work between two polls stays.
        self._replaced = Intervals.union(self._inside.before(start), self._inside.before(end))
        events = [
            facts.key(facts.of(name, "lane"), facts.of(name, "start_ns"))
            for name in ("calls", "ops", "polling", "control")
        ]
        keys = np.sort(np.concatenate(events))
        self._events = keys[holding(*self._replaced, self._inside.before(keys)) < 0]
        self._event_ns = np.maximum(facts.by_process("processes", "event_cost_ns"), 0)[facts.process]

    def between(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The time kept in each span of one lane, and the probe's that was taken out of it."""
        time = end - start - self._replaced.within(self._inside.before(start), self._inside.before(end))
        count = np.searchsorted(self._events, end) - np.searchsorted(self._events, start)
        probe = np.minimum(count * self._event_ns[self._facts.lane(end)], time)
        return time - probe, probe

"""The work on one span, wherever it runs: join, hand on what is open, and store what is finished."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from ucxlab.errors import Error
from ucxlab.trace.format.events import Events
from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import NEVER
from ucxlab.trace.format.vocabulary import Mark
from ucxlab.trace.index import memory, pieces
from ucxlab.trace.index.carry import Carry, Flags, History, hand_on, resume
from ucxlab.trace.index.plan import END_NS
from ucxlab.trace.index.settling import outcomes, settle
from ucxlab.trace.index.store import Store, code_version
from ucxlab.trace.joins import phases, unexpected
from ucxlab.trace.joins.frames import OF_EVENTS
from ucxlab.trace.joins.join import Joined, join
from ucxlab.units import format_time

# The other frames of events have a row per object, and need no index.
INDEXED = tuple(name for name in OF_EVENTS if name not in ("workers", "communicators"))
QUEUE_CHANGES = "queue-changes"
_MARKS = {"segments": Mark.SEGMENT, "gaps": Mark.GAP}
_MOST_CARRIED = 1_000_000


class Indivisible(Error):
    """Only all of a trace's events together can give its frames. The message is a clause that says why."""


class Job:
    """All that a worker needs besides the files. `run` has its clocks lined up."""

    def __init__(self, run: Run, store: Store, cuts: list[int]) -> None:
        self._run, self._store, self._cuts = run, store, cuts
        self._code = code_version()
        self._most_carried = max(_MOST_CARRIED, memory.budget() // (6 * memory.BYTES_PER_RECORD))
        self._objects = run.between(0, 0)
        if len(cuts) > 2:
            _check_undamaged(run)
            if self._objects.processes.cut.any():
                raise Indivisible("a flight recorder has overwritten its beginning")
        self._stopped = np.array(
            [
                run.extents(number).last.max(initial=0) if each.ended == "clean" or each.dropped else END_NS
                for number, each in enumerate(run.processes)
            ]
        )
        self._ahead: dict[int, Future[Events]] = {}
        # Dask would answer a call that it has seen before from its memory, though the files may be gone.
        self._attempt = os.urandom(8)

    def __call__(self, span: int) -> None:
        if self._code != code_version():
            raise Error(
                f"The worker on {os.uname().nodename} has another ucxlab. Install the same one everywhere."
            )
        if self._store.of_span(span) is not None:
            return
        if not self._store.path.is_dir():
            raise Error(
                f"The worker on {os.uname().nodename} does not see {self._store.path}. Workers need a shared file "
                "system, with the trace and its index at the same paths."
            )
        events, carry = self._read(span)
        joined = join(events)
        finished = self._hand_on(span, events, joined, carry)
        del events
        stored = []
        for name, frame, table, rows in _frames(joined):
            ready, whole = finished[table][rows], pieces.to_table(frame, carry.histories[table].place[rows])
            late = frame["start_ns" if "start_ns" in frame else "time_ns"].to_numpy() < self._cuts[span]
            for is_late, chosen in ((False, ready & ~late), (True, ready & late)):
                if chosen.any():
                    stored.append(
                        pieces.write(self._store, name, span, is_late, pieces.rows_of(whole, chosen))
                    )
        self._store.finish_span(span, stored)

    def read_ahead(self, span: int, threads: ThreadPoolExecutor) -> None:
        """Decoding needs nothing of the span before, so a thread that would wait for that can begin."""
        self._ahead[span] = threads.submit(self._decode, span)

    def _decode(self, span: int) -> Events:
        return self._run.between(*self._cuts[span : span + 2])

    def _read(self, span: int) -> tuple[Events, Carry]:
        run, (start, end) = self._run, self._cuts[span : span + 2]
        if len(self._cuts) == 2:
            return resume(Carry(), run.events())
        carry = self._store.carry(span, self._objects)
        events = _with_names(
            ahead.result() if (ahead := self._ahead.pop(span, None)) else self._decode(span), carry
        )
        _check_undamaged(run)
        more, known, endpoints, marks = end < END_NS, self._objects.processes, events.endpoints, events.marks
        intact = (known.end == NEVER) & [each.ended == "clean" for each in run.processes]
        events = replace(
            events,
            more=more,
            processes=replace(known, whole=intact & (not more)),
            endpoints=replace(
                endpoints,
                # The UCP endpoint of a later lane has not been seen yet, and its address may still be another's.
                owner=endpoints.owner * (endpoints.start < end),
                # Counts of packets line up only unbroken sequences.
                sent=np.zeros_like(endpoints.sent),
            ),
            # Every window is given the marks of all connections.
            marks=marks.take(np.flatnonzero((marks.start >= start) & (marks.start < end))),
        )
        return resume(carry, events)

    def _hand_on(self, span: int, events: Events, joined: Joined, carry: Carry) -> Flags:
        """Returns the rows that this span is to store."""
        start, end = self._cuts[span : span + 2]
        written, outcome = {name: each.written for name, each in carry.histories.items()}, outcomes(joined)
        if (outcome != carry.histories["ops"].outcome)[written["ops"]].any():
            raise Indivisible(f"events after {format_time(start)} change how earlier messages pair")
        if not events.more:
            return {name: ~flags for name, flags in written.items()}
        settled = settle(events, joined, written, end, self._stopped)
        histories = {
            name: History(each.place, ~settled.open[name], outcome if name == "ops" else each.outcome)
            for name, each in carry.histories.items()
        }
        handed = hand_on(events, replace(carry, histories=histories), settled.kept)
        if len(handed) > self._most_carried:
            raise Indivisible(
                f"{len(handed):,} events are open at {format_time(end)}, as when messages are not received or "
                "not paired"
            )
        self._store.put_carry(span + 1, handed)
        return {name: ~(flags | settled.open[name]) for name, flags in written.items()}


def _with_names(events: Events, carry: Carry) -> Events:
    """Domains keep the codes that they had in earlier spans. Every span has all other labels, in one order."""
    known, table = carry.names.domain, events.registrations
    codes = np.array([known.code(name) for name in events.names.domain], np.int32)
    return replace(
        events,
        names=replace(events.names, domain=known),
        registrations=replace(table, domain=codes[table.domain]),
    )


def _check_undamaged(run: Run) -> None:
    for each in run.processes:
        if each.damage:
            raise Indivisible(f"{each.path} {each.damage}")


def _frames(joined: Joined) -> Iterator[tuple[str, pd.DataFrame, str, np.ndarray | slice]]:
    """Each frame, the table of events that it follows, and its rows there."""
    for name in INDEXED:
        table: str = name
        rows: np.ndarray | slice = slice(None)
        if name == "unexpected":
            rows, changes = unexpected.changes(joined)
            yield QUEUE_CHANGES, pd.DataFrame(changes, copy=False), "arrivals", rows
            continue
        if name == "ops":
            rows = np.flatnonzero(~joined.matches.repeats) if joined.matches.repeats.any() else rows
        elif name == "messages":
            table, rows = "ops", phases.in_order(joined).send
        elif name == "requests":
            table, rows = "calls", joined.calls.requests.call
        elif name in _MARKS:
            table, rows = "marks", np.flatnonzero(joined.events.marks.kind == _MARKS[name])
        if len(getattr(joined.events, table)):
            yield name, OF_EVENTS[name](joined), table, rows

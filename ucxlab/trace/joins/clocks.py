"""Lines up the clocks of different hosts, by the rule that no packet arrives before it left."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.run import Run
from ucxlab.trace.format.table import NEVER, NONE, Table
from ucxlab.trace.format.vocabulary import (
    Packet,
)
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.links import link_endpoints
from ucxlab.trace.joins.routes import route_transfers
from ucxlab.trace.joins.wire import Pairs, pair_packets

# The estimate rests on the start of every file, so that it is the same whichever part of a trace is loaded.
_BYTES_IN_ALL, _LEAST_BYTES_EACH = 128 << 20, 1 << 20
# The weight of a hop with traffic one way only: above any sum of real errors, and small enough to add up.
_UNBOUNDED = 2.0**45


@dataclass(frozen=True)
class Alignment(Table):
    """By process."""

    offset: np.ndarray
    error: np.ndarray  # NONE where there is no bound


def sample(run: Run) -> Events | None:
    """The events that the estimate rests on. A run with one clock needs none."""
    if not any(each.number for each in run.clocks):
        return None
    return run.first_events(max(_BYTES_IN_ALL // len(run.clocks), _LEAST_BYTES_EACH))


def align(run: Run) -> Alignment:
    return align_by(run, sample(run))


def shifted(events: Events, offset: np.ndarray) -> Events:
    """As they would be read from `run.shifted(offset)`."""
    tables: dict[str, Any] = {}
    for name, table in events.tables().items():
        by = offset[vars(table)["process"]]
        times = {key: column for key, column in vars(table).items() if key in ("start", "posted", "end")}
        later = {key: each + by * ((each != NONE) & (each != NEVER)) for key, each in times.items()}
        tables[name] = replace(table, **later)
    return replace(events, **tables)


def align_by(run: Run, events: Events | None) -> Alignment:
    clock = np.array([each.number for each in run.clocks])
    if events is None:
        return Alignment(np.zeros(len(clock), np.int64), np.zeros(len(clock), np.int64))
    links = link_endpoints(events.ifaces, events.endpoints)
    pairs = pair_packets(
        events, links, route_transfers(events, links), (*packets.FIRST, Packet.ATS, Packet.RTR)
    )
    offsets, errors = spread(fastest_flights(events, pairs), clock.max() + 1)
    return Alignment((offsets - offsets.min())[clock], errors[clock])


def fastest_flights(events: Events, pairs: Pairs) -> dict[tuple[int, int], int]:
    """The least apparent flight time from each clock to each other."""
    clock, sent, came = events.processes.clock, pairs.sent, pairs.came
    flights = pd.Series(events.arrivals.start[came] - events.transfers.start[sent])
    least = flights.groupby(
        [clock[events.transfers.process[sent]], clock[events.arrivals.process[came]]]
    ).min()
    return {(int(a), int(b)): int(time) for (a, b), time in zip(least.index, least, strict=True) if a != b}


def spread(fastest: dict[tuple[int, int], int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each clock's offset and error, by the path of least error from the first: half a round trip for each hop."""
    # scipy takes long to import, and most traces have one host.
    from scipy.sparse import csgraph, dok_array

    widths = dok_array((count, count))
    for (a, b), out in fastest.items():
        widths[a, b] = abs(out + fastest[b, a]) // 2 + 1 if (b, a) in fastest else _UNBOUNDED
    distance, previous = csgraph.dijkstra(widths, directed=False, indices=0, return_predecessors=True)
    offsets = np.zeros(count, np.int64)
    for there in np.argsort(distance, kind="stable").tolist():
        if (here := int(previous[there])) >= 0:
            offsets[there] = offsets[here] + _step(fastest.get((here, there)), fastest.get((there, here)))
    return offsets, np.where(distance < _UNBOUNDED, distance, NONE).astype(np.int64)


def _step(out: int | None, back: int | None) -> int:
    if out is not None and back is not None:
        return (back - out) // 2
    # Traffic one way bounds the offset on one side only: move just enough to keep the order.
    return max(-(out or 0), 0) + min(back or 0, 0)

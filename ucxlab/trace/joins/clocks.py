"""Lines up the clocks of different hosts, by the rule that no packet arrives before it left."""

import heapq

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, nones
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.wire import pair_packets


def align(events: Events) -> None:
    """Shifts each host's times, and adds `offset` and `error` to processes."""
    processes = events.processes
    offsets, errors = (
        np.zeros(processes.clock.max() + 1, np.int64),
        nones(processes.clock.max() + 1, np.int64),
    )
    errors[0] = 0
    if len(offsets) > 1:
        _spread(_fastest(events), offsets, errors)
        offsets -= offsets.min()
    processes.offset, processes.error = offsets[processes.clock], errors[processes.clock]
    if not offsets.any():
        return
    processes.start += processes.offset
    timed = (events.ifaces, events.endpoints, events.ops, events.transfers, events.arrivals)
    for table in (*timed, events.registrations, events.marks):
        shift = processes.offset[table.process]
        for name in {"start", "posted", "end"} & set(vars(table)):
            column = getattr(table, name)
            setattr(table, name, np.where(column == NONE, NONE, column + shift))


def _fastest(events: Events) -> dict[tuple[int, int], int]:
    """The least apparent flight time from each clock to each other."""
    sent, came = pair_packets(events, (*packets.TAG_FIRST, *packets.AM_FIRST, C.PACKET_ATS, C.PACKET_RTR))
    clock = events.processes.clock
    flights = pd.Series(events.arrivals.start[came] - events.transfers.start[sent])
    least = flights.groupby(
        [clock[events.transfers.process[sent]], clock[events.arrivals.process[came]]]
    ).min()
    return {(int(a), int(b)): int(time) for (a, b), time in zip(least.index, least, strict=True) if a != b}


def _spread(fastest: dict[tuple[int, int], int], offsets: np.ndarray, errors: np.ndarray) -> None:
    """Reaches each clock from the first by the path of least error: half the round trip, added up by hop."""
    neighbours: dict[int, set[int]] = {}
    for a, b in fastest:
        neighbours.setdefault(a, set()).add(b)
        neighbours.setdefault(b, set()).add(a)
    unbounded = float("inf")
    frontier, settled = [(0.0, 0, 0)], set()
    while frontier:
        error, here, offset = heapq.heappop(frontier)
        if here in settled:
            continue
        settled.add(here)
        offsets[here], errors[here] = offset, NONE if error == unbounded else int(error)
        for there in neighbours.get(here, set()) - settled:
            out, back = fastest.get((here, there)), fastest.get((there, here))
            if out is not None and back is not None:
                step, width = (back - out) // 2, float(abs(out + back) // 2 + 1)
            else:
                # Traffic one way bounds the offset on one side only: move just enough to keep the order.
                step, width = max(-(out or 0), 0) + min(back or 0, 0), unbounded
            heapq.heappush(frontier, (error + width, there, offset + step))

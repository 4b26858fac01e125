"""Runs a graph of steps and jobs forward in time. It knows nothing of UCX."""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np


class Graph(NamedTuple):
    """Nodes are steps, in order of lane and then of time, followed by jobs.

    A lane takes its steps in order. It does a job only while it is held up at a step, as a thread makes progress
    on all its messages while it waits for one. A node begins no sooner than `delay` after each of its `source`s.
    """

    # By step.
    work: np.ndarray  # before it, since the lane's previous step
    rank: np.ndarray  # in a deadlock, the step with the least goes on regardless
    # By node.
    lane: np.ndarray
    cost: np.ndarray  # for which it then occupies its lane
    # By edge.
    source: np.ndarray
    target: np.ndarray
    delay: np.ndarray


def replay(graph: Graph) -> tuple[np.ndarray, int]:
    """When each step began, and how many had to go on out of a deadlock."""
    steps, nodes = len(graph.work), len(graph.lane)
    order = np.argsort(graph.source, kind="stable")
    first = np.searchsorted(graph.source[order], np.arange(nodes + 1))
    bounds = np.searchsorted(graph.lane[:steps], np.arange(graph.lane.max(initial=-1) + 2)).tolist()
    # Views index as fast as lists, in a fifth of the memory.
    edges, target, delay, lane_of, cost, work, missing, ready, began = (
        column.astype(np.int64).data
        for column in (
            *(first, graph.target[order], graph.delay[order], graph.lane, graph.cost),
            *(np.append(graph.work, 0), np.bincount(graph.target, minlength=nodes)),
            *(np.zeros(nodes), np.zeros(nodes)),
        )
    )
    cursor, beyond = bounds[:-1], bounds[1:]
    clock = [work[step] for step in cursor]
    jobs: list[list[tuple[int, int]]] = [[] for _ in cursor]
    alarms = sorted((time, lane) for lane, time in enumerate(clock))

    def begin(node: int, time: int) -> int:
        began[node] = time
        for edge in range(edges[node], edges[node + 1]):
            other = target[edge]
            if (then := time + delay[edge]) > ready[other]:
                ready[other] = then
            missing[other] -= 1
            if not missing[other]:
                lane = lane_of[other]
                if other >= steps:
                    heappush(jobs[lane], (ready[other], other))
                if other >= steps or other == cursor[lane]:
                    heappush(alarms, (ready[other], lane))
        return time + cost[node]

    for forced in range(steps + 1):
        while alarms:
            now, lane = heappop(alarms)
            if now < clock[lane]:
                continue
            time, step, end = now, cursor[lane], beyond[lane]
            while True:
                if step < end and missing[step] <= 0 and ready[step] <= time:
                    time = begin(step, time) + work[step + 1]
                    cursor[lane] = step = step + 1
                    if step == end:
                        time -= work[step]
                elif time > now:  # the others must catch up before it is known which jobs have come
                    heappush(alarms, (time, lane))
                    break
                elif jobs[lane] and jobs[lane][0][0] <= time:
                    time = begin(heappop(jobs[lane])[1], time)
                else:
                    if step < end and missing[step] <= 0:
                        heappush(alarms, (ready[step], lane))
                    break
            clock[lane] = time
        stuck = [step for step, end in zip(cursor, beyond, strict=True) if step < end]
        if not stuck:
            return np.asarray(began)[:steps], forced
        step = min(stuck, key=graph.rank.__getitem__)
        missing[step] = 0
        alarms.append((clock[lane_of[step]], lane_of[step]))
    raise AssertionError("each round frees a step")

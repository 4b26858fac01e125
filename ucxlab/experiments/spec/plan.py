"""From a spec to its points, and from points to the shuffled jobs that measure them."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Container
from typing import Any, NamedTuple

from ucxlab.errors import Error
from ucxlab.experiments.spec.model import Spec

Point = dict[str, Any]
TRACED = -1  # the `repeat` of a point's traced pass
MOST_POINTS = 20_000
MOST_PASSES = 500_000


class Job(NamedTuple):
    """What one fresh set of processes measures: points that need the same environment."""

    repeat: int
    points: list[int]


def points_of(spec: Spec) -> list[Point]:
    """Every combination of the axes. An axis that means nothing to a point, or is left unset, is None."""
    grids = [
        {axis: values if spec.applies(axis, workload) else [None] for axis, values in spec.axes.items()}
        | {"workload": [workload]}
        | {name: settings.get(name, [None]) for name in spec.config}
        for workload in spec.axes["workload"]
        for settings in spec.grids
    ]
    total = sum(math.prod(map(len, grid.values())) for grid in grids)
    if total > MOST_POINTS or total * spec.repeats > MOST_PASSES:
        shape = " x ".join(f"{len(values)} {axis}" for axis, values in spec.axes.items())
        raise Error(
            f"The grid ({shape}) has {total:,} points, each with {spec.repeats} repeats. The limits are "
            f"{MOST_POINTS:,} points and {MOST_PASSES:,} runs. Shorten an axis, or split the sweep."
        )
    rows = dict.fromkeys(row for grid in grids for row in itertools.product(*grid.values()))
    return [dict(zip(spec.axes, row, strict=True)) for row in rows]


def passes_of(spec: Spec) -> range:
    return range(TRACED if spec.trace else 0, spec.repeats)


def jobs_of(spec: Spec, points: list[Point], seed: int, done: Container[tuple[int, int]]) -> list[Job]:
    """Round after round over all the points, so that a slow spell of the machine favours none."""
    groups = defaultdict(list)
    for index, point in enumerate(points):
        # A user's workload may leave anything behind in its process, so it shares with no other.
        own = point["workload"] if point["workload"] in spec.custom else None
        shared = (point.get(axis) for axis in ("transport", "processes", "memory", "ucx", *spec.config))
        groups[own, *shared].append(index)

    chance = random.Random(seed)
    jobs = []
    for repeat in passes_of(spec):
        for group in chance.sample(list(groups.values()), len(groups)):
            shuffled = chance.sample(group, len(group))
            if left := [index for index in shuffled if (index, repeat) not in done]:
                jobs.append(Job(repeat, left))
    return jobs

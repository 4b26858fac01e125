"""How much of an exchange of messages hides behind computation."""

import math
from collections.abc import Callable
from typing import Any

from ucxlab.experiments.worker import host

_TURNS = 5  # odd, so that a median is one of them
_TRIAL_STEPS = 100_000


def measure(
    time: Callable[[int, int, bool], float], iterations: int, gather: Callable[[Any], list[Any]]
) -> dict[str, Any]:
    """`time(iterations, steps of work, whether to transfer)` gives an iteration's nanoseconds.

    The three times are taken in turn, so that a slow spell of the machine falls on all of them.
    """
    step_ns = min(time(1, _TRIAL_STEPS, False) for _ in range(3)) / _TRIAL_STEPS
    each = math.ceil(iterations / _TURNS)
    report: dict[str, Any] = {"iterations": each * _TURNS}
    turns = []
    with host.contention(report, gather):
        for _ in range(_TURNS):
            transfer = time(each, 0, True)
            work = math.ceil(transfer / step_ns)
            turns.append((transfer, time(each, work, False), time(each, work, True)))
    transfer, compute, combined = sorted(turns, key=lambda times: _hidden(*times))[_TURNS // 2]
    share = min(max(_hidden(transfer, compute, combined), 0), 1)
    return report | {
        "ns_per_op": transfer,
        "mean_ns": sum(times[0] for times in turns) / _TURNS,
        "compute_ns": compute,
        "combined_ns": combined,
        "overlap": share,
    }


def _hidden(transfer: float, compute: float, combined: float) -> float:
    return (transfer + compute - combined) / transfer

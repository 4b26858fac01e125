"""The tuner's two sweeps, and what it concludes from them."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ucxlab.errors import Error
from ucxlab.experiments import warn
from ucxlab.experiments.results import stats, tables
from ucxlab.experiments.results.comparison import verdict
from ucxlab.experiments.results.view import ResultsView
from ucxlab.experiments.spec import plan
from ucxlab.experiments.spec.arguments import make_spec
from ucxlab.experiments.spec.model import Spec
from ucxlab.experiments.spec.workloads import BUILTIN
from ucxlab.experiments.tune import conditions, proposals, traffic
from ucxlab.experiments.tune.advice import Advice
from ucxlab.experiments.tune.proposals import TUNED, Settings
from ucxlab.trace.frames import TraceFrames

_Results = TypeVar("_Results", bound=ResultsView)
_LEAST_GAIN = 1.05
_LEAST_REPEATS = 3


class _Runs:
    """One table of settings within a sweep: `times` has a row per size and a column per repeat."""

    def __init__(self, results: ResultsView, settings: Settings) -> None:
        where = {name: settings.get(name) for name in TUNED if name in results.axes}
        rows = results.frame[tables.matching(results.frame, results.axes, where)]
        times = rows.pivot(index="nbytes", columns="repeat", values="ns_per_op").to_numpy()
        # A protocol that fails or damages a payload, even once, is never the one to recommend.
        self.times = np.where(np.isnan(times).any(axis=1, keepdims=True), np.inf, times)
        self.medians = np.median(self.times, axis=1)
        protocols = rows.groupby("nbytes")["protocol"].first()
        self.protocols: list[Any] = [None if pd.isna(name) else name for name in protocols]
        self.problems = rows.loc[rows["status"] != "ok", "message"]


def _pool(runs: list[_Runs]) -> None:
    """Runs that used one protocol share a median, so that luck cannot favour a setting that does nothing."""
    for i in range(len(runs[0].medians)):
        good = [run for run in runs if run.protocols[i] and np.isfinite(run.medians[i])]
        for run in good:
            run.medians[i] = np.median(
                [like.times[i] for like in good if like.protocols[i] == run.protocols[i]]
            )


def search(
    arguments: Mapping[str, object], trace: TraceFrames | None, run_sweep: Callable[[Spec, str], _Results]
) -> tuple[Advice, _Results, _Results | None]:
    """The advice, and the two sweeps behind it. `run_sweep` is given each one's spec and name."""
    op = _operation(make_spec({"workloads": arguments["workloads"]}).axes["workload"][0])
    sent = None if trace is None else traffic.sends(trace.ops, op)
    if sent is not None:
        carrier = traffic.main_transport(sent)
        arguments = {"transports": carrier and [carrier], "sizes": traffic.typical_sizes(sent), **arguments}
    if not arguments.get("transports"):
        raise Error("Name the transport to tune, such as 'tcp'.")
    base = make_spec(arguments)
    sizes = base.axes["nbytes"]
    if len(plan.points_of(base)) != len(sizes) or base.repeats < _LEAST_REPEATS:
        raise Error(f"Give the tuner one value of each axis but size, and {_LEAST_REPEATS} or more repeats.")
    shell = base.environment if trace is None else {}
    if taken := [name for name in TUNED if name in base.config or f"UCX_{name}" in shell]:
        raise Error(f"UCX_{taken[0]} is set already, and it is what the tuner varies. Unset it.")
    like = None if trace is None or sent is None else conditions.of_trace(base, trace, sent)
    if like:
        base = like.spec
        for caveat in like.caveats:
            warn(caveat)

    def measure(stage: str, candidates: list[Settings], repeats: int) -> _Results:
        grids = [base.config | settings for settings in candidates]
        builds = base.builds if "ucx" in base.axes else None
        spec = make_spec({**arguments, "config": grids, "repeats": repeats, "ucx": builds})
        return run_sweep(dataclasses.replace(spec, environment=base.environment), stage)

    forced = proposals.forced(rendezvous=op in ("tag", "am", None))
    exploration = measure("exploration", list(forced.values()), base.repeats)
    runs = {name: _Runs(exploration, settings) for name, settings in forced.items()}
    _pool(list(runs.values()))
    default = runs["default"]
    if len(default.problems):
        under = "the trace's settings" if like and like.settings else "UCX's defaults"
        raise Error(f"The workload does not run with {under}: {default.problems.iloc[0]}")

    # Without a trace each size counts by its relative change; with one, by the time that the program spends.
    weights = 1 / default.medians if sent is None else traffic.frequencies(sent, sizes)
    curves = {name: np.where(weights > 0, run.medians, 0) * weights for name, run in runs.items()}
    candidates = proposals.finalists(sizes, curves, ["rndv" in (name or "") for name in default.protocols])
    table = _by_size(sizes, weights, default, [run for name, run in runs.items() if name != "default"])
    confirmation = measure("confirmation", [{}, *candidates], 2 * base.repeats) if candidates else None
    best = _winner(confirmation, candidates, weights) if confirmation else None
    settings, gain = best if best and _proven(best[1]) else ({}, None)
    doubtful = best if best and not settings and best[1].estimate >= _LEAST_GAIN else None
    if confirmation and settings:
        before, after = _Runs(confirmation, {}), _Runs(confirmation, settings)
        table = table.assign(
            default_ns=before.medians,
            tuned_protocol=after.protocols,
            tuned_ns=after.medians,
            speedup=before.medians / after.medians,
        )
    advice = Advice(settings, gain, doubtful, table, _changes(table))
    if like:
        advice = dataclasses.replace(advice, ucx=like.ucx, baseline=like.settings, caveats=like.caveats)
    return advice, exploration, confirmation


def _operation(workload: str) -> str | None:
    builtin = BUILTIN.get(workload)
    if builtin and (builtin.layer == "uct" or builtin.atomic):
        raise Error(
            f"{workload} has no protocols to choose from. Tune a tag, am, stream, put or get workload."
        )
    return builtin.op if builtin else None


def _by_size(
    sizes: list[int], weights: NDArray[np.float64], default: _Runs, forced: list[_Runs]
) -> pd.DataFrame:
    best: list[_Runs] = []
    for i in range(len(sizes)):
        leader = min(forced, key=lambda run: run.medians[i])
        # The last size's winner stays until it is beaten beyond noise, or the crossovers would flicker.
        holder = best[-1] if best else leader
        finite = np.isfinite(holder.medians[i])
        beaten = not finite or verdict(stats.ratio_interval(leader.times[i], holder.times[i])) == "faster"
        best.append(leader if beaten else holder)
    shares = weights * default.medians
    return pd.DataFrame(
        {
            "nbytes": sizes,
            "weight": shares / shares.sum(),
            "default_protocol": default.protocols,
            "default_ns": default.medians,
            "best_protocol": [run.protocols[i] for i, run in enumerate(best)],
            "best_ns": [run.medians[i] for i, run in enumerate(best)],
        }
    )


def _changes(table: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (source, below, above, low, high)
        for source, column in (("UCX", "default_protocol"), ("measured", "best_protocol"))
        for (low, below), (high, above) in itertools.pairwise(table[["nbytes", column]].dropna().to_numpy())
        if below != above
    ]
    return pd.DataFrame(
        rows, columns=["source", "protocol_below", "protocol_above", "low_nbytes", "high_nbytes"]
    )


def _winner(
    confirmation: ResultsView, candidates: list[Settings], weights: NDArray[np.float64]
) -> tuple[Settings, stats.Interval] | None:
    """The best candidate, and its gain. One that the runs prove comes before any that they do not.

    A repeat is one pair of processes over all the sizes, so its weighted total is one observation.
    """
    default = _Runs(confirmation, {})
    totals = [
        (settings, weights @ runs.times)
        for settings in sorted(candidates, key=len)
        if not len((runs := _Runs(confirmation, settings)).problems) and not len(default.problems)
    ]
    gains = [(settings, stats.ratio_interval(weights @ default.times, total)) for settings, total in totals]
    chosen = None
    for i, (_, gain) in enumerate(gains):
        # They come fewest settings first, and a later one must beat the earlier choice beyond noise.
        if _proven(gain) and (
            chosen is None or stats.ratio_interval(totals[chosen][1], totals[i][1]).low > 1
        ):
            chosen = i
    return max(gains, key=lambda each: each[1].estimate, default=None) if chosen is None else gains[chosen]


def _proven(gain: stats.Interval) -> bool:
    return gain.low > 1 and gain.estimate >= _LEAST_GAIN

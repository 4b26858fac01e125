"""`ucxlab.tune`: force each protocol, work out better settings, and confirm them in fresh runs."""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ucxlab.api.results import Results
from ucxlab.errors import Error
from ucxlab.experiments.results import stats, tables
from ucxlab.experiments.results.comparison import verdict
from ucxlab.experiments.run.sweep import run as run_sweep
from ucxlab.experiments.run.sweep import warn_about
from ucxlab.experiments.spec import plan
from ucxlab.experiments.spec.model import make_spec
from ucxlab.experiments.spec.workloads import BUILTIN
from ucxlab.experiments.tune import proposals
from ucxlab.experiments.tune.advice import Tuning
from ucxlab.experiments.tune.proposals import TUNED, Settings

_LEAST_GAIN = 1.05
_LEAST_REPEATS = 3


class _Runs:
    """One table of settings within a sweep: `times` has a row per size and a column per repeat."""

    def __init__(self, results: Results, settings: Settings) -> None:
        where = {name: settings.get(name) for name in TUNED if name in results.axes}
        rows = results.frame[tables.matching(results.frame, results.axes, where)]
        times = rows.pivot(index="nbytes", columns="repeat", values="ns_per_op").to_numpy()
        # A protocol that fails or damages a payload, even once, is never the one to recommend.
        self.times = np.where(np.isnan(times).any(axis=1, keepdims=True), np.inf, times)
        self.medians = np.median(self.times, axis=1)
        protocols = rows.groupby("nbytes")["protocol"].first()
        self.protocols = [None if pd.isna(name) else name for name in protocols]
        self.problems = rows.loc[rows["status"] != "ok", "message"]


def _pool(runs: list[_Runs]) -> None:
    """Runs that used one protocol share a median, so that luck cannot favour a setting that does nothing."""
    for i in range(len(runs[0].medians)):
        good = [run for run in runs if run.protocols[i] and np.isfinite(run.medians[i])]
        for run in good:
            run.medians[i] = np.median(
                [like.times[i] for like in good if like.protocols[i] == run.protocols[i]]
            )


def tune(
    transport: str | None = None,
    workload: Any = "tag_latency",
    sizes: Any = None,
    *,
    trace: Any = None,
    config: dict[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **more: Any,
) -> Tuning:
    """Find settings under which one workload is faster on one transport.

    Args:
        transport: As in a sweep. With a trace it defaults to the one that carried most of its bytes.
        workload: As in a sweep.
        sizes: The sizes that matter, equally unless there is a trace.
        trace: A `Trace` or its folder. Its messages give the sizes, and how often each is sent.
        config: Settings to hold fixed.
        out: A folder in which to keep, or resume, the two sweeps.
        progress: As in a sweep.
        **more: `sweep()`'s other arguments, such as `repeats`, `buffers` or `launcher`, with one value each.
    """
    op = _operation(make_spec(workloads=[workload]).axes["workload"][0])
    sent = None if trace is None else _sent(trace, op)
    if sent is not None:
        transport = transport or _main_transport(sent)
        sizes = _typical_sizes(sent) if sizes is None else sizes
    if transport is None:
        raise Error("Name the transport to tune, such as 'tcp'.")
    arguments = {"workloads": [workload], "transports": [transport], "sizes": sizes, **more}
    base = make_spec(**arguments, config=config)
    sizes = base.axes["nbytes"]
    if len(plan.points_of(base)) != len(sizes) or base.repeats < _LEAST_REPEATS:
        raise Error(f"Give the tuner one value of each axis but size, and {_LEAST_REPEATS} or more repeats.")
    if taken := [name for name in TUNED if name in base.config or f"UCX_{name}" in os.environ]:
        raise Error(f"UCX_{taken[0]} is set already, and it is what the tuner varies. Unset it.")

    def measure(stage: str, candidates: list[Settings], repeats: int) -> Results:
        grids = [base.config | settings for settings in candidates]
        spec = make_spec(**arguments | {"config": grids, "repeats": repeats})
        return run_sweep(spec, Path(out, stage) if out else None, progress=progress)

    forced = proposals.forced(rendezvous=op in ("tag", "am", None))
    exploration = measure("exploration", list(forced.values()), base.repeats)
    runs = {name: _Runs(exploration, settings) for name, settings in forced.items()}
    _pool(list(runs.values()))
    default = runs["default"]
    if len(default.problems):
        raise Error(f"The workload does not run with UCX's defaults: {default.problems.iloc[0]}")

    # Without a trace each size counts by its relative change; with one, by the time that the program spends.
    weights = 1 / default.medians if sent is None else _frequencies(sent, sizes)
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
    warn_about(confirmation or exploration)
    return Tuning(settings, gain, doubtful, table, _changes(table), exploration, confirmation)


def _operation(workload: str) -> str | None:
    builtin = BUILTIN.get(workload)
    if builtin and (builtin.layer == "uct" or builtin.atomic):
        raise Error(
            f"{workload} has no protocols to choose from. Tune a tag, am, stream, put or get workload."
        )
    return builtin.op if builtin else None


def _sent(trace: Any, op: str | None) -> pd.DataFrame:
    from ucxlab.api.folder import read

    if isinstance(trace, str | os.PathLike):
        trace = read(trace)
    if not hasattr(trace, "ops"):
        raise Error(f"trace: {trace!r} is neither a Trace nor the folder of one.")
    names = [op, f"{op}_send"] if op else ["tag_send", "am_send"]
    sent = trace.ops[trace.ops["op"].isin(names) & (trace.ops["nbytes"] > 0)]
    if sent.empty:
        raise Error(
            f"The trace holds no {op or 'tag or am'} operations with a payload. Choose the workload that "
            "matches the program, and record at level 'events'."
        )
    return sent


def _main_transport(sent: pd.DataFrame) -> str | None:
    carried = sent.groupby("transport", observed=True)["nbytes"].sum()
    return str(carried.idxmax()) if len(carried) else None


def _typical_sizes(sent: pd.DataFrame) -> list[int]:
    """The commonest size within each doubling."""
    counts = sent["nbytes"].value_counts()
    return list(counts.groupby(np.log2(counts.index.to_numpy(float)).astype(int)).idxmax())


def _frequencies(sent: pd.DataFrame, sizes: list[int]) -> NDArray[np.float64]:
    """How many messages lie nearest to each size."""
    edges = np.sqrt(np.multiply(sizes[:-1], sizes[1:], dtype=float))
    nearest = np.searchsorted(edges, sent["nbytes"].to_numpy(float))
    return np.bincount(nearest, minlength=len(sizes)).astype(np.float64)


def _by_size(sizes: list[int], weights: NDArray[np.float64], default: _Runs, forced: list[_Runs]) -> Any:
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
    confirmation: Results, candidates: list[Settings], weights: NDArray[np.float64]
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

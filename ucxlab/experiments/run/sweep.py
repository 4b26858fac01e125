"""Measures what a sweep's folder still lacks."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ucxlab.experiments import warn
from ucxlab.experiments.results import store, tables
from ucxlab.experiments.results.stats import MUCH_CONTENTION, UNSTABLE_SPREAD
from ucxlab.experiments.results.view import ResultsView
from ucxlab.experiments.run import preflight, resume
from ucxlab.experiments.run.runner import Runner
from ucxlab.experiments.run.workers import Stopped
from ucxlab.experiments.spec import plan
from ucxlab.experiments.spec.model import Spec

Meta = dict[str, Any]


def measure(
    spec: Spec,
    path: Path,
    *,
    retry: bool,
    progress: bool | None,
    on_pass: Callable[[store.Pass, Meta, store.Passes], object],
    stop: threading.Event,
) -> tuple[Meta, store.Passes]:
    """Gives all that the folder then holds. `on_pass` gets each new pass, and all that it holds so far."""
    points = plan.points_of(spec)
    with store.writing(path) as folder:
        meta = _agree(path, preflight.survey(spec, points, folder.scratch))
        folder.describe(meta)
        passes = store.read_passes(path, meta)
        if retry:
            passes = {key: record for key, record in passes.items() if record["status"] == "ok"}

        def notify(record: store.Pass) -> None:
            bar.update()
            on_pass(record, meta, passes)

        bar = progress_bar(len(passes), len(points) * len(plan.passes_of(spec)), progress)
        runner = Runner(spec, meta["points"], folder, passes, stop, notify)
        with bar, contextlib.suppress(Stopped):
            for job in plan.jobs_of(spec, meta["points"], meta["seed"], passes):
                runner.run(job)
    if "processes" not in spec.axes and any(record.get("crowded") for record in passes.values()):
        warn("Too few cores: the two sides had to share one, so the times show the scheduler more than UCX.")
    return meta, passes


def progress_bar(done: int, total: int, wanted: bool | None) -> tqdm:
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    # A bar that nobody watches ends up in a log, which five updates a second would flood.
    hidden, interval = not (watched if wanted is None else wanted), 0.2 if watched else 5
    return tqdm(total=total, initial=done, unit="run", disable=hidden, mininterval=interval)


def check_only(spec: Spec, out: Path | None) -> tuple[int, int]:
    """Make every check, and leave `out` alone. Gives the number of points, and of passes in `out`."""
    points = plan.points_of(spec)
    with temporary_folder(spec) as scratch:
        meta = preflight.survey(spec, points, Path(scratch))
    if out is None:
        return len(points), 0
    store.check_free(out)
    return len(points), len(store.read_passes(out, _agree(out, meta))) if store.is_sweep(out) else 0


def temporary_folder(spec: Spec) -> tempfile.TemporaryDirectory[str]:
    # Other hosts are far more likely to see the current folder than this one's /tmp.
    parent = os.getcwd() if spec.launcher else None
    return tempfile.TemporaryDirectory(prefix="ucxlab-sweep-", dir=parent, ignore_cleanup_errors=True)


def _agree(path: Path, fresh: Meta) -> Meta:
    if not store.is_sweep(path):
        return fresh
    return resume.continued(path, store.read_meta(path), fresh)


def warn_about(results: ResultsView) -> None:
    summary = results.summary()
    for status, rows in summary[summary["status"] != "ok"].groupby("status", observed=True):
        if status != "unsupported" or len(rows) == len(summary):
            warn(f"{len(rows)} of {len(summary)} points: {status}. The first: {rows['message'].iloc[0]}")
    untraced = summary[(summary["status"] == "ok") & summary["message"].notna()]
    if len(untraced):
        warn(f"{len(untraced)} points have no protocol or counts. {untraced['message'].iloc[0]}")
    crowded = tables.oversubscribed(summary)
    if crowded.any():
        warn(
            f"More processes than cores: at {crowded.sum()} of {len(summary)} points they had to share (see "
            "`processes_per_core`), so the times show the scheduler more than UCX. Protocols and counts hold. "
            "Ask for fewer `processes`, or spread them over hosts with `launcher`."
        )
    if contended := int(((summary["contention"] > MUCH_CONTENTION) & ~crowded).sum()):
        warn(
            f"Too few free cores: at {contended} of {len(summary)} points a side spent over "
            f"{MUCH_CONTENTION:.0%} of its time waiting for one (see `contention`), so the times are too "
            "long. Stop other work, or choose `cpus`."
        )
    if unstable := int(summary["unstable"].sum()):
        drift = tables.drift(results.frame)
        cause = (
            f"The machine changed speed: the typical point took {drift:.1f} times as long in one round as in "
            "another. Stop other work, or use a machine of your own."
            if drift > 1 + UNSTABLE_SPREAD
            else "Quieten the machine, or raise `duration`."
        )
        warn(
            f"{unstable} of {len(summary)} points are unstable: their repeats disagree by more than 20% (see "
            f"the summary's `unstable`). {cause} More `repeats` narrow the intervals, but not this spread."
        )

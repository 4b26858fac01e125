"""`ucxlab.sweep`: check a spec, measure what its folder still lacks, and hand back the results."""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ucxlab.api.results import Results
from ucxlab.errors import Error
from ucxlab.experiments import SweepWarning
from ucxlab.experiments.results import store, tables
from ucxlab.experiments.run import preflight
from ucxlab.experiments.run.runner import Runner
from ucxlab.experiments.run.workers import Stopped
from ucxlab.experiments.spec import plan
from ucxlab.experiments.spec.model import Spec, make_spec
from ucxlab.experiments.spec.values import naming
from ucxlab.paths import user_path

_MUCH_CONTENTION = 0.2


@dataclass(frozen=True)
class Update:
    """What `on_point` is told after each pass."""

    done: int
    total: int
    row: dict[str, Any]  # as in `Results.frame`; a traced pass has `repeat` -1 and no times
    results: Callable[[], Results]  # everything so far


def sweep(
    workloads: Any = None,
    transports: Any = None,
    sizes: Any = None,
    config: Any = None,
    repeats: int | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    retry: bool = False,
    progress: bool | None = None,
    on_point: Callable[[Update], object] | None = None,
    stop: threading.Event | None = None,
    **more: Any,
) -> Results:
    """Measure every combination of the axes, each repeat in fresh, pinned processes.

    Args:
        workloads: Names such as `"tag_latency"` (the default) or `"put_bandwidth"`, functions that take a
            side, or tables with a `command`.
        transports: By default self, posix, sysv, cma and tcp.
        sizes: Such as `"8..4MiB"` (the default) or `[8, "4k"]`.
        config: UCX settings, each with a value or a list of them.
        repeats: Processes per point, 5 by default.
        out: The folder to store results in. If it holds part of this same sweep, that is resumed.
        retry: Whether resuming also measures again the passes that failed.
        progress: Whether to show a bar; by default, in a terminal or a notebook.
        on_point: Called with an `Update` after each pass, while the workers wait.
        stop: Set it, from any thread, to end early with the results so far.
        **more: The axes `window`, `buffers`, `iov`, `method`, `memory` and `ucx`; and `duration`,
            `iterations`, `timeout`, `seed`, `trace`, `cpus`, `launcher` and `address`. See docs/sweeps.md.
    """
    spec = make_spec(
        workloads=workloads, transports=transports, sizes=sizes, config=config, repeats=repeats, **more
    )
    results = run(spec, out, retry=retry, progress=progress, on_point=on_point, stop=stop)
    warn_about(results)
    return results


def run(
    spec: Spec,
    out: str | os.PathLike[str] | None,
    *,
    retry: bool = False,
    progress: bool | None = None,
    on_point: Callable[[Update], object] | None = None,
    stop: threading.Event | None = None,
) -> Results:
    if on_point is not None and not callable(on_point):
        raise Error(f"on_point: {on_point!r} is not a function. Give one that takes an update.")
    if stop is not None and not hasattr(stop, "is_set"):
        raise Error(f"stop: {stop!r} is not a threading.Event. Give one, and set it to end the sweep.")
    points = plan.points_of(spec)
    stop = stop or threading.Event()
    if out is None:
        temporary = _TemporaryFolder(spec)
        path = temporary.path
    else:
        with naming("out"):
            temporary, path = None, user_path(out).absolute()

    with store.writing(path) as folder:
        meta = _agree(path, preflight.survey(spec, points, folder.scratch))
        if not store.is_sweep(path):
            folder.write_meta(meta)
        passes = store.read_passes(path, meta)
        if retry:
            passes = {key: record for key, record in passes.items() if record["status"] == "ok"}
        total = len(points) * len(plan.passes_of(spec))

        def results() -> Results:
            so_far = Results(tables.frame_of(meta, dict(passes)), meta, path)
            so_far._keep_alive = temporary
            return so_far

        def notify(record: store.Pass) -> None:
            bar.update()
            if on_point:
                on_point(Update(len(passes), total, tables.row_of(record, meta, passes), results))

        bar = _progress_bar(len(passes), total, progress)
        runner = Runner(spec, meta["points"], folder, passes, stop, notify)
        with bar, contextlib.suppress(Stopped):
            for job in plan.jobs_of(spec, meta["points"], meta["seed"], passes):
                runner.run(job)
    if any(record.get("crowded") for record in passes.values()):
        _warn("Too few cores: the two sides had to share one, so the times show the scheduler more than UCX.")
    return results()


def _progress_bar(done: int, total: int, wanted: bool | None) -> tqdm:
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    # A bar that nobody watches ends up in a log, which five updates a second would flood.
    hidden, interval = not (watched if wanted is None else wanted), 0.2 if watched else 5
    return tqdm(total=total, initial=done, unit="run", disable=hidden, mininterval=interval)


def check_only(spec: Spec, out: str | os.PathLike[str] | None) -> tuple[int, int]:
    """Make every check, and leave `out` alone. Gives the number of points, and of passes in `out`."""
    points = plan.points_of(spec)
    scratch = _TemporaryFolder(spec)
    meta = preflight.survey(spec, points, scratch.path)
    if out is None:
        return len(points), 0
    path = user_path(out)
    store.check_free(path)
    return len(points), len(store.read_passes(path, _agree(path, meta))) if store.is_sweep(path) else 0


class _TemporaryFolder:
    """Goes when the last `Results` that reads from it does."""

    def __init__(self, spec: Spec) -> None:
        # Other hosts are far more likely to see the current folder than this one's /tmp.
        self.path = Path(tempfile.mkdtemp(prefix="ucxlab-sweep-", dir=os.getcwd() if spec.launcher else None))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _agree(path: Path, fresh: dict[str, Any]) -> dict[str, Any]:
    if not store.is_sweep(path):
        return fresh
    stored = store.read_meta(path)
    preflight.check_resumable(path, stored, fresh)
    return stored


def warn_about(results: Results) -> None:
    summary = results.summary()
    for status, rows in summary[summary["status"] != "ok"].groupby("status", observed=True):
        if status != "unsupported" or len(rows) == len(summary):
            _warn(f"{len(rows)} of {len(summary)} points: {status}. The first: {rows['message'].iloc[0]}")
    untraced = summary[(summary["status"] == "ok") & summary["message"].notna()]
    if len(untraced):
        _warn(f"{len(untraced)} points have no protocol or counts. {untraced['message'].iloc[0]}")
    if contended := int((summary["contention"] > _MUCH_CONTENTION).sum()):
        _warn(
            f"Too few free cores: at {contended} of {len(summary)} points a side spent over "
            f"{_MUCH_CONTENTION:.0%} of its time waiting for one (see `contention`), so the times are too "
            "long. Stop other work, or choose `cpus`."
        )
    if unstable := int(summary["unstable"].sum()):
        _warn(
            f"{unstable} of {len(summary)} points are unstable: their repeats disagree by more than 20% (see "
            "the summary's `unstable`). Quieten the machine, or raise `repeats` or `duration`."
        )


def _warn(message: str) -> None:
    warnings.warn(message, SweepWarning, stacklevel=4)

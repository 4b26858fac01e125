"""`ucxlab.sweep`."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ucxlab.api.results import Results
from ucxlab.errors import Error, checks_keywords, naming
from ucxlab.experiments.results import tables
from ucxlab.experiments.results.store import Pass, Passes
from ucxlab.experiments.run.sweep import Meta, measure, temporary_folder, warn_about
from ucxlab.experiments.spec import plan
from ucxlab.experiments.spec.arguments import KEYS, make_spec
from ucxlab.experiments.spec.model import Spec
from ucxlab.paths import user_path

Folder: TypeAlias = str | os.PathLike[str]
Workload: TypeAlias = str | Callable[..., object] | Mapping[str, object]
Names: TypeAlias = str | Iterable[str]
Numbers: TypeAlias = int | str | Iterable[int | str]
Config: TypeAlias = Mapping[str, object] | Iterable[Mapping[str, object]]
Builds: TypeAlias = Folder | Iterable[Folder] | Mapping[str, Folder | None]
Command: TypeAlias = str | Iterable[Folder | int]


@dataclass(frozen=True)
class Update:
    """What `on_point` is told after each pass."""

    done: int
    total: int
    row: dict[str, Any]  # as in `Results.frame`; a traced pass has `repeat` -1 and no times
    results: Callable[[], Results]  # everything so far


@checks_keywords
def sweep(
    workloads: Workload | Iterable[Workload] | None = None,
    transports: Names | None = None,
    sizes: Numbers | None = None,
    config: Config | None = None,
    repeats: int | None = None,
    out: Folder | None = None,
    *,
    params: Mapping[str, object] | None = None,
    processes: Numbers | None = None,
    window: Numbers | None = None,
    buffers: Names | None = None,
    iov: Numbers | None = None,
    method: Names | None = None,
    memory: Names | None = None,
    ucx: Builds | None = None,
    duration: float | str | None = None,
    iterations: int | None = None,
    timeout: float | str | None = None,
    seed: int | None = None,
    trace: bool | None = None,
    cpus: Iterable[int] | None = None,
    launcher: Command | None = None,
    address: str | None = None,
    retry: bool = False,
    progress: bool | None = None,
    on_point: Callable[[Update], object] | None = None,
    stop: threading.Event | None = None,
) -> Results:
    """Measure every combination of the axes, each repeat in fresh, pinned processes. See docs/sweeps.md.

    Args:
        workloads: Names such as `"tag_latency"` (the default) or `"put_bandwidth"`, functions that take a
            side, or tables with a `command`.
        transports: By default self, posix, sysv, cma and tcp.
        sizes: Such as `"8..4MiB"` (the default) or `[8, "4k"]`.
        config: UCX settings, each with a value or a list of them.
        repeats: Fresh starts per point, 5 by default.
        out: The folder to store results in. If it holds part of this same sweep, that is resumed,
            and extended if this one has more repeats or further sizes.
        params: Keywords of your function, or fields of your command, each with a value or a list of them.
        processes: How many take part in incast, alltoall, ring and pairs (4 by default), or in a workload of
            yours that has an argument or field of this name.
        window: Operations in flight in a bandwidth workload, 32 by default.
        buffers: `malloc`, `ucx`, `malloc-fresh` or `ucx-fresh`.
        iov: Pieces per message.
        method: `short`, `bcopy` or `zcopy`, for the `uct_*` workloads.
        memory: `host`, `cuda`, `cuda-managed` or `rocm`.
        ucx: Prefixes of UCX builds, or `"default"`. A table gives them labels.
        duration: The timed part of each repeat: seconds, or text such as `"30ms"` (the default).
        iterations: A fixed count, in place of `duration`.
        timeout: Seconds before a point counts as hung.
        seed: Of the shuffled order.
        trace: Whether to trace each point once, which gives its protocol and counts. True by default.
        cpus: A CPU number for each process.
        launcher: An mpirun or srun command that starts the processes.
        address: Where launched workers reach this host.
        retry: Whether resuming also measures again the passes that failed.
        progress: Whether to show a bar; by default, in a terminal or a notebook.
        on_point: Called with an `Update` after each pass, while the workers wait.
        stop: Set it, from any thread, to end early with the results so far.
    """
    spec = make_spec(spec_arguments(locals()))
    results = run(spec, out, retry=retry, progress=progress, on_point=on_point, stop=stop)
    warn_about(results)
    return results


def spec_arguments(arguments: Mapping[str, object]) -> dict[str, object]:
    """Of a function's arguments, those that were given and that say what to measure."""
    return {name: arguments[name] for name in KEYS if arguments.get(name) is not None}


def run(
    spec: Spec,
    out: Folder | None,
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
    temporary = _TemporaryFolder(spec) if out is None else None
    with naming("out"):
        path = temporary.path if temporary else user_path(out).absolute()

    def results(meta: Meta, passes: Passes) -> Results:
        so_far = Results(tables.frame_of(meta, dict(passes)), meta, path)
        so_far._keep_alive = temporary
        return so_far

    def on_pass(record: Pass, meta: Meta, passes: Passes) -> None:
        if on_point:
            total = len(meta["points"]) * len(plan.passes_of(spec))
            on_point(
                Update(len(passes), total, tables.row_of(record, meta, passes), lambda: results(meta, passes))
            )

    return results(
        *measure(spec, path, retry=retry, progress=progress, on_pass=on_pass, stop=stop or threading.Event())
    )


class _TemporaryFolder:
    """Goes when the last `Results` that reads from it does."""

    def __init__(self, spec: Spec) -> None:
        folder = temporary_folder(spec)
        self.path = Path(folder.name)
        weakref.finalize(self, folder.cleanup)

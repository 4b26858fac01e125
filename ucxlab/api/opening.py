"""`ucxlab.load`: tells what a folder holds, and opens it."""

import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path

from ucxlab.analysis.selection import select
from ucxlab.api.results import Results, load_results
from ucxlab.api.trace import Trace
from ucxlab.errors import Error, TraceWarning
from ucxlab.experiments.results.store import is_sweep
from ucxlab.formats.dataset import manifest
from ucxlab.formats.dataset.reader import ExportedFrames
from ucxlab.formats.tools import logs
from ucxlab.paths import user_path
from ucxlab.trace.format.run import check_processes, check_window
from ucxlab.trace.record.folders import joined
from ucxlab.trace.record.manifest import is_trace

_REMEDY = "Give the folder that `ucxlab record` or `ucxlab export` wrote."


def load(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    processes: int | Iterable[int] | None = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    *,
    executor: Executor | None = None,
) -> Trace:
    """Open a trace folder or an exported trace, or only some processes and a span of time in it.

    A list of trace folders, such as a server's and a client's, is joined into one trace.
    A trace too large for memory gets an index. With an `executor` of `concurrent.futures` any trace does, and it
    is built there before this returns.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise Error(
            f"A {type(executor).__name__} is not an executor. Give one of concurrent.futures, or for Dask "
            "client.get_executor()."
        )
    if not isinstance(path, str | bytes) and isinstance(path, Sequence):
        if len(path) == 1:
            return load(path[0], processes, start_ns, end_ns, executor=executor)
        whole = joined(_recordings(path))
        return Trace.of_folder(whole.path, processes, start_ns, end_ns, executor).keeping(whole)
    path = _path(path)
    if _holds_sweep(path):
        raise Error(f"{path} holds a sweep, not a trace. Open it with ucxlab.load_results.")
    if manifest.is_dataset(path):
        trace = Trace(ExportedFrames(path), path)
        if lacking := trace.losses.query("kind != 'part'")["detail"].tolist():
            warnings.warn(f"{path}: {' '.join(lacking[:3])}", TraceWarning, stacklevel=2)
        if processes is None and start_ns is None and end_ns is None:
            return trace
        chosen = check_processes(processes, trace.processes["process"])
        frames = ExportedFrames(path, set(chosen), check_window(start_ns, end_ns))
        return select(Trace(frames, path), chosen, start_ns, end_ns)
    if not is_trace(path):
        raise Error(f"{path} is not a trace: {_contents(path)}")
    return Trace.of_folder(path, processes, start_ns, end_ns, executor)


def load_any(path: str | os.PathLike[str]) -> Trace | Results:
    """Open a trace or a sweep, as recorded or as exported."""
    path = _path(path)
    if not _holds_sweep(path):
        return load(path)
    return load_results(path)


def opened(source: Trace | Results | str | os.PathLike[str], verb: str) -> Trace | Results:
    """For calls that take a trace, a sweep or the folder of either."""
    if isinstance(source, str | os.PathLike):
        return load_any(source)
    if not isinstance(source, Trace | Results):
        raise Error(
            f"Cannot {verb} a {type(source).__name__}. Give a Trace, Results, or the folder of either."
        )
    return source


def _path(path: str | os.PathLike[str]) -> Path:
    path = user_path(path).absolute()
    try:
        if path.is_dir():
            next(path.iterdir(), None)
        else:
            path.stat()
    except FileNotFoundError:
        raise Error(f"{path} does not exist. {_REMEDY}") from None
    except (OSError, ValueError) as error:
        raise Error(f"Cannot open {path}: {getattr(error, 'strerror', error)}. {_REMEDY}") from None
    return path


def _recordings(given: Sequence[str | os.PathLike[str]]) -> list[Path]:
    if not given:
        raise Error(f"The list of traces is empty. {_REMEDY}")
    paths = [_path(each) for each in given]
    for path in paths:
        if manifest.is_dataset(path) or is_sweep(path):
            raise Error(
                f"{path} holds an export or a sweep. Only folders that were recorded to can be joined."
            )
        if not is_trace(path):
            raise Error(f"{path} is not a trace: {_contents(path)}")
    return paths


def _holds_sweep(path: Path) -> bool:
    return manifest.read(path)["kind"] == "sweep" if manifest.is_dataset(path) else is_sweep(path)


def _contents(path: Path) -> str:
    def opens(place: Path) -> bool:
        return os.access(place, os.R_OK | os.X_OK) and (
            place.is_dir() and (manifest.is_dataset(place) or is_sweep(place) or is_trace(place))
        )

    if above := next((parent for parent in path.parents[:2] if opens(parent)), None):
        return f"it is only a part of {above}. Give that folder."
    if not path.is_dir():
        held = f"a file that holds {logs.describe(path)}" if path.is_file() else "not a folder"
        return f"it is {held}. {_REMEDY}"
    entries = sorted(path.iterdir())
    if below := next((entry for entry in entries[:100] if opens(entry)), None):
        return f"it holds other folders. Give one that ucxlab wrote, such as {below}."
    names = ", ".join(entry.name for entry in entries[:5]) + (", ..." if len(entries) > 5 else "")
    return f"it holds {names or 'nothing'}. {_REMEDY}"

"""`ucxlab.record`."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from ucxlab.api.trace import Trace
from ucxlab.errors import TraceWarning
from ucxlab.native import probe
from ucxlab.trace.record import manifest, options
from ucxlab.trace.record.recording import Recording


@contextlib.contextmanager
def record(
    path: str | os.PathLike[str] | None = None,
    level: str = "events",
    *,
    max_bytes: int = options.DEFAULT_MAX_BYTES,
    keep: str = "first",
    stacks: int = 0,
    overwrite: bool = False,
    children: bool = False,
) -> Iterator[Trace]:
    """Trace what UCX does in this process during a `with` block, and give the `Trace`.

    Without `path`, the files are temporary and go with the trace; `trace.save(path)` keeps them.
    Level "counts" keeps only `counts` and `processes`, and "profile" also `totals`, both in constant space.
    At `max_bytes`, events stop, or with `keep="last"` replace the oldest. Counts and open operations are kept.
    With `stacks`, each site has up to that many callers.
    With `children`, the processes that the block starts are traced too, until they end.
    """
    recording = Recording(
        path, level, max_bytes=max_bytes, keep=keep, stacks=stacks, overwrite=overwrite, children=children
    )
    trace = Trace.of_recording(recording)
    recording.start()
    try:
        yield trace
    finally:
        recording.stop()
        if level != "counts":
            from ucxlab.trace.format.run import store_names

            with contextlib.suppress(OSError):  # the folder is gone
                store_names(manifest.files(recording.path, ""))
    if children and (doubt := _doubt_about_children(recording.path)):
        warnings.warn(doubt, TraceWarning, stacklevel=3)
    if (
        not probe.library().ucxlab_probe_saw_ucx()
        and len(list(recording.path.glob(f"*{manifest.SUFFIX}"))) < 2
    ):
        warnings.warn(
            "The trace is empty: no UCX context or memory domain was opened in this process. Child processes "
            "are traced if a block with children=True starts them, or by `ucxlab record`; a UCX that is "
            "linked statically or opened with RTLD_DEEPBIND cannot be hooked.",
            TraceWarning,
            stacklevel=3,
        )


def _doubt_about_children(folder: Path) -> str | None:
    import psutil

    recording = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any("multiprocessing.forkserver" in word for word in child.cmdline()):
                return (
                    "multiprocessing's fork server hands on the environment in which it was started, so its "
                    "processes belong to the trace that ran then, if any. Use the start method 'spawn' or 'fork'."
                )
            if child.status() != psutil.STATUS_ZOMBIE and any(
                folder.glob(f"*-{child.pid}-*{manifest.SUFFIX}")
            ):
                recording.append(str(child.pid))
    if not recording:
        return None
    return (
        f"Children are still running (pid {', '.join(recording)}) and go on recording. The trace holds what "
        "they have done when it is first used. For a trace of the block alone, end them within it."
    )

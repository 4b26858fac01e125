"""`ucxlab.record`."""

import contextlib
import os
import warnings
from collections.abc import Iterator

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
) -> Iterator[Trace]:
    """Trace what UCX does in this process during a `with` block, and give the `Trace`.

    Without `path`, the files are temporary and go with the trace; `trace.save(path)` keeps them.
    Level "counts" keeps only `counts` and `processes`, and "profile" also `totals`, both in constant space.
    At `max_bytes`, events stop, or with `keep="last"` replace the oldest. Counts and open operations are kept.
    With `stacks`, each site has up to that many callers.
    """
    recording = Recording(path, level, max_bytes=max_bytes, keep=keep, stacks=stacks, overwrite=overwrite)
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
    if not probe.library().ucxlab_probe_saw_ucx():
        warnings.warn(
            "The trace is empty: no UCX context or memory domain was opened in this process. Child processes "
            "are traced by `ucxlab record`; a UCX that is linked statically or opened with RTLD_DEEPBIND "
            "cannot be hooked.",
            TraceWarning,
            stacklevel=3,
        )

"""Opening a trace folder."""

import os
from collections.abc import Iterable

from ucxlab.api.trace import Trace
from ucxlab.paths import user_path
from ucxlab.trace.format.run import Run
from ucxlab.trace.record import manifest


def is_trace(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.join(path, manifest.NAME))


def read(
    path: str | os.PathLike[str],
    processes: int | Iterable[int] | None = None,
    start_ns: float | None = None,
    end_ns: float | None = None,
) -> Trace:
    """The trace in a folder. Only the chosen processes' events, begun in the chosen span, are read."""
    folder = user_path(path).absolute()
    return Trace.of_run(Run(folder, processes, start_ns, end_ns), folder)

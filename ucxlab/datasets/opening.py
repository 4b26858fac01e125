"""`ucxlab.load`: opens whatever holds a trace."""

import os
from collections.abc import Iterable
from pathlib import Path

from ucxlab.errors import Error
from ucxlab.trace import folder
from ucxlab.trace.trace import Trace


def load(
    path: str | os.PathLike[str],
    processes: Iterable[int] | None = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
) -> Trace:
    """Open a trace folder or an exported dataset, or only some processes and a span of time in it."""
    path = Path(path).expanduser()
    if not path.exists():
        raise Error(f"{path} does not exist. Give the folder that `ucxlab record -o` wrote.")
    return folder.read(path, processes=processes, start_ns=start_ns, end_ns=end_ns)

"""`ucxlab.report`."""

import os
from pathlib import Path

from ucxlab.api.opening import opened
from ucxlab.api.results import Results
from ucxlab.api.trace import Trace
from ucxlab.notebook.report import check_target, write
from ucxlab.paths import user_path


def report(
    source: Trace | Results | str | os.PathLike[str],
    path: str | os.PathLike[str] = "report.html",
    *,
    overwrite: bool = False,
) -> Path:
    """Write a page about a trace, a sweep, or the folder of either, and give its path.

    The page loads nothing and runs no script. It replaces an earlier report, but another file only with
    `overwrite=True`.
    """
    path = user_path(path)
    check_target(path, overwrite)
    write(opened(source, "report on"), path)
    return path

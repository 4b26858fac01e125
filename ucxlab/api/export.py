"""`ucxlab.export`."""

import os
from pathlib import Path

from ucxlab.api.opening import opened
from ucxlab.api.results import Results
from ucxlab.api.trace import Trace
from ucxlab.formats.export import write


def export(
    source: Trace | Results | str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str = "parquet",
    *,
    anonymize: bool = False,
    overwrite: bool = False,
    description: str = "",
) -> Path:
    """Write a trace or a sweep for other tools, and give the path. It appears whole or not at all.

    Args:
        source: A `Trace`, `Results`, or the folder of either.
        out: A new folder, or for Perfetto a new file.
        to: `parquet`, `csv` or, for a trace, `perfetto` or `otf2`.
        anonymize: Remove hosts, users, paths, command lines, and whatever else a user named.
        overwrite: Replace an earlier export. A folder that holds anything else is never replaced.
        description: Markdown for the top of the data card.
    """
    return write(
        opened(source, "export"), out, to, anonymize=anonymize, overwrite=overwrite, description=description
    )

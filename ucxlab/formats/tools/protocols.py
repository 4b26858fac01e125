"""`ucxlab.read_protocols`: the tables that UCX prints under UCX_PROTO_INFO."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ucxlab.errors import Error
from ucxlab.formats.tools import logs
from ucxlab.paths import user_path

_COLUMNS = {
    "process": "Int64",
    "host": "category",
    "table": "int64",
    "endpoint": "category",
    "operation": "category",
    "memory_type": "category",
    "first_byte": "Int64",
    "last_byte": "Int64",
    "protocol": "category",
    "lanes": "category",
    "count": "Int64",
}
_WRITER = re.compile(r"\[(?P<host>[^\[\]:\s]*):(?P<pid>\d{1,10}) *:(?P<thread>[^\]]*)\]")
_SIZE = r"\d{1,20}[KMGTPE]?"
_RANGE = re.compile(rf"(?:(?P<count>\d{{1,18}})\s+)?(?P<first>{_SIZE})(?:\.\.(?P<last>{_SIZE}|inf))?")
_ENDPOINT = re.compile(r"cfg[#\[]\d")
_MEMORY = re.compile(r"\b(?:from|into|of) (?:(?:iov|generic|strided)\S* )?([\w-]+)(?: memory|/)")


@dataclass
class _Table:
    number: int
    endpoint: str | None = None
    operation: str | None = None
    reached: int | None = None


def read_protocols(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a log made with UCX_PROTO_INFO=y or =used: a row per range of sizes.

    Ranges include both ends, and an open one has a null `last_byte`. `process` is the pid, and `count`
    is there only under `used`. See docs/logs.md for the other columns.
    """
    path = user_path(path)
    numbers = itertools.count()
    rows = list(_ranges(path, numbers))
    if not rows:
        held = "only tables with no ranges" if next(numbers) else logs.describe(path)
        raise Error(
            f"{path} has no protocol ranges. It holds {held}. To get them, run the program with "
            "UCX_PROTO_INFO=y (before UCX 1.16, also UCX_PROTO_ENABLE=y) and save its standard output."
        )
    frame = pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    return frame.sort_values("table", kind="stable", ignore_index=True)


def _ranges(path: Path, numbers: Iterator[int]) -> Iterator[dict[str, Any]]:
    # Processes and threads interleave in mid-table, so each has a table of its own under way.
    tables: dict[tuple[str | None, ...], _Table] = {}
    for line in logs.read_lines(path):
        prefix, *cells = (cell.strip() for cell in line.text.split("|"))
        cells = cells[:-1]
        found = _WRITER.search(prefix)
        host, pid, thread = found.groups() if found else (None, None, None)
        writer = (line.writer, host, pid, thread)
        table = tables.get(writer)
        if not cells:
            if "+--" in prefix and table and table.reached is not None:
                del tables[writer]
        elif len(cells) <= 2 and _ENDPOINT.search(cells[0]):
            tables[writer] = _Table(next(numbers), cells[0], cells[1] if len(cells) == 2 else None)
        elif len(cells) == 1 and table and table.operation is None:
            table.operation = cells[0]
        elif len(cells) in (3, 4) and (span := _RANGE.fullmatch(" ".join(cells[:-2]).strip())):
            first, last = _bytes(span["first"]), _bytes(span["last"] or span["first"])
            if first is None or not (table or span["last"]):
                continue
            if table is None or (table.reached is not None and first <= table.reached):
                table = tables[writer] = _Table(next(numbers))  # Its title was cut off.
            table.reached = first
            memory = _MEMORY.search(table.operation or "")
            yield {
                "process": int(pid) if pid else None,
                "host": host,
                "table": table.number,
                "endpoint": table.endpoint,
                "operation": table.operation,
                "memory_type": memory[1] if memory else None,
                "first_byte": first,
                "last_byte": last,
                "protocol": cells[-2],
                "lanes": cells[-1] or None,
                "count": int(span["count"]) if span["count"] else None,
            }


def _bytes(text: str) -> int | None:
    """None for a size that no message can reach."""
    if text == "inf":
        return None
    value = int(text.rstrip("KMGTPE")) << 10 * ("KMGTPE".find(text[-1]) + 1)
    return value if value < 1 << 63 else None

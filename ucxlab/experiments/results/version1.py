"""Reads version 1 of a sweep's folder. Frozen: a change to what is stored is a new version, with a reader
of its own, and this one changes only to keep giving what `tables` expects."""

import json
from pathlib import Path
from typing import Any

_META = {"axes": dict, "points": list, "spec": dict, "builds": dict}
_PASSES = "passes.jsonl"


def meta(stored: dict[str, Any]) -> dict[str, Any]:
    """`Results.meta`, from the contents of `sweep.json`. Raises ValueError if they are damaged."""
    if missing := [key for key, kind in _META.items() if not isinstance(stored.get(key), kind)]:
        raise ValueError(missing[0])
    return stored


def passes(folder: Path, points: int) -> tuple[dict[tuple[int, int], dict[str, Any]], int]:
    """Each pass by its point and repeat, and the number of damaged lines."""
    found = {}
    damaged = 0
    # A retried pass has a later line, which wins.
    # What follows the last newline is a line that is still being written, or was cut short by a kill.
    for line in (folder / _PASSES).read_bytes().split(b"\n")[:-1] if (folder / _PASSES).exists() else []:
        try:
            record = json.loads(line)
            if record["point"] not in range(points) or not record["status"]:
                raise ValueError
            found[record["point"], int(record["repeat"])] = record
        except (ValueError, KeyError, TypeError):
            damaged += 1
    return found, damaged


def trace_folder(folder: Path, point: int) -> Path:
    return folder / "traces" / str(point)

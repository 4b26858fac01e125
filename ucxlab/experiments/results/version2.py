"""Reads version 2 of a sweep's folder, which is frozen as version 1 is.

It adds `numbers` to `sweep.json`: what each point is called in the other files, which were begun when the
sweep had fewer sizes.
"""

from typing import Any

from ucxlab.experiments.results import version1
from ucxlab.experiments.results.version1 import passes, trace_folder

__all__ = ["meta", "passes", "trace_folder"]


def meta(stored: dict[str, Any]) -> dict[str, Any]:
    if sorted(stored["numbers"]) != list(range(len(version1.meta(stored)["points"]))):
        raise ValueError("numbers")
    return stored

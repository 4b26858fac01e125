"""Widgets, the cell magic, HTML summaries and the report.

Names are resolved on first use, so that a summary or a report does not load ipywidgets.
"""

import importlib
from typing import Any

_HOMES = {
    "explore_results": "results_explorer",
    "explore_trace": "trace_explorer",
    "results_html": "summaries",
    "sweep_panel": "panel",
    "trace_html": "summaries",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

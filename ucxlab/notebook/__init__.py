"""Widgets, HTML summaries and the report.

Names are imported on first use, so that a summary or a report does not load ipywidgets.
"""

import sys
from typing import Any

import lazy_loader

_lazily, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    # The first release also offered `ucxlab.sweep_panel` here.
    return sys.modules["ucxlab"].sweep_panel if name == "sweep_panel" else _lazily(name)

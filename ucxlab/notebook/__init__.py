"""Widgets, HTML summaries and the report.

Names are imported on first use, so that a summary or a report does not load ipywidgets.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

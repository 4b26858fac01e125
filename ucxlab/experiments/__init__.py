"""Sweeps and the tuner. Each of tune, run, results, worker and spec uses only those after it."""

import sys
import traceback
import warnings


class SweepWarning(UserWarning):
    """A sweep's results are usable but deserve care; the message says why."""


def warn(message: str) -> None:
    """A `SweepWarning` at the user's line, which lies at another depth for a sweep, a tuning or a load."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((depth for depth, name in enumerate(modules, 1) if not name.startswith("ucxlab.")), 1)
    warnings.warn(message, SweepWarning, stacklevel=level)

"""Sweeps and the tuner. Each of tune, run, results, worker and spec uses only those after it."""

import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


class SweepWarning(UserWarning):
    """A sweep's results are usable but deserve care; the message says why."""


@contextlib.contextmanager
def warnings_to(listener: Callable[[str], object]) -> Iterator[None]:
    """Hand this thread's `warn`ings to `listener`. `warnings.catch_warnings` would take every thread's."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def warn(message: str) -> None:
    """A `SweepWarning` at the user's line, which lies at another depth for a sweep, a tuning or a load."""
    if listener := _listener.get():
        listener(message)
        return
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((depth for depth, name in enumerate(modules, 1) if not name.startswith("ucxlab.")), 1)
    warnings.warn(message, SweepWarning, stacklevel=level)

"""Frames to matplotlib Axes.

Each plot takes a frame and `ax=`, and returns the Axes. `trace` and `results` choose among them by name,
and are what `Trace.plot` and `Results.plot` call.
"""

from ucxlab.plot.anatomies import anatomy
from ucxlab.plot.colors import color
from ucxlab.plot.distributions import completion, segments
from ucxlab.plot.filters import narrow
from ucxlab.plot.flows import in_flight, throughput
from ucxlab.plot.lines import bandwidth, curves, latency, speedup
from ucxlab.plot.matrices import culprits, traffic
from ucxlab.plot.queues import queue
from ucxlab.plot.result_views import results
from ucxlab.plot.shares import methods, methods_by_size, phases
from ucxlab.plot.states import critical_path, time_split, waits
from ucxlab.plot.timelines import timeline
from ucxlab.plot.trace_views import trace

__all__ = [
    "anatomy",
    "bandwidth",
    "color",
    "completion",
    "critical_path",
    "culprits",
    "curves",
    "in_flight",
    "latency",
    "methods",
    "methods_by_size",
    "narrow",
    "phases",
    "queue",
    "results",
    "segments",
    "speedup",
    "throughput",
    "time_split",
    "timeline",
    "trace",
    "traffic",
    "waits",
]

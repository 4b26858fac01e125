"""Chooses whether a run is joined in memory or through an index."""

from concurrent.futures import Executor

from ucxlab.trace.format.run import Run
from ucxlab.trace.index import plan
from ucxlab.trace.joins.frames import Frames


def frames_of(run: Run, executor: Executor | None = None) -> Frames:
    """A small part of a trace is always read by itself, so that it costs only its own share."""
    is_part = run.window is not None or len(run.selected) < len(run.processes)
    if (executor is None or is_part) and plan.is_small(run):
        return Frames(run)
    from ucxlab.trace.index.frames import IndexedFrames

    frames = IndexedFrames(run)
    if executor is not None:
        # Now, since the caller may shut the executor down before it asks for a frame.
        frames.index(executor)
    return frames

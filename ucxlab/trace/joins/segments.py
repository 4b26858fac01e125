"""Which receive, and which of its bytes, each rkey_ptr segment copied."""

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.layout import C
from ucxlab.trace.format.table import NONE, Table, nones, pick
from ucxlab.trace.joins.keys import fill, latest


def place_segments(events: Events, mapped: Table) -> Table:
    """A worker copies its queue's requests one after another, so counting places each segment.

    The count starts anew whenever the queue was empty. A stretch that does not add up is left without ops.
    """
    segments = events.marks_of(C.MARK_SEGMENT)
    mapped = mapped.take(np.argsort(mapped.worker, kind="stable"))
    nbytes = pick(events.ops.nbytes, mapped.op)
    fill(nbytes, pick(events.arrivals.size, pick(events.ops.arrival, mapped.op)))
    fill(nbytes, pick(events.arrivals.size, mapped.arrival))
    size = pick(events.workers.segment_bytes, mapped.worker)
    needed = np.maximum(-(-nbytes // np.maximum(size, 1)), 1)

    opening = np.flatnonzero(mapped.detail)
    stretch_of = latest(mapped.worker, mapped.start, mapped.worker[opening], mapped.start[opening])
    stretch = latest(segments.worker, segments.start, mapped.worker[opening], mapped.start[opening])
    needed = np.where(stretch_of >= 0, np.minimum(needed, len(segments) + 1), 0)
    expected = np.bincount(stretch_of + 1, needed, len(opening) + 1)[1:]
    seen = np.bincount(stretch + 1, minlength=len(opening) + 1)[1:]
    is_last = np.append(mapped.worker[opening][1:] != mapped.worker[opening][:-1], True)[: len(opening)]
    sound = (seen == expected) | (is_last & (seen < expected))
    sound[stretch_of[(stretch_of >= 0) & ((nbytes < 0) | (size <= 0))]] = False

    rows = np.flatnonzero(pick(sound, stretch, False))
    before = np.cumsum(needed) - needed
    place = (
        before[opening[stretch[rows]]] + pd.Series(stretch[rows]).groupby(stretch[rows]).cumcount().to_numpy()
    )
    request = np.searchsorted(before + needed, place, "right")
    segments.op = nones(len(segments))
    segments.offset, segments.nbytes = nones(len(segments), np.int64), nones(len(segments), np.int64)
    segments.op[rows] = mapped.op[request]
    segments.offset[rows] = (place - before[request]) * size[request]
    segments.nbytes[rows] = np.maximum(
        np.minimum(size[request], nbytes[request] - segments.offset[rows]), NONE
    )
    return segments

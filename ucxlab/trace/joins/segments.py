"""Which receive, and which of its bytes, each rkey_ptr segment copied."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ucxlab.trace.format.events import Events
from ucxlab.trace.format.table import NONE, Table, filled, nones, pick, updated
from ucxlab.trace.format.vocabulary import (
    Mark,
)
from ucxlab.trace.joins.causes import Cause
from ucxlab.trace.joins.keys import latest
from ucxlab.trace.joins.matching import Matches


@dataclass(frozen=True)
class Segments(Table):
    process: np.ndarray
    op: np.ndarray
    offset: np.ndarray
    nbytes: np.ndarray
    start: np.ndarray
    end: np.ndarray


def place_segments(events: Events, cause: Cause, matches: Matches) -> Segments:
    """A worker copies its queue's requests one after another, so counting places each segment.

    The count starts anew whenever the queue was empty. A stretch that does not add up is left without ops.
    """
    segments = events.marks.of(Mark.SEGMENT)
    mapped = replace(events.marks.of(Mark.MAPPED), op=cause.op, arrival=cause.arrival)
    mapped = mapped.take(np.argsort(mapped.worker, kind="stable"))
    nbytes = pick(matches.nbytes, mapped.op)
    nbytes = filled(nbytes, pick(events.arrivals.size, pick(matches.arrival, mapped.op)))
    nbytes = filled(nbytes, pick(events.arrivals.size, mapped.arrival))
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
    offset = (place - before[request]) * size[request]
    length = np.maximum(np.minimum(size[request], nbytes[request] - offset), NONE)
    return Segments(
        process=segments.process,
        op=updated(nones(len(segments)), rows, mapped.op[request]),
        offset=updated(nones(len(segments), np.int64), rows, offset),
        nbytes=updated(nones(len(segments), np.int64), rows, length),
        start=segments.start,
        end=segments.end,
    )

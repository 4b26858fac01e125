"""The tables that `Trace.sql` offers."""

import functools

import pandas as pd

from ucxlab.analysis.waits import waits
from ucxlab.trace.frames import TraceFrames
from ucxlab.trace.index.frames import Index, IndexedFrames
from ucxlab.trace.index.span import INDEXED
from ucxlab.trace.index.sql import Tables
from ucxlab.trace.schema import FRAMES


def tables(trace: TraceFrames) -> Tables:
    def table(name: str) -> pd.DataFrame | Index:
        source = trace.source
        index = source.index() if name in INDEXED and isinstance(source, IndexedFrames) else None
        return index or trace.frame(name)

    return {name: functools.partial(table, name) for name in FRAMES} | {"waits": lambda: waits(trace)}

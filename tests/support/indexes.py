"""Makes small traces take the way of large ones."""

import numpy as np
import pandas as pd

from ucxlab.trace.format.run import Run
from ucxlab.trace.index import memory, plan
from ucxlab.trace.index.store import Store
from ucxlab.trace.schema import FRAMES


def too_little_for(folder):
    """The environment in which that trace is large, and has about seven spans."""
    run = Run(folder)
    return {memory.VARIABLE: str((plan.Density(run, run.selected).total - 1) * memory.BYTES_PER_RECORD)}


def begin_in_even_spans(whole, folder, count=6):
    """Begins the index of a copy of `whole`. The blocks of so small a trace tell too little of where its events lie."""
    run, starts = Run(folder), whole.ops["start_ns"].quantile(np.arange(1, count) / count)
    store = Store.of_run(run)
    store.path.parent.mkdir(exist_ok=True)
    store.begin([0, *starts.astype("int64").tolist(), plan.END_NS])


def assert_same_frames(got, expected):
    for name in FRAMES:
        pd.testing.assert_frame_equal(got.frame(name), expected.frame(name), check_exact=True, obj=name)

"""Makes small traces take the way of large ones."""

import pandas as pd

from ucxlab.trace.format.run import Run
from ucxlab.trace.index import memory, plan
from ucxlab.trace.schema import FRAMES


def too_little_for(folder):
    """The environment in which that trace is large, and has about seven spans."""
    run = Run(folder)
    return {memory.VARIABLE: str((plan.Density(run, run.selected).total - 1) * memory.BYTES_PER_RECORD)}


def assert_same_frames(got, expected):
    for name in FRAMES:
        pd.testing.assert_frame_equal(got.frame(name), expected.frame(name), check_exact=True, obj=name)

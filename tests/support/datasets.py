"""Traces for the tests of exports: a real one, and made-up ones with values that no short run gives."""

import pandas as pd

import ucxlab
from support import run_cli
from support.mpi import compile_mpi, open_mpi_4
from ucxlab.trace.schema import FRAMES

_FILLERS = {"int32": 0, "int64": 0, "bool": False}


def made_up_trace(**given):
    """Each argument is a frame, as lists by column. Other columns are null, or 0 where they cannot be."""
    frames = {}
    for name, frame in FRAMES.items():
        columns = given.get(name, {})
        rows = max(map(len, columns.values()), default=0)
        frames[name] = pd.DataFrame(
            {
                key: pd.Series(columns.get(key, [_FILLERS.get(column.dtype)] * rows), dtype=column.dtype)
                for key, column in frame.columns.items()
            }
        )
    return ucxlab.Trace(frames)


def record_ring(folder, ranks=3, rounds=5):
    mpi = open_mpi_4()
    run_cli("record", "-o", folder, "--", *mpi.mpirun(ranks), compile_mpi("mpi_ring.c"), rounds, env=mpi.env)
    return ucxlab.load(folder)


def assert_same_trace(got, expected):
    for name in FRAMES:
        pd.testing.assert_frame_equal(got.frame(name), expected.frame(name), check_exact=True, obj=name)

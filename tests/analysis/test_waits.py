"""Programs plant waits and time them by their own clocks. The trace must tell the same."""

import numpy as np
import pytest
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, traced
from support.ucx_builds import build

from ucxlab.analysis.waits import STATES

SCENES = {
    "sender": "late_sender",
    "receiver": "late_receiver",
    "synchronous": "late_receiver",
    "chain": "late_sender",
    "many": "late_sender",
    "test": "late_sender",
    "probe": "late_sender",
    "progress": "no_progress",
    "allreduce": "collective",
    "broadcast": "collective",
    "reduce": "collective",
    "ibarrier": "collective",
    "fence": "collective",
    "epoch": "late_sender",
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    mpi = open_mpi_4()
    env = mpi.env | {"UCX_TLS": "self,posix,cma", "OMPI_MCA_osc": "ucx"}
    return traced(tmp_path_factory.mktemp("planted"), *mpi.mpirun(3), compile_mpi("mpi_waits.c"), env=env)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    ucx = build("1.22")
    env = ucx.env | QUICK_START | {"UCX_TLS": "tcp"}
    return traced(tmp_path_factory.mktemp("bare"), ucx.compile("waits.c"), env=env)


@pytest.mark.parametrize("program", ["planted", "bare"])
def test_the_split_adds_up_and_the_path_has_no_hole(request, program):
    trace = request.getfixturevalue(program).trace
    split, waits, path = trace.time_split().set_index("process"), trace.waits, trace.critical_path()
    assert (split >= 0).all(axis=None)
    assert split.drop(columns="total_ns").sum(axis=1).equals(split.total_ns)
    for state in STATES:
        assert split[f"{state}_ns"].sum() == waits.wait_ns[waits.state == state].sum()
    assert np.array_equal(path.start_ns[1:], path.end_ns[:-1])
    assert path.end_ns.iloc[-1] == trace.processes.end_ns.max()
    assert trace.critical_sites().share.sum() == pytest.approx(1)

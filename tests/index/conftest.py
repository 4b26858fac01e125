import functools
import shutil

import pytest
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, traced
from support.ucx_builds import build


def _workload(transports, tags):
    ucx = build("1.22")
    return [ucx.compile("workload.c"), 1, 150, tags], ucx.env | {"UCX_TLS": transports}


def _mpi(source, ranks, *arguments):
    mpi = open_mpi_4()
    return [*mpi.mpirun(ranks), compile_mpi(source), *arguments], mpi.env


PROGRAMS = {
    "shared memory": lambda: _workload("self,posix,cma", "anonymous"),
    "tcp": lambda: _workload("tcp", "anonymous"),
    "every call": lambda: _mpi("mpi_calls.c", 2),
    "straggler": lambda: _mpi("mpi_straggler.c", 3),
}


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Gives the folder of a program's trace, which is recorded once and is not to be written to."""

    @functools.cache
    def folder(name):
        command, env = PROGRAMS[name]()
        return traced(tmp_path_factory.mktemp("recorded"), *command, env=env | QUICK_START).trace.path

    return folder


@pytest.fixture
def copy_of(recorded, tmp_path):
    return lambda name: shutil.copytree(recorded(name), tmp_path / "a [trace]")

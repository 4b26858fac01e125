import pytest
from support.datasets import record_ring
from support.sweeps import quick

import ucxlab


@pytest.fixture
def read(tmp_path):
    def read(text, *args, **kwargs):
        (tmp_path / "log").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ucxlab.read_benchmark(tmp_path / "log", *args, **kwargs)

    return read


@pytest.fixture(scope="session")
def ring(tmp_path_factory):
    """Three MPI ranks, each of which sends ten messages to the next."""
    return record_ring(tmp_path_factory.mktemp("ring") / "trace")


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    return quick(
        workloads=["tag_latency", "tag_bandwidth"],
        transports="self",
        window=4,
        config={"RNDV_THRESH": ["auto", "inf"], "MAX_RNDV_RAILS": [1, 2]},
        repeats=2,
        out=tmp_path_factory.mktemp("sweep") / "sweep",
    )

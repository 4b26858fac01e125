import os
import signal

import pytest
from hypothesis import HealthCheck, settings

# Set before anything loads UCX, and inherited by every program that a test starts.
os.environ["UCX_NET_DEVICES"] = "lo"
os.environ.setdefault("MPLBACKEND", "Agg")
# Tests start thousands of Pythons, each of which would otherwise compile ucxlab afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell starts a background job with Ctrl-C ignored, which programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def signal_mask_is_kept():
    """Every program that a later test starts would inherit a change."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    yield
    assert signal.pthread_sigmask(signal.SIG_SETMASK, before) == before


def pytest_addoption(parser):
    parser.addoption("--rdma", action="store_true", help="also boot the Soft-RoCE guest (tests/rdma)")

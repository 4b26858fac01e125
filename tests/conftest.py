import os
import signal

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


def pytest_addoption(parser):
    parser.addoption("--rdma", action="store_true", help="also boot the Soft-RoCE guest (tests/rdma)")

"""Real verbs on an emulated device: the counts are real, and the times are an emulator's.

Runs only with `--rdma`. If UCXLAB_RDMA_KEEP names a new folder, the two traces and the sweep are kept there.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import rdma_guest
from support.ucx_builds import build

import ucxlab

HERE = Path(__file__).parent
UCXLAB = [sys.executable, "-m", "ucxlab"]
STEPS = {
    **{
        name: [*UCXLAB, "record", "-o", name, "--", sys.executable, HERE / "traffic.py", name]
        for name in ("uct", "ucp", "keepalive")
    },
    "registration": [sys.executable, HERE / "traffic.py", "registration"],
    "sweep": [*UCXLAB, "sweep", HERE / "sweep.toml", "-o", "sweep"],
    "selftest": [*UCXLAB, "selftest", "-t", "rc_verbs", "-t", "ud_verbs", "--timeout", "400"],
    "wheel": ["env", "-u", "UCXLAB_UCX", "UCXLAB_PROBE=off", *UCXLAB, "info", "--json"],
}

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def guest(request, tmp_path_factory):
    if not request.config.getoption("--rdma"):
        pytest.skip("boots a virtual machine: run `make test-rdma`")
    folder = tmp_path_factory.mktemp("guest")
    env = {"UCXLAB_UCX": build("conda").prefix, "UCX_NET_DEVICES": rdma_guest.DEVICE}
    console = rdma_guest.boot(STEPS, env, folder, timeout=1400)
    if keep := os.environ.get("UCXLAB_RDMA_KEEP"):
        for name in ("uct", "ucp", "sweep"):
            shutil.copytree(folder / name, Path(keep) / name)

    def step(name):
        """The step's folder and its output, if it succeeded."""
        assert (folder / f"{name}.status").exists(), console
        log = (folder / f"{name}.log").read_text()
        assert (folder / f"{name}.status").read_text() == "0\n", log + console
        return folder / name, log

    return step


def zcopy(frame):
    return frame[(frame["transport"] == "rc_verbs") & (frame["method"] == "zcopy")]


def test_transport_calls_are_counted_exactly(guest):
    counts = ucxlab.load(guest("uct")[0]).counts
    assert sorted(counts[["transport", "device", "op", "method", "count", "nbytes"]].to_numpy().tolist()) == [
        ["rc_verbs", "rxe0:1", "am", "short", 200, 200 * 8],
        ["rc_verbs", "rxe0:1", "am", "zcopy", 10, 10 * 4096],
        ["rc_verbs", "rxe0:1", "get", "zcopy", 10, 10 * 65536],
        ["rc_verbs", "rxe0:1", "put", "zcopy", 10, 10 * 65536],
    ]


@pytest.mark.parametrize("layer", ["uct", "ucp"])
def test_zcopy_completes_later_from_the_completion_queue(guest, layer):
    transfers = zcopy(ucxlab.load(guest(layer)[0]).transfers)
    assert set(transfers["op"]) == {"am", "put", "get"}
    assert (transfers["status"] == "ok").all()
    assert (transfers["end_ns"] > transfers["posted_ns"]).fillna(False).all()


def test_keepalives_of_ud_are_not_the_programs_traffic(guest):
    trace = ucxlab.load(guest("keepalive")[0])
    assert trace.counts[["op", "method", "count"]].to_numpy().tolist() == [["am", "short", 1]]
    assert trace.transfers["op"].tolist() == ["am"]


def test_exhausted_send_queue(guest):
    folder, log = guest("uct")
    queued, refused = (int(re.search(rf"{word} (\d+)", log)[1]) for word in ("queued", "refused"))
    counts = ucxlab.load(folder).counts.set_index("method")
    assert 200 - 32 <= queued <= refused == counts.loc["short", "no_resource"]


def test_protocols_on_verbs(guest):
    trace = ucxlab.load(guest("ucp")[0])
    moved = zcopy(trace.counts).set_index("op")["nbytes"]
    # UCX widens the 48 bytes before an alignment boundary to 65, the shortest get that rc_verbs takes.
    assert (moved["put"], moved["get"]) == (10 * 65536, 10 * (65536 + (1 << 20)) + 5 * (65 - 48))
    large = trace.messages[trace.messages["nbytes"] == 1 << 20]
    pieces = zcopy(trace.transfers).groupby("op_id")["nbytes"].agg(list)
    assert pieces[large["recv_op"].tolist()].tolist() == [[1 << 20], [65, (1 << 20) - 48]] * 5
    assert large[["protocol", "transport"]].to_numpy().tolist() == [["rndv/get/zcopy", "rc_verbs"]] * 10
    assert len(trace.registrations) > 0


def test_slow_registration_is_found_and_goes_once_buffers_are_reused_or_mapped(guest):
    fresh, *cured = (ucxlab.load(guest("registration")[0] / name) for name in ("fresh", "reused", "mapped"))
    assert "slow_registration" in set(fresh.findings()["kind"])
    assert not any("slow_registration" in set(trace.findings()["kind"]) for trace in cured)
    for trace in (fresh, *cured):
        assert trace.messages["nbytes"].tolist() == [2 << 20] * 4
        assert trace.ops["peer"].tolist() == [0] * 8


def test_sweep(guest):
    frame = ucxlab.load_results(guest("sweep")[0]).frame.set_index("workload")
    assert frame["status"].tolist() == ["ok"] * 3, frame["message"].tolist()
    assert (frame["carried_by"] == "rc_verbs").all()
    assert frame.loc["put_bandwidth", "put_zcopy"] == frame.loc["uct_get_latency", "get_zcopy"] == 1


def test_selftest(guest):
    passed = re.findall(r"^pass +(\w+)/rxe0:1 +(\w+)", guest("selftest")[1], re.MULTILINE)
    assert {("rc_verbs", f"{op}_zcopy") for op in ("am", "put", "get")} <= set(passed)
    assert {("rc_verbs", "ucp_tag"), ("ud_verbs", "am_zcopy"), ("ud_verbs", "ucp_tag")} <= set(passed)


def test_info_warns_that_the_wheel_cannot_use_the_device(guest):
    assert "cannot use: rxe0. The wheel has no verbs" in json.loads(guest("wheel")[1])["warnings"][0]

"""The paths that no local transport reaches, against the test double in double.c."""

from pathlib import Path

import pytest
from support import run_python
from support.programs import rows, totals
from support.ucx_builds import build, compile_c

import ucxlab


@pytest.fixture(scope="module")
def double():
    headers = build().prefix / "include"
    return compile_c("cc", Path(__file__).with_name("double.c"), "-isystem", headers, "-shared", "-fPIC")


@pytest.fixture
def drive(double, tmp_path):
    """Gives the trace and what the program saw, having checked that it sees the same untraced."""

    def run(scenario, compare=True):
        call = f"ctypes.CDLL({str(double)!r}).drive({scenario.encode()!r})"
        setup = "import ctypes, sys; from ucxlab.trace.record.recording import Recording"
        seen = run_python(f"{setup}\nwith Recording(sys.argv[1]): {call}", tmp_path).stdout
        assert not compare or seen == run_python(f"import ctypes; {call}").stdout
        return ucxlab.load(tmp_path), seen.splitlines()

    return run


def test_tag_offload(drive):
    trace, seen = drive("tags")
    assert seen.count("completed 0 0") == 2
    assert totals(trace.counts, "transport", "device", "op", "method") == {
        ("double", "card:1", "tag", "short"): (1, 10),
        ("double", "card:1", "tag", "bcopy"): (1, 20),
        ("double", "card:1", "tag", "zcopy"): (3, 9300),
    }
    transfers = trace.transfers
    assert rows(transfers, "kind", "nbytes", "status") == [
        ("rts", 4000, "Request canceled"),
        ("rts", 5000, "ok"),
        ("eager", 10, "ok"),
        ("eager", 20, "ok"),
        ("eager", 300, "ok"),
    ]
    assert (transfers.end_ns > transfers.posted_ns).tolist() == [True, True, False, False, True]


def test_a_shared_completion_out_of_order_and_with_errors(drive):
    trace, seen = drive("shared")
    assert seen[-2:] == ["one to go", "completed 0 -3"]
    assert rows(trace.counts, "count", "nbytes", "no_resource") == [(3, 12, 2)]
    assert rows(trace.transfers.sort_values("end_ns"), "nbytes", "status") == [
        (5, "Input/output error"),
        (3, "ok"),
        (4, "Request canceled"),
    ]


def test_zcopy_that_completes_at_once_is_not_made_to_wait(drive):
    trace, seen = drive("at once")
    assert seen == ["returned 0"] * 3
    assert (trace.transfers.end_ns == trace.transfers.posted_ns).tolist() == [True] * 3


def test_without_a_completion_only_the_first_end_is_unseen(drive):
    transfers = drive("no completion")[0].transfers
    assert rows(transfers.assign(late=transfers.end_ns > transfers.posted_ns), "status", "late") == [
        (None, None),
        ("ok", True),
        ("ok", True),
    ]


def test_scatter_gather_put(drive):
    assert rows(drive("gather")[0].transfers, "op", "method", "nbytes", "status") == [
        ("put", "zcopy", 230, "ok"),
        ("get", "zcopy", 57, "ok"),
    ]


def test_sizes_and_times_beyond_32_bits(drive):
    (transfer,) = drive("huge", compare=False)[0].transfers.itertuples()
    assert transfer.nbytes == 5 << 30
    assert transfer.end_ns - transfer.posted_ns >= 5 * 10**9

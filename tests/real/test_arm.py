"""Traces written by emulated aarch64 processes and read here."""

import pytest
from support.arm import Arm
from support.programs import QUICK_START, assert_whole, reports, rows, tally, totals, traced

MIB, PAUSE_NS = 1 << 20, 20_000_000


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return Arm(tmp_path_factory.mktemp("arm"))


# With thresholds set, since UCX otherwise chooses by its estimates for the processor that it believes it is on.
@pytest.mark.parametrize(
    ("transport", "ranks", "rendezvous", "large"),
    [
        ("self", 1, "64k", "rndv/rkey_ptr"),
        ("posix", 2, "64k", "rndv/am/bcopy"),
        ("tcp", 2, "inf", "egr/multi/zcopy"),
    ],
)
def test_counts_protocols_and_pairs(arm, tmp_path, transport, ranks, rendezvous, large):
    command = [*arm.command("traffic.c"), ranks, "tag", 10, 8, 2 * MIB]
    settings = {"UCX_TLS": transport, "UCX_ZCOPY_THRESH": "64k", "UCX_RNDV_THRESH": rendezvous}
    run = traced(tmp_path, *command, env=QUICK_START | settings)
    trace = run.trace
    assert_whole(trace, ranks)
    assert set(trace.processes.ucx_version) == {"1.22.0"}

    messages = trace.messages.sort_values("send_op")
    assert tally(messages, "nbytes", "protocol", "transport") == {
        (8, "egr/short", transport): 10,
        (2 * MIB, large, transport): 10,
    }
    assert {(run.ranks[a], run.ranks[b]) for a, b in rows(messages, "sender", "receiver")} == {(0, ranks - 1)}
    assert messages.recv_op.is_monotonic_increasing
    small = trace.transfers[trace.transfers.op_id.isin(messages.send_op[messages.nbytes == 8])]
    assert totals(small.assign(count=1), "op", "method") == {("am", "short"): (10, 10 * (8 + 8))}


def test_the_counter_agrees_with_the_programs_own_clock(arm, tmp_path):
    run = traced(tmp_path, *arm.command("control.c"), env=QUICK_START | {"UCX_TLS": "tcp"})
    # The header names the clock.
    assert [b"\0counter " in file.read_bytes()[:4096] for file in run.trace.path.glob("*.ucxtrace")] == [
        True
    ] * 2
    close = run.trace.control.query("call == 'ep_close'").iloc[0]
    assert PAUSE_NS <= close.end_ns - close.start_ns <= reports(run.output, "close").took_ns[0]


@pytest.mark.parametrize("workers", ["own", "shared"])
def test_threads(arm, tmp_path, workers):
    rounds = 20
    run = traced(tmp_path, *arm.command("threads.c"), workers, rounds, env=QUICK_START | {"UCX_TLS": "self"})
    assert_whole(run.trace, processes=1)
    ops, messages = run.trace.ops, run.trace.messages
    assert list(tally(ops, "thread", "tag", "op").values()) == [rounds * 50] * 8
    sent = ops[ops.op == "tag_send"].groupby("tag").nbytes.sum()
    assert sent.tolist() == reports(run.output, "thread").sent_bytes.tolist()

    # Each thread has one tag, so its n-th receive takes its n-th send.
    turn = ops.sort_values("op_id").groupby(["tag", "op"], observed=True).cumcount()
    name = (ops.tag.astype("int64") * len(ops) + turn).set_axis(ops.op_id)
    assert len(messages) == 4 * rounds * 50
    assert name[messages.send_op].tolist() == name[messages.recv_op].tolist()

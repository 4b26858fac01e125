"""Four threads and a million operations, in a program that checks its statuses, callbacks and payloads."""

import pytest
from support.programs import QUICK_START, assert_whole, reports, rows, story, tally, traced, untraced
from support.ucx_builds import build

ROUNDS = 2500
MESSAGES = ROUNDS * 50


@pytest.mark.parametrize(("version", "workers"), [("1.22", "own"), ("1.22", "shared"), ("1.13", "shared")])
def test_same_behaviour_and_no_event_lost(tmp_path, version, workers):
    ucx = build(version)
    command, env = [ucx.compile("threads.c"), workers, ROUNDS], ucx.env | QUICK_START | {"UCX_TLS": "self"}
    run = traced(tmp_path, *command, env=env)
    assert story(run.output) == story(untraced(*command, env=env))
    assert_whole(run.trace, processes=1)

    ops, threads = run.trace.ops, reports(run.output, "thread")
    assert len(ops) == 1_000_000
    expected = {}
    for tag, truncated in rows(threads, "tag", "truncated"):
        expected[tag, "tag_send", "ok"] = MESSAGES
        expected[tag, "tag_recv", "ok"] = MESSAGES - truncated
        expected[tag, "tag_recv", "Message truncated"] = truncated
    assert tally(ops, "tag", "op", "status") == expected
    assert ops[ops.op == "tag_send"].groupby("tag").nbytes.sum().tolist() == threads.sent_bytes.tolist()
    assert list(tally(ops, "thread", "tag").values()) == [2 * MESSAGES] * 4

    # Each thread has one tag, so its n-th receive takes its n-th send.
    turn = ops.sort_values("start_ns", kind="stable").groupby(["tag", "op"], observed=True).cumcount()
    name = (ops.tag.astype("int64") * MESSAGES + turn).set_axis(ops.op_id)
    messages = run.trace.messages
    assert len(messages) == 4 * MESSAGES
    assert (name[messages.send_op].to_numpy() == name[messages.recv_op].to_numpy()).all()

"""Checksums that Dask's processes log of every payload confirm the pairs of a shuffle."""

import sys

import pandas as pd
from support.programs import rows, traced
from support.ucx_builds import PROGRAMS, dask_environment


def test_a_shuffle_pairs_every_message_that_was_received(tmp_path):
    env = dask_environment()
    trace = traced(tmp_path, sys.executable, PROGRAMS / "dask_shuffle.py", tmp_path, 100_000, env=env).trace
    keys = ["pid", "op", "tag"]
    logged = pd.concat(
        pd.read_csv(log, names=[*keys, "checksum"], dtype={"tag": str})
        for log in tmp_path.glob("*.log")
        if log.stat().st_size
    )
    ops = trace.ops[trace.ops.op.isin(["tag_send", "tag_recv"])]
    ops = ops.assign(pid=ops.process.map(trace.processes.pid)).astype({"pid": int, "op": str, "tag": str})
    # Each direction of a connection has a tag of its own, and Dask makes its calls on it one by one.
    ops, logged = (each.assign(turn=each.groupby(keys).cumcount()) for each in (ops, logged))
    truth = ops.merge(logged, on=[*keys, "turn"]).set_index("op_id")

    received = truth.index[truth.op == "tag_recv"]
    messages = trace.messages.set_index("recv_op").loc[received]
    assert len(received) == (logged.op == "tag_recv").sum() > 500
    assert rows(truth.loc[messages.send_op], "tag", "turn", "checksum") == rows(
        truth.loc[received], "tag", "turn", "checksum"
    )
    # A worker talks to its own listener too, and both of its ends then have the same name.
    assert (messages.sender == messages.receiver).sum() > 50
    assert trace.ops.peer[trace.ops.op == "tag_send"].notna().all()

"""What Perfetto's own trace processor finds in our export."""

from collections import Counter

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace as Packets
from support import run_cli
from support.datasets import made_up_trace
from support.perfetto import query

import ucxlab
from ucxlab.formats import protobuf

PROBLEMS = "select name, value from stats where value > 0 and severity != 'info'"
SLICES = """
    select category, slice.name, pid, ts, dur, extract_arg(slice.arg_set_id, 'debug.op_id') as op_id
    from slice join process_track on track_id = process_track.id join process using (upid)
"""
FLOWS = """
    select extract_arg(a.arg_set_id, 'debug.op_id') as send,
        extract_arg(b.arg_set_id, 'debug.op_id') as receive
    from flow join slice a on slice_out = a.id join slice b on slice_in = b.id
"""


def slices_of(trace, category, name):
    pids = trace.processes.set_index("process").pid
    return Counter(
        (
            *(category, name(row), pids[row.process], row.start_ns),
            -1 if pd.isna(row.end_ns) else row.end_ns - row.start_ns,
            None if pd.isna(row.op_id) else row.op_id,
        )
        for row in trace.frame(category).itertuples()
    )


def found(rows, category):
    return Counter(row for row in rows if row[0] == category)


def test_every_slice_and_flow_of_an_mpi_run(ring, tmp_path):
    run_cli("export", ring.path, "--to", "perfetto", "-o", tmp_path / "out")
    got = query(tmp_path / "out", problems=PROBLEMS, slices=SLICES, flows=FLOWS)
    assert got["problems"] == []
    assert found(got["slices"], "ops") == slices_of(ring, "ops", lambda row: row.op)
    assert found(got["slices"], "transfers") == slices_of(
        ring, "transfers", lambda row: f"{row.op} {row.method}"
    )
    assert len(got["flows"]) >= 30
    assert sorted(got["flows"]) == sorted(ring.messages[["send_op", "recv_op"]].itertuples(index=False))


def test_segments(tmp_path):
    data = np.ones(1 << 21, "u1")
    with ucxlab.Context({"TLS": "self", "RKEY_PTR_SEG_SIZE": "64k"}) as context:
        worker = context.worker()
        endpoint = worker.connect(worker.address)
        with ucxlab.record() as trace:
            receive = worker.tag_recv(data.copy(), tag=7)
            endpoint.tag_send(data, tag=7).wait()
            receive.wait()
    got = query(ucxlab.export(trace, tmp_path / "out", "perfetto"), slices=SLICES, flows=FLOWS)
    assert found(got["slices"], "segments") == slices_of(trace, "segments", lambda row: "segment")
    assert (found(got["slices"], "segments").total(), len(got["flows"])) == (32, 1)


def test_slices_that_overlap_touch_take_no_time_or_never_end(tmp_path):
    random, count = np.random.default_rng(1), 70_000
    starts = random.integers(0, 20_000, count)
    ends = pd.array(starts + random.integers(0, 10, count), "Int64")
    ends[::1000] = None
    trace = made_up_trace(
        processes={"process": [0, 1], "pid": [70, 71]},
        ops={
            "op_id": range(count),
            "process": np.arange(count) * 2 // count,
            "op": ["put"] * count,
            "start_ns": starts,
            "end_ns": ends,
        },
    )
    got = query(ucxlab.export(trace, tmp_path / "out", "perfetto"), problems=PROBLEMS, slices=SLICES)
    assert got["problems"] == []
    assert Counter(got["slices"]) == slices_of(trace, "ops", lambda row: "put")


def test_two_hosts_with_one_pid_and_a_clock_that_runs_behind(tmp_path):
    trace = made_up_trace(
        processes={"process": [0, 1], "pid": [7, 7], "host": ["a", "b"], "rank": [0, None]},
        ops={
            "op_id": [0, 1],
            "process": [0, 1],
            "op": ["tag_send", "tag_recv"],
            "tag": [2**64 - 1, None],
            "start_ns": [10, -100],
            "end_ns": [20, 30],
        },
        messages={"send_op": [0, 0], "recv_op": [1, 99]},
        unexpected={"process": [1, 1], "worker": [3, 3], "time_ns": [5, 6], "depth": [1, 0]},
    )
    got = query(
        ucxlab.export(trace, tmp_path / "out", "perfetto"),
        slices=SLICES + " order by ts",
        flows=FLOWS,
        names="select name from process where name is not null order by pid",
        tags="select printf('%x', int_value) as tag from args where key = 'debug.tag'",
        queue="select ts, value from counter order by ts",
    )
    assert got == {
        "slices": [
            ("ops", "tag_recv", 2, 0, 130, 1),
            ("ops", "tag_send", 1, 110, 10, 0),
            ("messages", "received", 2, 130, 0, 1),
        ],
        "flows": [(0, 1)],
        "names": [("process 0, rank 0 on a",), ("process 1 on b",)],
        "tags": [("ffffffffffffffff",)],
        "queue": [(105, 1), (106, 0)],
    }


@given(
    st.lists(st.tuples(st.none() | st.integers(0, 2**64 - 1), st.none() | st.text(max_size=200)), min_size=1)
)
def test_the_encoder_writes_what_the_protobuf_library_does(rows):
    numbers, names = (
        pd.array([row[0] for row in rows], "UInt64"),
        pd.array([row[1] for row in rows], "string"),
    )
    event = protobuf.message(11, protobuf.text(23, names), protobuf.fixed64(47, numbers))
    ours = protobuf.contents(protobuf.message(1, protobuf.integer(8, numbers), event))
    theirs = [
        {"timestamp": number, "track_event": {"name": name, "flow_ids": [] if number is None else [number]}}
        for number, name in rows
    ]
    assert ours.to_pybytes() == Packets(packet=theirs).SerializeToString()


PARENTS = """
    select a.category, a.name, b.name as parent, a.ts, a.dur
    from slice a left join slice b on a.parent_id = b.id where a.category not in ('coverage', 'messages')
"""


def test_a_region_holds_a_call_its_operation_and_that_its_transfer(tmp_path):
    trace = made_up_trace(
        processes={"process": [0], "pid": [7]},
        regions={
            "thread": [1] * 3,
            "name": ["step", "halo", "crosses"],
            "start_ns": [0, 0, 80],
            "end_ns": [100, 60, 120],
        },
        calls={
            "thread": [1] * 3,
            "name": ["MPI_Send", "MPI_Isend", "MPI_Wait"],
            "start_ns": [0, 31, 60],
            "end_ns": [30, 40, 100],
        },
        ops={
            "op_id": [0, 1],
            "thread": [1, 1],
            "op": ["tag_send", "put"],
            "start_ns": [5, 35],
            "end_ns": [30, 90],
        },
        transfers={
            "op_id": [0, 1, None],
            "op": ["am", "put", "get"],
            "start_ns": [5, 70, 72],
            "end_ns": [30, 80, 74],
        },
    )
    got = query(ucxlab.export(trace, tmp_path / "out", "perfetto"), problems=PROBLEMS, parents=PARENTS)
    assert got["problems"] == []
    assert set(got["parents"]) == {
        ("regions", "step", None, 0, 100),
        ("regions", "halo", "step", 0, 60),
        ("regions", "crosses", None, 80, 40),
        ("calls", "MPI_Send", "halo", 0, 30),
        ("calls", "MPI_Isend", "halo", 31, 9),
        ("calls", "MPI_Wait", "step", 60, 40),
        ("ops", "tag_send", "MPI_Send", 5, 25),
        ("ops", "put", None, 35, 55),
        ("transfers", "am", "tag_send", 5, 25),
        ("transfers", "put", "MPI_Wait", 70, 10),
        ("transfers", "get", None, 72, 2),
    }


def test_nesting_keeps_every_time_however_slices_touch_and_cross(tmp_path):
    random, count = np.random.default_rng(2), 1500

    def spans(longest):
        starts = random.integers(0, 6000, count)
        return {
            "thread": starts % 2,
            "start_ns": starts,
            "end_ns": starts + random.integers(0, longest, count),
        }

    named = {"name": ["x"] * count}
    ops = {"op_id": range(count), "op": ["x"] * count, **spans(4)}
    trace = made_up_trace(
        processes={"process": [0]},
        regions={key: values[:200] for key, values in (named | spans(90)).items()},
        calls=named | spans(12),
        ops=ops,
        transfers=ops | {"end_ns": np.maximum(ops["start_ns"], ops["end_ns"] - random.integers(0, 2, count))},
    )
    got = query(ucxlab.export(trace, tmp_path / "out", "perfetto"), problems=PROBLEMS, parents=PARENTS)
    assert got["problems"] == []
    for name in ("regions", "calls", "ops", "transfers"):
        frame, slices = trace.frame(name), [row for row in got["parents"] if row[0] == name]
        assert Counter(row[3:] for row in slices) == Counter(
            zip(frame.start_ns, frame.end_ns - frame.start_ns, strict=True)
        )
        assert any(row[2] for row in slices)

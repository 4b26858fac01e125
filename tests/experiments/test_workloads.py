"""Every built-in workload runs on real UCX, checks its payload, and is traced as UCX is known to behave."""

import pandas as pd
import pytest
from support import run_python
from support.sweeps import quick
from support.ucx_builds import build

import ucxlab
from ucxlab.experiments.run.runner import Runner
from ucxlab.experiments.spec import transports
from ucxlab.experiments.spec.arguments import make_spec
from ucxlab.experiments.spec.plan import points_of
from ucxlab.experiments.spec.workloads import BUILTIN
from ucxlab.experiments.worker import overlap

UCP = [
    name
    for name, workload in BUILTIN.items()
    if workload.layer == "ucp" and not workload.group and name != "tag_overlap"
]
UCT = [name for name in BUILTIN if name.startswith("uct_")]
ZCOPY = ["am_zcopy", "put_zcopy", "get_zcopy", "rkey_ptr_segments"]


def assert_all_ok(frame):
    assert len(frame) and frame.loc[frame["status"] != "ok"].to_dict("records") == []
    assert (frame["ns_per_op"] > 0).all() and frame["message"].isna().all()


@pytest.mark.parametrize("transport", transports.LOCAL)
def test_every_ucp_workload_delivers_its_payload(transport):
    frame = quick(workloads=UCP, transports=transport, sizes=[8, 100_003]).frame
    too_wide = frame["workload"].str.startswith("atomic") & (frame["nbytes"] > 8)
    assert_all_ok(frame[~too_wide])
    assert set(frame.loc[too_wide, "message"]) == {"Atomics work on 4 or 8 bytes."}


@pytest.mark.parametrize("transport", ["self", "cma", "tcp"])
def test_buffer_origins_iov_and_window(transport):
    frame = quick(
        workloads=["tag_latency", "am_bandwidth", "stream_bibandwidth", "put_latency", "get_bandwidth"],
        transports=transport,
        sizes=[64, 300_001],
        buffers=["malloc", "ucx", "malloc-fresh", "ucx-fresh"],
        iov=[1, 3],
        window=3,
    ).frame
    scattered_rma = frame["workload"].str.match("put|get") & (frame["iov"] == 3)
    assert_all_ok(frame[~scattered_rma])
    assert set(frame.loc[scattered_rma, "status"]) == {"unsupported"}


def test_fresh_buffers_that_would_fill_the_memory_are_refused():
    row = quick(sizes="1M", buffers="malloc-fresh", iterations=10**8).frame.iloc[0]
    assert row["status"] == "unsupported" and "95.4 TiB" in row["message"]


def test_overlap_is_timed_three_ways_and_traced_as_an_exchange():
    results = quick(workloads=["overlap", "tag_latency"], transports=["cma", "self"], sizes="1M", trace=True)
    rows = results.summary()
    assert rows["status"].tolist() == ["ok", "unsupported", "ok", "ok"]
    row = rows.iloc[0]
    hidden = 1 + (row["compute_ns"] - row["combined_ns"]) / row["ns_per_op"]
    assert row["overlap"] == pytest.approx(min(max(hidden, 0), 1)) and rows["overlap"][1:].isna().all()
    assert (row["protocol"], row["get_zcopy"]) == ("rndv/get/zcopy", 1)
    assert results.trace(0).messages["sender"].value_counts().tolist() == [10, 10]


@pytest.mark.parametrize(("exposed_ns", "share"), [(0, 1), (250, 0.75), (1000, 0), (1500, 0)])
def test_the_overlap_of_a_model_network(exposed_ns, share):
    def time(iterations, work, transfer):
        return 2 * work + (exposed_ns if work else 1000) * transfer

    report = overlap.measure(time, 10, lambda value: [value])
    assert (report["ns_per_op"], report["compute_ns"], report["overlap"]) == (1000, 1000, share)


def test_the_usual_timeout_has_room_for_the_three_loops_of_overlap():
    spec = make_spec({"workloads": "overlap", "transports": "tcp", "sizes": 8, "duration": 600})
    runner = Runner(spec, points := points_of(spec), None, {}, None, None)
    assert runner._timeout(points[0]) > 2 * 4 * spec.duration


def test_empty_messages():
    frame = quick(workloads=["tag_latency", "am_bandwidth", "put_latency"], sizes=0).frame
    assert frame["status"].tolist() == ["ok", "ok", "unsupported"]


def test_uct_workloads_run_exactly_where_the_transport_offers_the_call():
    results = quick(workloads=UCT, transports=transports.LOCAL, sizes=[64, 20_000], trace=True)
    offered = ucxlab.transports().drop_duplicates("transport").set_index("transport")
    for row in results.frame.to_dict("records"):
        op = BUILTIN[row["workload"]].op
        call = f"{op}_{row['method']}"
        largest = offered.loc[row["transport"], f"{call}_max_bytes"]
        if pd.isna(largest) or largest < row["nbytes"]:
            assert row["status"] == "unsupported" and call in row["message"]
        else:
            assert row["status"] == "ok", row
            assert (row[call], row["protocol"]) == (1, f"{op}/{row['method']}"), row
            assert row["carried_by"] == row["transport"]


@pytest.fixture(scope="module")
def traced():
    return quick(
        workloads=["tag_latency", "tag_bandwidth", "tag_bibandwidth", "put_bandwidth", "get_latency"],
        transports=["self", "cma", "tcp"],
        sizes=["4k", "2M"],
        window=4,
        repeats=2,
        trace=True,
    )


@pytest.mark.parametrize(
    ("workload", "transport", "nbytes", "protocol", "carried_by", "counts"),
    [
        ("tag_latency", "self", 2 << 20, "rndv/rkey_ptr", "self", [0, 0, 0, 4]),
        ("tag_latency", "cma", 2 << 20, "rndv/get/zcopy", "cma", [0, 0, 1, 0]),
        ("tag_bandwidth", "cma", 2 << 20, "rndv/get/zcopy", "cma", [0, 0, 1, 0]),
        ("tag_bibandwidth", "cma", 2 << 20, "rndv/get/zcopy", "cma", [0, 0, 1, 0]),
        ("tag_latency", "cma", 4096, "egr/single/bcopy", "posix", [0, 0, 0, 0]),
        ("put_bandwidth", "cma", 2 << 20, "put/offload/zcopy", "cma", [0, 1, 0, 0]),
        ("get_latency", "cma", 2 << 20, "get/zcopy", "cma", [0, 0, 1, 0]),
        ("tag_latency", "tcp", 4096, "egr/single/zcopy", "tcp", [1, 0, 0, 0]),
        ("put_bandwidth", "tcp", 2 << 20, "put/offload/zcopy", "tcp", [0, 1, 0, 0]),
    ],
)
def test_rows_say_what_ucx_did(traced, workload, transport, nbytes, protocol, carried_by, counts):
    for table in (traced.frame, traced.summary()):
        rows = table.query("workload == @workload and transport == @transport and nbytes == @nbytes")
        assert_all_ok(rows)
        assert rows[ZCOPY].to_numpy().tolist() == [counts] * len(rows)
        assert (set(rows["protocol"]), set(rows["carried_by"])) == ({protocol}, {carried_by})


def test_a_points_trace_holds_its_traffic_and_no_set_up(traced):
    trace = traced.trace(workload="TAG_latency", transport="tcp", nbytes="4 KiB")
    assert trace.ops["op"].value_counts().loc[lambda counts: counts > 0].to_dict() == {
        "tag_send": 20,
        "tag_recv": 20,
    }
    assert set(trace.transfers["kind"]) == {"eager"} and len(trace.processes) == 2
    with pytest.raises(ucxlab.Error, match="also giving transport, nbytes"):
        traced.trace(workload="tag_latency")


def test_figures_agree_with_each_other(traced):
    frame = traced.frame
    assert frame["bytes_per_s"].tolist() == pytest.approx(
        (frame["nbytes"] / frame["ns_per_op"] * 1e9).tolist()
    )
    ordered = (frame["p50_ns"] <= frame["p90_ns"]) & (frame["p90_ns"] <= frame["p99_ns"])
    assert (
        ordered.tolist()
        == frame["p50_ns"].notna().tolist()
        == frame["workload"].str.endswith("latency").tolist()
    )


def test_a_latency_workload_finishes_each_operation_before_the_next(traced):
    ops = traced.trace(workload="get_latency", transport="cma", nbytes="2M").ops
    assert len(ops) == 10 and (ops["end_ns"].to_numpy()[:-1] <= ops["start_ns"].to_numpy()[1:]).all()


def test_settings_reach_ucx_and_are_kept(monkeypatch):
    monkeypatch.setenv("UCX_RNDV_PERF_DIFF", "2")
    monkeypatch.setenv("UCX_TLS", "tcp")
    results = quick(
        transports="self", sizes="2M", config={"ucx_rkey_ptr_seg_size": ["64 KiB", "1m"]}, trace=True
    )
    assert results.frame["rkey_ptr_segments"].tolist() == [32, 2]
    settings = results.settings(RKEY_PTR_SEG_SIZE="64k")
    assert (settings["RKEY_PTR_SEG_SIZE"], settings["TLS"]) == ("65536", "self")
    assert float(settings["RNDV_PERF_DIFF"]) == 2 and len(settings) > 100
    assert results.meta["machine"]["kernel"] and results.meta["builds"]["default"]["version"].startswith("1.")


def test_what_was_not_traced_is_null():
    results = quick()
    assert results.frame[[*ZCOPY, "protocol", "carried_by"]].isna().all(axis=None)
    with pytest.raises(ucxlab.Error, match="trace=True"):
        results.trace()


def test_two_builds_in_one_sweep():
    builds = {"old": build("1.13").prefix, "new": "default"}
    results = quick(workloads=["tag_latency", "uct_am_latency"], method="bcopy", ucx=builds, trace=True)
    assert_all_ok(results.frame)
    versions = [
        results.trace(workload="tag_latency", ucx=name).processes["ucx_version"][0] for name in builds
    ]
    assert versions == [results.meta["builds"][name]["version"] for name in builds]
    assert versions[0] == "1.13.1" != versions[1]


def test_hardware_that_is_absent_gives_unsupported_rows():
    present = set(ucxlab.transports()["transport"])
    if present & {"rocm_copy", "dc_mlx5"}:
        pytest.skip("this machine has the hardware")
    frame = quick(transports=["posix", "dc_mlx5"], memory=["host", "rocm"], repeats=2).frame
    assert frame["status"].tolist() == ["ok"] * 2 + ["unsupported"] * 6
    assert "rocm" in frame["message"][2] and "dc_mlx5" in frame["message"][4]


IN_ONE_PROCESS = """
    import os, sys
    from ucxlab.experiments.worker.channel import Failure
    from ucxlab.experiments.worker import buffers, builtin, links
    from ucxlab.experiments.worker.communicator import Communicator
    from ucxlab.experiments.spec.workloads import BUILTIN

    def comm(transport):
        os.environ["UCX_TLS"] = transport
        job = {"transport": transport, "memory": "host", "environment": {"UCX_TLS": transport}}
        return Communicator(job | {"duration": 0.001, "iterations": None, "traced": False}, None, 0, 1)
"""


def test_a_damaged_payload_is_noticed_and_workers_import_nothing_heavy():
    done = run_python(
        IN_ONE_PROCESS
        + """
    from ucxlab.experiments.worker import command, function, survey
    import ucxlab.experiments.worker.__main__, ucxlab.trace.record.recording
    fill = buffers.Buffer.fill
    buffers.Buffer.fill = lambda self, data: fill(self, data[:70] + bytes(1) + data[71:])
    try:
        builtin.measure(comm("self"), {"workload": "put_bandwidth", "nbytes": 100})
    except Failure as failure:
        print(failure.status, failure, sys.modules.keys() & {"numpy", "pandas", "pydantic"})
    """
    )
    assert done.stdout == "corrupt The payload arrived damaged, from byte 70 on. set()\n"


def test_device_buffers_are_filled_and_read_through_ucx():
    """Host memory stands in for a GPU's here."""
    run_python(
        IN_ONE_PROCESS
        + """
    for transport, workload in ("self", "tag_latency"), ("cma", "uct_put_bandwidth"):
        link = links.connect(comm(transport), BUILTIN[workload])
        buffer = buffers.Buffer(link, 5000, 2, "host", allocate=True, register=False)
        buffer.on_host = False
        buffer.fill(buffers.pattern(5000))
        assert buffer.read() == buffers.pattern(5000) == buffer.memory.view[8192 : 8192 + 5000]
    """
    )

"""Workloads on many processes send what their names say, to whom they say."""

import os

import pandas as pd
import pytest
from support.sweeps import quick

import ucxlab
from ucxlab.experiments import SweepWarning
from ucxlab.experiments.results.text import summary_text
from ucxlab.experiments.run.sweep import warn_about
from ucxlab.experiments.spec.arguments import make_spec
from ucxlab.experiments.spec.plan import points_of
from ucxlab.experiments.worker.host import choose_cpus

ROUTES = {
    "incast_bandwidth": {(1, 0), (2, 0), (3, 0)},
    "alltoall_bandwidth": {(a, b) for a in range(4) for b in range(4) if a != b},
    "ring_bandwidth": {(0, 1), (1, 2), (2, 3), (3, 0)},
    "pairs_bandwidth": {(0, 2), (1, 3)},
}
NAMES = ["incast", "all-to-all", "Ring", "many pairs"]


@pytest.fixture(scope="module")
def four():
    """All on one CPU."""
    cpus = [min(os.sched_getaffinity(0))] * 4
    return quick(workloads=NAMES, transports="cma", sizes="1M", iterations=3, trace=True, cpus=cpus)


@pytest.mark.parametrize("workload", ROUTES)
def test_the_trace_has_ten_messages_on_each_route(four, workload):
    trace = four.trace(workload=workload)
    messages = trace.messages
    assert set(messages["nbytes"]) == {1 << 20} and len(trace.processes) == 4
    sent = messages.groupby(["sender", "receiver"]).size()
    # A sender's rank is its tag. Who only receives has none, and stands for the rank that is left.
    rank_of = dict(zip(messages["sender"], messages["tag"], strict=True))
    silent = {0: 2, 1: 3} if workload == "pairs_bandwidth" else dict.fromkeys(range(4), 0)
    routes = {(rank_of[a], rank_of[b] if b in rank_of else silent[rank_of[a]]) for a, b in sent.index}
    assert routes == ROUTES[workload] and sent.tolist() == [10] * len(routes)
    assert messages["receiver"].nunique() == len({target for _, target in routes})


def test_the_figures_are_of_all_messages_together(four):
    rows = four.summary()
    assert rows["workload"].tolist() == list(ROUTES) and set(rows["processes"]) == {4}
    assert rows["get_zcopy"].tolist() == [1] * 4 and set(rows["protocol"]) == {"rndv/get/zcopy"}
    assert (rows["round_ns"] / rows["ns_per_op"]).tolist() == pytest.approx([3, 12, 4, 2])
    assert (rows["messages_per_s"] * rows["ns_per_op"]).tolist() == pytest.approx([1e9] * 4)
    assert (rows["bytes_per_s"] / rows["messages_per_s"]).tolist() == pytest.approx([1 << 20] * 4)


def test_sharing_cores_is_said_and_exported(four, tmp_path):
    assert (four.frame["processes_per_core"] >= 4).all()
    with pytest.warns(SweepWarning, match="More processes than cores: at 4 of 4"):
        warn_about(four)
    assert "! marks a time taken with more processes than cores" in summary_text(four)
    for storage in ("parquet", "csv"):
        exported = ucxlab.export(four, tmp_path / storage, to=storage, anonymize=True)
        pd.testing.assert_frame_equal(ucxlab.load_results(exported).summary(), four.summary())


def test_payloads_arrive_with_any_count_size_and_window():
    frame = quick(
        workloads=NAMES,
        transports="tcp",
        sizes=[0, 8, 300_001],
        processes=[2, 3],
        window=[1, 3],
        iterations=4,
    ).frame
    odd = (frame["workload"] == "pairs_bandwidth") & (frame["processes"] == 3)
    assert frame["status"][~odd].tolist() == ["ok"] * 42
    assert set(frame["message"][odd]) == {"Pairs need an even number of processes."}


def test_a_payload_meant_for_another_rank_is_noticed():
    def swapped(side, processes):
        from ucxlab.experiments.spec.workloads import BUILTIN
        from ucxlab.experiments.worker import groups

        member = groups._Member(
            side._link.comm, BUILTIN["alltoall_bandwidth"], [[1, 2], [2, 0], [0, 1]], 64, 1
        )
        if side.rank == 1:
            member._slot(member._send, 0)[:] = member._payload(1, 0)
        member.verify()
        side.exchange()

    row = quick(workloads=swapped, processes=3).frame.iloc[0]
    assert row["status"] == "corrupt" and "from rank 1 to rank 2" in row["message"]


def test_an_incast_takes_messages_as_they_come_and_waits_for_no_sender_by_name():
    def one_is_silent(side, processes):
        from ucxlab.experiments.spec.workloads import BUILTIN
        from ucxlab.experiments.worker import groups

        member = groups._Member(side._link.comm, BUILTIN["incast_bandwidth"], [[], [0], [0]], 64, 1)
        member.run([50, 0, 100][side.rank], barrier=True)
        member.link.exchange()
        member.verify()
        for _ in side.loop():
            pass

    assert quick(workloads=one_is_silent, processes=3, timeout=30).frame["status"].tolist() == ["ok"]


def test_a_function_for_many_processes_is_not_timed_on_one():
    row = quick(workloads=lambda side, processes: list(side.loop()), transports="self").frame.iloc[0]
    assert row["status"] == "unsupported" and "needs 4 processes" in row["message"]


def test_a_function_runs_on_many_processes():
    def ring(side, processes):
        ranks = [bytes([rank]) for rank in range(processes)]
        assert side.gather(ranks[side.rank]) == ranks and side.rank not in side.eps
        assert side.exchange(ranks[side.rank]) == ranks[(side.rank + 1) % 3] and len(side.eps) == 2
        inbox = bytearray(1)
        for _ in side.loop(operations=3):
            sent = side.ep.tag_send(ranks[side.rank])
            side.worker.tag_recv(inbox).wait()
            sent.wait()
            assert inbox == ranks[side.rank - 1]

    row = quick(workloads=ring, processes=3, sizes=1, iterations=2, trace=True).frame.iloc[0]
    assert (row["status"], row["am_short"]) == ("ok", 1)


def test_a_function_that_does_not_name_processes_stays_on_two():
    spec = make_spec({"workloads": [lambda side, **any_other: None, "ring"], "transports": "tcp", "sizes": 8})
    assert [point["processes"] for point in points_of(spec)] == [None, 4]


def test_each_process_gets_a_core_of_its_own_while_there_is_one():
    threads = [(cpu, f"core{cpu % 3}") for cpu in range(6)]
    here, there = ({"host": name, "cores": threads} for name in "ab")
    assert choose_cpus([here] * 7) == [1, 2, 0, 4, 5, 3, 1]
    assert choose_cpus([here, there] * 2) == [1, 1, 2, 2]

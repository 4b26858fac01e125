"""Profiles and their comparison, on made-up traces whose answers can be worked out by hand."""

import pytest
from support.datasets import made_up_trace
from support.programs import rows

import ucxlab
from ucxlab.analysis.profile import GROUPINGS
from ucxlab.analysis.profile.words import worded

MS = 1_000_000
KINDS = {"MPI_Init": "setup", "MPI_Send": "send", "MPI_Barrier": "collective", "MPI_Test": "test"}


def traced(calls, end, lines=(10, 20, 30), **more):
    """`calls` are (thread, name, site, region, start, end) of the one process. Site 2 calls the others."""
    columns = dict(
        zip(["thread", "name", "site", "region", "start_ns", "end_ns"], zip(*calls, strict=True), strict=True)
    )
    return made_up_trace(
        processes={"process": [0], "level": ["events"], "start_ns": [0], "end_ns": [end]},
        calls={
            **columns,
            "call_id": range(len(calls)),
            "kind": [KINDS[name] for name in columns["name"]],
            "count": [1] * len(calls),
            "nbytes": [8 if name == "MPI_Send" else None for name in columns["name"]],
        },
        sites={
            "site": [0, 1, 2],
            "function": ["f"] * 3,
            "file": ["/a/b.c"] * 3,
            "line": lines,
            "caller": [2, 2, None],
        },
        **more,
    )


@pytest.fixture(scope="module")
def trace():
    calls = [
        (1, "MPI_Init", 2, None, 0, 400),
        (1, "MPI_Send", 0, "inner", 500, 600),
        (2, "MPI_Send", 0, None, 550, 620),
        (1, "MPI_Barrier", 1, "outer", 800, None),
    ]
    regions = {
        "thread": [1, 1, 1],
        "name": ["outer", "inner", "quiet"],
        "depth": [0, 1, 1],
        "start_ns": [450, 480, 700],
        "end_ns": [None, 610, 750],
    }
    return traced(calls, 1000, regions=regions)


def test_by_site_a_hang_lasts_to_the_end_and_init_is_kept_apart(trace):
    assert rows(
        trace.profile(), "where", "name", "calls", "nbytes", "time_ns", "share", "setup_ns", "callers"
    ) == [
        ("f at b.c:20", "MPI_Barrier", 1, None, 200, 0.2, 0, "f at b.c:30"),
        ("f at b.c:10", "MPI_Send", 2, 16, 170, 0.17, 0, "f at b.c:30"),
        ("f at b.c:30", "MPI_Init", 1, None, 0, 0, 400, None),
    ]
    words = worded(trace.profile(), "site", 1)
    assert (list(words.texts["where"]), words.left_out) == (["f at b.c:20 ← f at b.c:30"], 1)


def test_threads_that_overlap_are_inside_once(trace):
    assert rows(trace.profile("process"), "time_ns", "inside_ns", "outside_ns", "setup_ns", "total_ns") == [
        (370, 320, 280, 400, 1000)
    ]


def test_a_region_does_not_hold_the_time_of_those_inside_it(trace):
    assert rows(trace.profile("region"), "region", "time_ns", "total_ns") == [
        ("outer", 200, 370),
        ("inner", 100, 130),
        (None, 70, None),
        ("quiet", 0, 50),
    ]


def test_without_polls_operations_share_the_time_that_they_are_open():
    old = made_up_trace(
        processes={"process": [0], "level": ["events"], "end_ns": [200]},
        workers={"worker": [0], "polls": [9]},
        ops={
            "op_id": [0, 1],
            "op": ["tag_recv", "tag_send"],
            "status": ["ok", "ok"],
            "start_ns": [0, 20],
            "end_ns": [100, 60],
        },
    )
    assert rows(old.profile("name"), "name", "time_ns", "transfer_ns", "estimated") == [
        ("tag_recv", 80, None, True),
        ("tag_send", 20, None, True),
    ]
    assert rows(old.profile("process"), "inside_ns", "outside_ns") == [(100, 100)]


@pytest.mark.parametrize("by", GROUPINGS)
@pytest.mark.parametrize("processes", [{}, {"process": [0], "level": ["counts"]}])
def test_no_times_give_no_rows_and_the_same_columns(trace, by, processes):
    nothing = made_up_trace(processes=processes)
    assert nothing.profile(by).empty and list(nothing.profile(by)) == list(trace.profile(by))
    assert ucxlab.diff(nothing, nothing, by=by).empty


def test_a_wrong_grouping_is_named(trace):
    with pytest.raises(ucxlab.Error, match="Did you mean 'region'"):
        trace.profile("regions")


def steps(work=MS, wait=MS, sends=1, polls=1, swapped=False):
    """Ten steps of work, sends, polls and a barrier. `swapped` numbers the sites the other way."""
    calls, now = [], 0
    for _ in range(10):
        now += work
        for name, site, took in (
            [("MPI_Send", 0, 10)] * sends + [("MPI_Test", 2, 10)] * polls + [("MPI_Barrier", 1, wait)]
        ):
            calls.append((1, name, 1 - site if swapped and site < 2 else site, None, now, now := now + took))
    return traced(calls, now, (20, 10, 30) if swapped else (10, 20, 30))


def changes(**changed):
    return rows(ucxlab.diff(steps(), steps(**changed)), "kind", "item", "a", "b")


def test_diff_leaves_out_what_the_scheduler_can_do():
    assert changes(wait=50 * MS, polls=5, work=3 * MS, swapped=True) == []
    both = ucxlab.diff(steps(), steps(wait=50 * MS, swapped=True), by="site")
    assert rows(both, "where", "time_a_ns", "time_b_ns", "ratio")[0] == ("f at b.c:20", 10 * MS, 500 * MS, 50)


def test_diff_lists_a_line_that_calls_more_often():
    assert changes(sends=2) == [
        ("site", "MPI_Send from f at b.c:10", "10 calls, 80 B, 100 ns", "20 calls, 160 B, 200 ns")
    ]


def test_diff_lists_more_work_and_then_the_waits_too():
    assert changes(work=6 * MS, wait=5 * MS) == [
        ("work", "process 0, before f at b.c:10", "1 ms", "6 ms"),
        ("site", "MPI_Barrier from f at b.c:20", "10 calls, 10 ms", "10 calls, 50 ms"),
    ]

"""Level profile counts what level events does, in constant space."""

import os
import signal

import numpy as np
import pytest
from support import run, run_cli
from support.programs import QUICK_START, next_report, recording, rows, story, totals, traced
from support.ucx_builds import build

import ucxlab
from ucxlab.analysis.summary import size_classes
from ucxlab.native import probe
from ucxlab.trace.record import manifest


def both_levels(folder, *command, env):
    runs = []
    for level in ("profile", "events"):
        (folder / level).mkdir()
        runs.append(traced(folder / level, *command, level=level, env=env))
    return runs


def sums(frame, *keys):
    table = frame.groupby(list(keys), observed=True, dropna=False)[["count", "nbytes"]].sum().reset_index()
    return dict(zip(rows(table, *keys), rows(table, "count", "nbytes"), strict=True))


def assert_agree(profile, events, *keys):
    counted = profile.totals.assign(size=size_classes(profile.totals.size_class))
    listed = events.ops.assign(count=1, size=size_classes(events.ops.nbytes))
    assert sums(counted, "op", "size", "status", *keys) == sums(listed, "op", "size", "status", *keys)


@pytest.mark.parametrize(
    ("version", "scenario"),
    [
        *(("1.22", each) for each in ("older-rma", "blocking", "own-requests", "freed", "from-callbacks")),
        *(("1.22", each) for each in ("generic", "failures", "streams", "active-messages")),
        *(("1.13", each) for each in ("older-tag", "unexpected")),
    ],
)
def test_each_way_of_calling_counts_as_at_level_events(tmp_path, version, scenario):
    ucx = build(version)
    env = ucx.env | QUICK_START | {"UCX_TLS": "posix,cma"}
    profile, events = both_levels(tmp_path, ucx.compile("calls.c"), scenario, env=env)
    assert story(profile.output) == story(events.output)
    assert_agree(profile.trace, events.trace)


@pytest.mark.parametrize("workers", ["own", "shared"])
def test_threads_lose_no_count(tmp_path, workers):
    ucx = build("1.22")
    env = ucx.env | QUICK_START | {"UCX_TLS": "self"}
    profile, events = both_levels(tmp_path, ucx.compile("threads.c"), workers, 200, env=env)
    assert_agree(profile.trace, events.trace)
    assert profile.trace.totals["count"].sum() == 80_000


@pytest.mark.parametrize("transports", ["posix,cma", "tcp"])
def test_an_end_names_only_the_route_that_it_saw(tmp_path, transports):
    ucx = build("1.22")
    env = ucx.env | QUICK_START | {"UCX_TLS": transports}
    profile, events = both_levels(tmp_path, ucx.compile("traffic.c"), 2, "tag", 20, 8, 4000, 1 << 20, env=env)
    summary = profile.trace.summary(["op", "size", "protocol", "transport"])
    truth = events.trace.ops.query("op == 'tag_send'")
    for size, seen in truth.groupby(size_classes(truth.nbytes), observed=True):
        protocol, transport = seen.protocol.mode()[0], seen.transport.mode()[0]
        sent, received = (
            rows(each.nlargest(1, "count"), "protocol", "transport")[0]
            for _, each in summary[summary["size"] == size].groupby("op", observed=True)
        )
        if protocol.startswith("rndv/get"):
            assert (sent, received) == (("tag/rndv", None), (protocol, transport))
        else:
            assert sent == (protocol, transport)
            assert received in [(None, transport), (None, None)]


def test_space_is_constant_and_times_are_marked_as_estimates(tmp_path):
    ucx, sizes = build("1.22"), []
    for count in (200_000, 2_000_000):
        (folder := tmp_path / str(count)).mkdir()
        env = ucx.env | QUICK_START | {"UCX_TLS": "self"}
        trace = traced(folder, ucx.compile("quick.c"), count, level="profile", env=env).trace
        sizes.append(sum(file.stat().st_size for file in trace.path.glob("*.ucxtrace")))
        moved = trace.totals[trace.totals.op != "flush"]
        assert totals(moved, "op") == {(op,): (count, 8 * count) for op in ("tag_send", "tag_recv")}
        assert (moved.estimated == (moved.timed < moved["count"])).all()
        weights = trace.histograms.groupby("total_id")["count"].sum()
        assert np.allclose(weights[moved.total_id], moved["count"])
    assert sizes[0] == sizes[1] < 200_000


@pytest.mark.parametrize("version", ["1.22", "1.17"])
def test_odd_operations_among_quick_ones_are_counted_as_what_they_are(tmp_path, version):
    ucx = build(version)
    env = ucx.env | QUICK_START | {"UCX_TLS": "self"}
    profile, events = both_levels(tmp_path, ucx.compile("quick.c"), 70_000, "odd", env=env)
    assert len(story(events.output)) == 12 and story(profile.output) == story(events.output)
    assert_agree(profile.trace, events.trace)


def test_a_long_wait_among_quick_operations_is_timed_and_totals_outlive_sigkill(tmp_path):
    ucx = build("1.22")
    command = [ucx.compile("quick.c"), "50000", "wait"]
    with recording(
        tmp_path, *command, env=ucx.env | QUICK_START | {"UCX_TLS": "self"}, level="profile"
    ) as run:
        pid = next_report(run, "waiting")["pid"]
        assert "tag_recv" in run_cli("top", tmp_path, "-n", 1, "-d", 0.05).stdout
        os.kill(int(pid), signal.SIGKILL)
        run.wait(60)
    trace = ucxlab.load(tmp_path)
    received = trace.summary("op").set_index("op").loc["tag_recv"]
    assert (received["count"], received["nbytes"], received["unfinished"]) == (50_002, 8 * 50_001, 1)
    assert received["max_ns"] > 45e6
    assert {"level", "unclean", "unfinished"} <= {spot.kind for spot in trace.coverage().blind_spots}


def test_a_wait_that_many_quick_operations_overtake_is_timed(tmp_path):
    ucx = build("1.22")
    env = ucx.env | QUICK_START | {"UCX_TLS": "self"}
    trace = traced(tmp_path, ucx.compile("quick.c"), 50_000, "overtaken", level="profile", env=env).trace
    (took,) = trace.totals.query("op == 'tag_recv' and nbytes == 1").total_ns
    assert took > 45e6


def test_a_send_that_outlasts_its_recording_is_left_out_of_the_next(tmp_path):
    ucx = build("1.22")
    env = ucx.env | QUICK_START | {"UCX_TLS": "self", "LD_PRELOAD": probe.PATH}
    prefix = tmp_path / manifest.claim(tmp_path, manifest.new_run())
    run(ucx.compile("restart.c"), prefix, env=env)
    done = ucxlab.load(tmp_path).totals.query("status == 'ok'")
    assert totals(done, "op") == {("tag_send",): (1, 8), ("tag_recv",): (2, 16)}


def test_in_this_process_twice():
    with ucxlab.Context({"TLS": "self"}) as context:
        worker = context.worker()
        endpoint = worker.connect(worker.address)
        left_open = None
        for count in (3, 5):
            with ucxlab.record(level="profile") as trace:
                if left_open:
                    endpoint.tag_send(b"", tag=9).wait()
                    left_open.wait()
                for _ in range(count):
                    receive = worker.tag_recv(bytearray(100), tag=1)
                    endpoint.tag_send(bytes(40), tag=1).wait()
                    receive.wait()
                left_open = worker.tag_recv(bytearray(1), tag=9)
            done = trace.totals.query("status == 'ok' and size_class == 64")
            assert totals(done, "op") == {(op,): (count, 40 * count) for op in ("tag_send", "tag_recv")}
            assert trace.ops.empty and not trace.totals.estimated.any()
        left_open.cancel()
    with pytest.raises(ucxlab.Error, match="keeps no totals by 'peer'"):
        trace.summary("peer")
    assert "tag_send" in run_cli("show", trace.path).stdout

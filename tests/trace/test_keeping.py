"""What a trace keeps within its size cap, while it is written, and when its process is killed."""

import contextlib
import os
import random
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from support import flight, run_cli
from support.programs import rows, totals
from support.ucx_pair import connected

import ucxlab
from ucxlab.trace.format.run import Run
from ucxlab.trace.joins import packets
from ucxlab.trace.joins.join import join
from ucxlab.trace.joins.links import link_endpoints
from ucxlab.trace.joins.routes import route_transfers
from ucxlab.trace.joins.wire import pair_packets

pytestmark = pytest.mark.filterwarnings("ignore:Process . dropped")
KILLS = int(os.environ.get("UCXLAB_TEST_KILLS", 8))


def size_of(trace):
    return max(file.stat().st_size for file in trace.path.glob("*.ucxtrace"))


def pending(trace):
    return rows(trace.ops[trace.ops.status == "pending"], "op", "tag")


def test_a_receive_from_before_a_million_messages_is_explained(tmp_path):
    options = ["--max-size", "2MiB", "--keep", "last"]
    env = {
        name: value
        for name, value in flight.environment(tmp_path / "unused").items()
        if "PRELOAD" not in name
    }
    run_cli("record", "-o", tmp_path / "trace", *options, "--", *flight.command(count=10**6), env=env)
    trace = ucxlab.load(tmp_path / "trace")
    assert size_of(trace) <= 2 << 20
    assert len(trace.messages) > 10_000
    flight.assert_true_pairs(trace, from_end=True)
    assert totals(trace.counts, "method")["short",][0] == 10**6
    assert len(trace.settings) and set(trace.messages.transport) == {"self"}
    # What was overwritten is not taken for time outside UCX.
    assert trace.time_split().unknown_ns[0] > trace.messages.start_ns.min() / 2
    said = " ".join(run_cli("explain", tmp_path / "trace").stdout.split())
    assert "unfinished tag_recv. It (tag 99)" in said and "were overwritten" in said


@pytest.mark.parametrize("keep", ["first", "last"])
def test_every_event_is_kept_or_counted(tmp_path, keep):
    def events(trace):
        return len(trace.ops) + len(Run(trace.path).events().arrivals) + trace.processes.dropped.sum()

    trace = flight.fly(tmp_path, 1, 50_000, max_bytes=256 << 10, keep=keep)
    assert size_of(trace) <= 256 << 10
    assert pending(trace) == [("tag_recv", flight.NEVER_MATCHED)]
    # The rest are the making of the endpoint, and pauses between polls.
    assert 0 <= events(trace) - 150_001 < 20


@pytest.mark.parametrize(
    ("ranks", "tls", "nbytes", "window", "receives"),
    [
        (1, "self", 8, 4, "late"),
        (1, "self", 2000, 1, "early"),
        (2, "posix", 8, 16, "early"),
        (2, "posix,cma", 2000, 4, "late"),
        (3, "posix", 8, 8, "late"),
        (2, "tcp", 8, 16, "late"),
    ],
)
def test_the_last_messages_are_paired_and_none_falsely(tmp_path, ranks, tls, nbytes, window, receives):
    count = 40_000 if nbytes == 8 else 12_000
    trace = flight.fly(
        tmp_path, ranks, count, nbytes, window, receives, tls=tls, max_bytes=256 << 10, keep="last"
    )
    assert trace.processes.dropped.any()
    flight.assert_true_pairs(trace, from_end=True)
    kept = trace.ops.op.value_counts()
    assert len(trace.messages) > 0.5 * min(kept["tag_send"], kept["tag_recv"]) > 100
    assert pending(trace) == [("tag_recv", flight.NEVER_MATCHED)]


def test_packets_of_many_hosts_are_lined_up_from_the_end_if_tags_name_their_senders(tmp_path):
    flight.fly(tmp_path, 3, 40_000, 8, 8, tls="posix", max_bytes=256 << 10, keep="last")
    events = Run(tmp_path).events()
    links = link_endpoints(events.ifaces, events.endpoints)

    def pairs(clock, mask):
        workers = replace(events.workers, tag_sender_mask=np.full(len(events.workers), mask, np.uint64))
        changed = replace(events, processes=replace(events.processes, clock=clock), workers=workers)
        found = pair_packets(changed, links, route_transfers(changed, links), packets.FIRST)
        return set(zip(found.sent.tolist(), found.came.tolist(), strict=True))

    assert set() < pairs(events.processes.clock, 0) <= pairs(np.arange(3), 0xFF)
    assert pairs(np.arange(3), 0) == set()


def test_a_receive_after_the_cap_is_known_and_takes_no_earlier_message(tmp_path):
    with connected("self") as pair, ucxlab.record(tmp_path, max_bytes=128 << 10) as trace:
        pair.ep.tag_send(bytes(8), tag=5).wait()
        for _ in range(5000):
            pair.ep.tag_send(bytes(8)).wait()
            pair.receiver.tag_recv(bytearray(8), tag=0).wait()
        pair.receiver.tag_recv(bytearray(8), tag=5).wait()
        pair.receiver.tag_recv(bytearray(8), tag=5)
    assert pending(trace) == [("tag_recv", 5)]
    assert set(trace.messages.tag) == {0}
    assert (join(Run(tmp_path).events()).matches.arrival[-1:] == -1).all()


def test_keep_is_first_or_last():
    with pytest.raises(ucxlab.Error, match="'first' or the 'last'"), ucxlab.record(keep="lats"):
        pass


@contextlib.contextmanager
def flying(folder, messages, **options):
    """An endless run that has finished so many messages, and its own count of them."""
    finished = np.memmap(folder / "log", np.uint64, "w+", shape=1)
    env = flight.environment(folder / "trace", **options) | {"FLIGHT_LOG": str(folder / "log")}
    with subprocess.Popen(flight.command(), env=env, stdout=subprocess.DEVNULL) as program:
        try:
            while finished[0] < messages:
                assert program.poll() is None
                time.sleep(0.0002)
            yield finished
        finally:
            program.kill()


@pytest.mark.parametrize("seed", range(KILLS))
def test_sigkill_loses_no_finished_operation_and_shows_no_false_one(tmp_path, seed):
    last = seed % 2
    options = {"max_bytes": 256 << 10, "keep": "last"} if last else {}
    with flying(tmp_path, random.Random(seed).randrange(1, 60_000), **options) as finished:
        pass
    trace, finished = flight.load(tmp_path / "trace"), int(finished[0])
    assert "damaged" not in set(trace.losses.kind)
    ops = trace.ops[trace.ops.tag != flight.NEVER_MATCHED]
    assert len(trace.ops) == len(ops) + 1
    # Ops are numbered as they begin: the unmatched receive, and then each message's receive and send.
    ids = ops.op_id.to_numpy()
    assert (np.diff(ids) == 1).all() and (last or ids[0] == 1)
    assert 2 * finished <= ids[-1] <= 2 * finished + 2
    assert np.array_equal(ops.op == "tag_recv", ids % 2 == 1)
    done = ops[ids <= 2 * finished]
    assert set(rows(done.drop_duplicates(["status", "nbytes", "tag"]), "status", "nbytes", "tag")) == {
        ("ok", 8, 0)
    }
    assert (trace.messages.send_op == trace.messages.recv_op + 1).all()
    assert len(trace.messages) >= len(done) // 2 - 2


@pytest.mark.parametrize("keep", ["first", "last"])
def test_a_busy_run_is_read_with_no_gap(tmp_path, keep):
    with flying(tmp_path, 20_000, max_bytes=(4 if keep == "last" else 8) << 20, keep=keep):
        trace = flight.load(tmp_path / "trace")
        ops = trace.ops
        assert "tag_recv" in run_cli("top", "-n", "1", tmp_path / "trace").stdout
    assert trace.processes.ended.tolist() == ["running"]
    assert "damaged" not in set(trace.losses.kind)
    assert flight.NEVER_MATCHED in set(ops.tag)
    assert (np.diff(ops.op_id[1:-2]) == 1).all()
    assert (trace.messages.send_op == trace.messages.recv_op + 1).all()
    assert len(trace.messages) >= len(ops) // 2 - 4

"""Each kind of finding is provoked on real UCX, and goes away when any one piece of its advice is followed.

slow_registration needs a domain that pins memory, so it is in tests/rdma.
"""

import sys
import threading
import time

import pytest
from matplotlib.figure import Figure
from support import need, run, run_cli
from support.findings import advised, found, the_one
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, traced
from support.ucx_builds import build
from support.ucx_pair import WAIT, connected

import ucxlab
from ucxlab.analysis.selection import select

LARGE = 1 << 20


def finish(*requests):
    for request in requests:
        request.wait(WAIT)


def traffic(folder, mode, version="1.22", **settings):
    ucx = build(version)
    env = ucx.env | QUICK_START | settings
    return traced(folder, ucx.compile("traffic.c"), 2, mode, 4, LARGE, env=env).trace


def under_mpi(folder, mode, **settings):
    mpi = open_mpi_4()
    env = mpi.env | {"UCX_TLS": "posix,cma,self"} | settings
    return traced(folder / mode, *mpi.mpirun(2), compile_mpi("mpi_advice.c"), mode, env=env).trace


def exchange(pair, nbytes=8):
    received = pair.receiver.tag_recv(bytearray(nbytes))
    pair.ep.tag_send(bytes(nbytes)).wait(WAIT)
    received.wait(WAIT)


def poll(pair, seconds):
    for _ in range(int(seconds / 0.001)):
        pair.sender.progress()
        pair.receiver.progress()
        time.sleep(0.001)


def test_a_healthy_run_has_none(tmp_path):
    with ucxlab.record(tmp_path) as trace, connected("sm,self,tcp") as pair:
        memory = pair.context.allocate(LARGE)
        remote = pair.ep.unpack(memory.pack())
        for nbytes in [8, 2000, 50_000, LARGE] * 20:
            exchange(pair, nbytes)
            pair.ep.put(bytes(nbytes), remote).wait(WAIT)
    assert len(trace.messages) == 80
    assert trace.findings().detail.tolist() == []
    assert run_cli("explain", tmp_path).stdout.endswith("\nNo findings.\n")


@pytest.mark.parametrize(
    ("tls", "error_handling"), [("tcp", False), ("^sm,ib", False), ("sm,tcp", True), ("tcp", True)]
)
def test_tcp_on_one_host(tls, error_handling):
    def record(config):
        chosen = config.pop("UCX_TLS", tls)
        with connected(chosen, config, error_handling=error_handling) as pair, ucxlab.record() as trace:
            exchange(pair)
        return trace

    finding = the_one(record({}), "tcp_on_one_host")
    assert (f"UCX_TLS={tls} leaves shared memory out" in finding.detail) == (tls != "sm,tcp")
    assert ("peer error handling" in finding.detail) == error_handling
    assert advised(finding).get("UCX_TLS") == {"tcp": "sm,tcp", "^sm,ib": "^ib"}.get(tls)
    cured = record(advised(finding))
    assert found(cured, "tcp_on_one_host").empty
    assert set(cured.messages.transport) in ({"posix"}, {"sysv"})


APART = """
import subprocess, sys, ucxlab
with ucxlab.Context({"TLS": "sm,tcp"}) as context:
    worker = context.worker()
    if sys.argv[1] == "send":
        worker.connect(bytes.fromhex(sys.argv[2])).tag_send(bytes(1 << 20)).wait(60)
    else:
        with subprocess.Popen([*sys.argv[2:], sys.executable, __file__, "send", worker.address.hex()]) as sender:
            worker.tag_recv(bytearray(1 << 20)).wait(60)
            ucxlab.ucp.wait_until(lambda: sender.poll() is not None, 60)
"""


def test_tcp_because_of_a_namespace(tmp_path):
    need(run("unshare", "--ipc", "true", check=False).returncode == 0, "the right to make an IPC namespace")
    (script := tmp_path / "apart.py").write_text(APART)

    def record(name, *wrapper):
        return traced(tmp_path / name, sys.executable, script, "receive", *wrapper, env=QUICK_START).trace

    assert "IPC namespace" in the_one(record("apart", "unshare", "--ipc"), "tcp_on_one_host").advice
    together = record("together")
    assert len(together.messages) == 1 and found(together, "tcp_on_one_host").empty


def test_late_receiver():
    def record(config=None, post_first=False, balanced=False):
        with connected(config=config) as pair, ucxlab.record() as trace:
            if balanced:
                poll(pair, 0.15)
            sent = pair.ep.tag_send(bytes(100_000))
            received = pair.receiver.tag_recv(bytearray(100_000)) if post_first else None
            if not balanced:
                poll(pair, 0.15)
            finish(received or pair.receiver.tag_recv(bytearray(100_000)), sent)
        assert len(trace.messages) == 1
        return trace

    finding = the_one(record(), "late_receiver")
    assert len(finding.op_ids) == 2 and finding.cost_ns > 0
    for cured in (record(advised(finding)), record(post_first=True), record(balanced=True)):
        assert found(cured, "late_receiver").empty


@pytest.mark.parametrize("work_s", [0, 0.02])
def test_waiting_its_turn_in_a_stream_is_not_lateness(work_s):
    data, inbox = bytes(16 * LARGE), bytearray(16 * LARGE)
    with connected() as pair:
        exchange(pair, LARGE)
        with ucxlab.record() as trace:
            sends = [pair.ep.tag_send(data) for _ in range(20 if work_s else 100)]
            for _ in sends:
                if work_s:
                    time.sleep(work_s + 2 * len(data) / 1e9)
                pair.receiver.tag_recv(inbox).wait(WAIT)
            finish(*sends)
    assert trace.messages.receiver_wait_ns.max() >= 50e6
    assert found(trace, "late_receiver").empty == (work_s == 0)
    # Cut off from the messages ahead of them, the last ones are no later than they were.
    if not work_s:
        assert found(select(trace, start_ns=trace.messages.start_ns[80]), "late_receiver").empty


def test_unexpected_backlog():
    def record(post_first=False, batch=300):
        with connected("self") as pair, ucxlab.record() as trace:
            for _ in range(300 // batch):
                inboxes = (pair.receiver.tag_recv(bytearray(100), tag=tag) for tag in reversed(range(batch)))
                receives = list(inboxes) if post_first else inboxes
                for tag in range(batch):
                    pair.ep.tag_send(bytes(100), tag=tag).wait(WAIT)
                finish(*receives)
        assert len(trace.messages) == 300
        return trace

    trace = record()
    assert trace.unexpected.depth.tolist() == [*range(1, 301), *range(299, -1, -1)]
    assert (trace.unexpected.nbytes == 100 * trace.unexpected.depth).all()
    finding = the_one(trace, "unexpected_backlog")
    assert "300 messages (29.3 KiB)" in finding.detail
    assert len(finding.op_ids) == 300
    assert record(post_first=True).findings().empty and record(batch=10).findings().empty

    def without_receives(name):
        frame = trace.frame(name)
        if name == "processes":
            return frame.assign(dropped=300)
        return frame[frame.op != "tag_recv"] if name == "ops" else frame

    # Had the receives been lost, arrivals would pile up just so.
    assert found(trace.derive(without_receives, None), "unexpected_backlog").empty


@pytest.mark.parametrize("cure", [None, "match", "cancel"])
def test_unfinished_names_operation_tag_peer_and_last_step(tmp_path, cure):
    with connected() as pair, ucxlab.record(tmp_path) as trace:
        exchange(pair, LARGE)
        requests = [pair.ep.tag_send(bytes(LARGE), tag=5), pair.receiver.tag_recv(bytearray(8), tag=6)]
        poll(pair, 0.01)
        assert not any(request.done for request in requests)
        if cure:
            finish(pair.receiver.tag_recv(bytearray(LARGE), tag=5), requests[0])
        if cure == "match":
            finish(pair.ep.tag_send(bytes(8), tag=6), requests[1])
        if cure == "cancel":
            requests[1].cancel()
    if cure:
        assert found(trace, "unfinished").empty
        summary = trace.summary("op").set_index("op").loc["tag_recv"]
        assert summary[["count", "failed", "cancelled"]].tolist() == [3, 0, cure == "cancel"]
        return
    send, receive = found(trace, "unfinished").detail
    assert (
        "waits for process 0 in 1 unfinished tag_send. It (tag 5, 1 MiB) sent its rendezvous request" in send
    )
    assert "(tag 6) was posted, and no message has matched it" in receive
    assert "unfinished" in run_cli("explain", tmp_path).stdout

    # A window that ends inside the call holds the send, but not its packet.
    began = trace.ops.start_ns[trace.ops.tag == 5].item()
    (cut,) = found(select(trace, end_ns=began + 1), "unfinished").detail
    assert "may be missing from the trace" in cut and "nothing of it has left" not in cut


@pytest.mark.parametrize("polling", [False, True])
def test_an_unfinished_get_needs_progress_and_no_receive(polling):
    with connected("tcp") as pair:
        remote = pair.ep.unpack(pair.context.map(bytearray(8)).pack())
        pair.ep.flush().wait(WAIT)
        with ucxlab.record() as trace:
            request = pair.ep.get(bytearray(8), remote)
            if polling:
                request.wait(WAIT)
    expected = [] if polling else ["Check that the peer is alive and keeps calling progress."]
    assert found(trace, "unfinished").advice.tolist() == expected


CIRCLE = """
import multiprocessing, os, sys, ucxlab

def side(pipe):
    worker = ucxlab.Context({"TLS": "posix,cma"}).worker()
    pipe.send(worker.address)
    ep = worker.connect(pipe.recv())
    sent = ep.tag_send(bytes(1 << 20))
    if sys.argv[1] == "both":
        worker.tag_recv(bytearray(1 << 20)).wait(60), sent.wait(60)
    else:
        ucxlab.ucp.wait_until(lambda: worker.tag_probe(), 60)
    pipe.send(None)
    ucxlab.ucp.wait_until(pipe.poll, 60)
    os._exit(0)

sides = [multiprocessing.get_context("fork").Process(target=side, args=[end]) for end in multiprocessing.Pipe()]
[each.start() for each in sides], [each.join() for each in sides]
"""


def test_a_circle_of_waits(tmp_path):
    def record(posting):
        return traced(tmp_path / posting, sys.executable, "-c", CIRCLE, posting, env=QUICK_START).trace

    first, _ = sorted(found(record("send"), "unfinished").advice)
    assert "process 0 → process 1 → process 0. Post both the send and the receive" in first
    cured = record("both")
    assert len(cured.messages) == 2 and found(cured, "unfinished").empty


@pytest.mark.parametrize(
    ("version", "tls", "op", "cures"),
    [
        ("1.22", "posix", "put", {"UCX_TLS", "ALLOCATE"}),
        ("1.22", "posix", "get", {"UCX_TLS"}),
        ("1.22", "tcp", "get", {"put it"}),
        ("1.13", "posix", "put", {"ALLOCATE"}),
        ("1.13", "sm", "get", {"ALLOCATE"}),
        ("1.13", "tcp", "get", {"as messages"}),
    ],
)
def test_emulated_rma(tmp_path, version, tls, op, cures):
    finding = the_one(traffic(tmp_path, op, version, UCX_TLS=tls), "emulated_rma")
    assert f"4 {op}s (4 MiB) went as active messages over" in finding.detail
    modes = {"UCX_TLS": op, "ALLOCATE": f"{op}-allocated", "put it": "put", "as messages": "tag"}
    assert {cure for cure in modes if cure in finding.advice} == cures
    for cure in cures:
        settings = advised(finding) if cure == "UCX_TLS" else {"UCX_TLS": tls}
        cured = traffic(tmp_path / cure, modes[cure], version, **settings)
        assert (cured.ops.nbytes == LARGE).sum() >= 4 and found(cured, "emulated_rma").empty


def test_emulated_rma_in_an_mpi_window(tmp_path):
    one_sided = {"OMPI_MCA_osc": "ucx"}
    assert "MPI_Win_allocate" in the_one(under_mpi(tmp_path, "create", **one_sided), "emulated_rma").advice
    cured = under_mpi(tmp_path, "allocate", **one_sided)
    assert "put" in set(cured.ops.op) and found(cured, "emulated_rma").empty


def burst(tls, nbytes, config=None, level="events", batch=1000, polling=False, connect_first=True):
    with connected(tls, config) as pair:
        if connect_first:
            exchange(pair, LARGE)
        data, inbox = bytes(nbytes), bytearray(nbytes)
        with ucxlab.record(level=level) as trace:
            for _ in range(1000 // batch):
                requests = [pair.receiver.tag_recv(inbox) for _ in range(batch)]
                for _ in range(batch):
                    requests.append(pair.ep.tag_send(data))
                    if polling:
                        pair.receiver.progress()
                finish(*requests)
    return trace


@pytest.mark.parametrize("level", ["events", "counts"])
def test_backpressure(level):
    finding = the_one(burst("posix,cma", 8, level=level), "backpressure")
    assert finding.detail.startswith("posix refused")
    assert (len(finding.op_ids) > 500) == (level == "events")
    for cure in ({"config": advised(finding)}, {"batch": 10}, {"polling": True}):
        assert found(burst("posix,cma", 8, level=level, **cure), "backpressure").empty


def test_backpressure_on_tcp():
    narrow = {"TCP_SNDBUF": "64k", "TCP_RCVBUF": "64k"}
    assert len(the_one(burst("tcp", 2000, narrow), "backpressure").op_ids) > 500
    assert found(burst("tcp", 2000, narrow, batch=10), "backpressure").empty


def test_a_connection_that_is_not_up_is_no_backpressure():
    for level in ("counts", "events"):
        trace = burst("tcp", 8, level=level, connect_first=False)
        assert trace.counts.no_resource.sum() >= 1000
        assert found(trace, "backpressure").empty
    last_posted = trace.ops.posted_ns.max()
    for window in ({"start_ns": last_posted}, {"end_ns": last_posted}):
        assert found(select(trace, **window), "backpressure").empty


def test_nor_is_it_when_the_receiver_is_missing_or_never_answers():
    with connected("tcp") as pair, ucxlab.record() as trace:
        requests = [pair.ep.tag_send(bytes(8)) for _ in range(200)]
        assert found(trace, "backpressure").empty
        finish(*requests)
    assert trace.messages.empty and trace.counts.no_resource.sum() >= 200
    assert found(trace, "backpressure").empty


@pytest.mark.parametrize("polling", [None, "between", "thread"])
def test_progress_gap(polling):
    with connected() as pair:
        exchange(pair, LARGE)
        with ucxlab.record() as trace:
            requests = [pair.receiver.tag_recv(bytearray(LARGE)), pair.ep.tag_send(bytes(LARGE))]
            if polling == "thread":
                (thread := threading.Thread(target=poll, args=(pair, 0.2))).start()
                thread.join()
            else:
                poll(pair, 0.2) if polling else time.sleep(0.2)
            finish(*requests)
    gaps = found(trace, "progress_gap")
    assert gaps.empty == bool(polling)
    assert gaps.advice.str.contains("ucp_worker_progress").all() and not gaps.advice.str.contains("MPI").any()
    workers = trace.workers
    assert (workers.polls.max() >= 200) == bool(polling)
    assert (workers.empty_polls <= workers.polls).all()


def test_progress_gap_in_mpi(tmp_path):
    def advice(mode):
        gaps = found(under_mpi(tmp_path, mode), "progress_gap")
        return gaps.advice[gaps.detail.str.startswith("Rank 1")].tolist()

    (busy,) = advice("busy")
    assert "Call MPI_Test" in busy
    assert advice("testing") == []


def test_many_short_gaps_add_up(tmp_path):
    trace = under_mpi(tmp_path, "steps")
    gap = the_one(trace, "progress_gap")
    assert gap.detail.startswith("Rank 1") and "Call MPI_Test" in gap.advice
    assert gap.site in set(trace.calls.query("process == 0 and name == 'MPI_Send'").site)
    # On a loaded machine a rank also pauses because it has no core.
    assert found(under_mpi(tmp_path, "tested_steps"), "progress_gap").cost_ns.sum() < gap.cost_ns / 2


@pytest.mark.parametrize("warmed_up", [False, True])
def test_connection_setup(warmed_up):
    with ucxlab.record() as trace, connected("tcp") as pair:
        if warmed_up:
            exchange(pair, LARGE)
        requests = [pair.receiver.tag_recv(bytearray(8)), pair.ep.tag_send(bytes(8))]
        time.sleep(0.2)
        finish(*requests)
    *_, last = trace.messages.itertuples()
    assert (last.setup_ns >= 0.2e9) != warmed_up
    assert (last.send_op in found(trace, "connection_setup").op_ids.explode().tolist()) != warmed_up


@pytest.mark.parametrize("mode", ["cold", "warm"])
def test_connection_setup_in_mpi(tmp_path, mode):
    trace = under_mpi(tmp_path, mode)
    last = trace.messages.query(f"nbytes == {LARGE}").send_op.iloc[-1]
    assert (last in found(trace, "connection_setup").op_ids.explode().tolist()) == (mode == "cold")


def test_a_connection_costs_what_its_receiver_waited(tmp_path):
    trace = under_mpi(tmp_path, "overlap")
    receive = trace.calls.query("name == 'MPI_Recv'").iloc[0]
    waited = trace.waits.query(f"call_id == {receive.call_id} and state == 'connection'").wait_ns.sum()
    finding = found(trace, "connection_setup").iloc[0]
    assert finding.cost_ns >= 0.95 * waited > 100e6 and finding.site == receive.site


def test_a_cancelled_receive_is_drawn_and_listed_as_such():
    with connected() as pair, ucxlab.record() as trace:
        exchange(pair)
        pair.receiver.tag_recv(bytearray(8), tag=6).cancel()
    assert "(1 cancelled left out)" in trace.plot("completion", ax=Figure()).get_title("left")
    drawn = [line.get_label() for line in trace.plot("timeline", ax=Figure()).lines]
    assert "cancelled" in drawn and "failed" not in drawn
    page = trace._repr_html_()
    assert "cancelled" in page and "failed" not in page

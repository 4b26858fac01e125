"""Each kind of finding is provoked on real UCX, and goes away when its advice is followed.

slow_registration needs a domain that pins memory, so it is in tests/rdma.
"""

import time

import pytest
from support import run_cli
from support.programs import QUICK_START, traced
from support.ucx_builds import build
from support.ucx_pair import WAIT, connected

import ucxlab

LARGE = 1 << 20


def found(trace, kind):
    findings = trace.findings()
    return findings[findings.kind == kind]


def the_one(trace, kind):
    (finding,) = found(trace, kind).itertuples()
    assert set(finding.op_ids) <= set(trace.ops.op_id)
    return finding


def advised(finding):
    """The setting that the advice names, as a config."""
    (setting,) = (
        word.rstrip(".") for word in finding.advice.split() if word.startswith("UCX_") and "=" in word
    )
    return dict([setting.split("=")])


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
    assert run_cli("explain", tmp_path).stdout == "No findings.\n"


def test_tcp_because_of_the_transport_list():
    def run(config):
        with ucxlab.record() as trace, connected("tcp", config) as pair:
            exchange(pair)
        return trace

    finding = the_one(run({}), "tcp_on_one_host")
    assert "UCX_TLS=tcp leaves shared memory out" in finding.detail
    assert found(run({"TLS": advised(finding)["UCX_TLS"]}), "tcp_on_one_host").empty


def test_tcp_because_of_error_handling():
    def run(config):
        with connected("sm,tcp", config, error_handling=True) as pair, ucxlab.record() as trace:
            exchange(pair)
        return trace

    finding = the_one(run({}), "tcp_on_one_host")
    assert "peer error handling" in finding.detail
    cured = run(advised(finding))
    assert found(cured, "tcp_on_one_host").empty
    assert set(cured.messages.transport) <= {"posix", "sysv"}


def test_late_receiver():
    def run(config):
        with connected(config=config) as pair, ucxlab.record() as trace:
            sent = pair.ep.tag_send(bytes(100_000))
            poll(pair, 0.3)
            pair.receiver.tag_recv(bytearray(100_000)).wait(WAIT)
            sent.wait(WAIT)
        assert trace.messages.receiver_wait_ns[0] >= 0.25e9
        return trace

    finding = the_one(run({}), "late_receiver")
    assert len(finding.op_ids) == 2
    assert found(run(advised(finding)), "late_receiver").empty


def test_unexpected_backlog():
    with connected("self") as pair, ucxlab.record() as trace:
        for tag in range(300):
            pair.ep.tag_send(bytes(100), tag=tag).wait(WAIT)
        for tag in reversed(range(300)):
            pair.receiver.tag_recv(bytearray(100), tag=tag).wait(WAIT)
    assert trace.unexpected.depth.tolist() == [*range(1, 301), *range(299, -1, -1)]
    assert (trace.unexpected.nbytes == 100 * trace.unexpected.depth).all()
    finding = the_one(trace, "unexpected_backlog")
    assert "300 messages (29.3 KiB)" in finding.detail
    assert len(finding.op_ids) == 300


def test_unfinished_names_operation_tag_peer_and_last_step(tmp_path):
    with connected() as pair, ucxlab.record(tmp_path) as trace:
        exchange(pair, LARGE)
        requests = [pair.ep.tag_send(bytes(LARGE), tag=5), pair.receiver.tag_recv(bytearray(8), tag=6)]
        poll(pair, 0.01)
        assert not any(request.done for request in requests)
    send, receive = found(trace, "unfinished").detail
    assert (
        "waits for process 0 in 1 unfinished tag_send. It (tag 5, 1 MiB) sent its rendezvous request" in send
    )
    assert "(tag 6) was posted, and no message has matched it" in receive
    assert "unfinished" in run_cli("explain", tmp_path).stdout


@pytest.mark.parametrize("op", ["put", "get"])
def test_emulated_rma(tmp_path, op):
    def run(name, mode, settings):
        ucx = build()
        env = ucx.env | QUICK_START | {"UCX_TLS": "posix"} | settings
        return traced(tmp_path / name, ucx.compile("traffic.c"), 2, mode, 4, LARGE, env=env).trace

    finding = the_one(run("a", op, {}), "emulated_rma")
    assert f"4 {op}s (4 MiB) went as active messages over posix" in finding.detail
    assert found(run("b", op, advised(finding)), "emulated_rma").empty
    assert found(run("c", f"{op}-allocated", {}), "emulated_rma").empty == (op == "put")


@pytest.mark.parametrize("level", ["events", "counts"])
def test_backpressure(level):
    def run(config):
        with connected(config=config) as pair, ucxlab.record(level=level) as trace:
            requests = [pair.receiver.tag_recv(bytearray(8)) for _ in range(1000)]
            requests += [pair.ep.tag_send(bytes(8)) for _ in range(1000)]
            for request in requests:
                request.wait(WAIT)
        return trace

    finding = the_one(run({}), "backpressure")
    assert finding.detail.startswith("posix refused")
    assert (len(finding.op_ids) > 500) == (level == "events")
    assert found(run(advised(finding)), "backpressure").empty


@pytest.mark.parametrize("polling", [False, True])
def test_progress_gap(polling):
    with connected() as pair, ucxlab.record() as trace:
        exchange(pair, LARGE)
        requests = [pair.receiver.tag_recv(bytearray(LARGE)), pair.ep.tag_send(bytes(LARGE))]
        poll(pair, 0.3) if polling else time.sleep(0.3)
        for request in requests:
            request.wait(WAIT)
    assert found(trace, "progress_gap").empty == polling
    workers = trace.workers
    assert (workers.polls.max() >= 300) == polling
    assert (workers.empty_polls <= workers.polls).all()


@pytest.mark.parametrize("warmed_up", [False, True])
def test_connection_setup(warmed_up):
    with ucxlab.record() as trace, connected("tcp") as pair:
        if warmed_up:
            pair.ep.flush().wait(WAIT)
        requests = [pair.receiver.tag_recv(bytearray(8)), pair.ep.tag_send(bytes(8))]
        time.sleep(0.2)
        for request in requests:
            request.wait(WAIT)
    assert (trace.messages.setup_ns[0] >= 0.2e9) != warmed_up
    assert found(trace, "connection_setup").empty == warmed_up

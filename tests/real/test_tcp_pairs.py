"""Over tcp, pairs that neither a packet's header nor its time can tell, checked by serial numbers."""

import numpy as np
import pytest
from support.programs import rows
from support.ucx_pair import WAIT

import ucxlab


@pytest.fixture
def context():
    with ucxlab.Context({"TLS": "tcp"}) as context:
        yield context


def exchange(receiver, endpoints, count):
    """All send equal messages in turns, before any is received. Gives each receive's serial number."""
    total = count * len(endpoints)
    inboxes = np.zeros((total, 128), np.int64)
    requests = [receiver.tag_recv(inbox, tag=1) for inbox in inboxes]
    requests += [endpoints[n % len(endpoints)].tag_send(np.full(128, n), tag=1) for n in range(total)]
    for request in requests:
        request.wait(WAIT)
    return inboxes[:, 0].tolist()


def paired_serials(trace):
    sends = trace.ops.op_id[trace.ops.op == "tag_send"]
    return np.searchsorted(sends, trace.messages.sort_values("recv_op").send_op).tolist()


def test_a_worker_that_connects_to_its_own_listener(context):
    with ucxlab.record() as trace, context.worker() as worker:
        listener = worker.listen("127.0.0.1")
        client = worker.connect(listener.address, error_handling=True)
        with listener.accept(timeout=WAIT):
            serials = exchange(worker, [client], 20)
    assert paired_serials(trace) == serials == list(range(20))
    assert set(rows(trace.messages, "sender", "receiver")) == {(0, 0)}


@pytest.mark.parametrize("error_handling", [False, True])
def test_senders_that_start_together(context, error_handling):
    with ucxlab.record() as trace:
        receiver = context.worker()
        endpoints = [
            context.worker().connect(receiver.address, error_handling=error_handling) for _ in range(3)
        ]
        serials = exchange(receiver, endpoints, 30)
    assert paired_serials(trace) == serials


def test_senders_that_answer_on_the_receivers_own_sockets(context):
    with ucxlab.record() as trace:
        receiver, senders = context.worker(), [context.worker() for _ in range(3)]
        for sender in senders:
            receiver.connect(sender.address).flush().wait(WAIT)
        serials = exchange(receiver, [sender.connect(receiver.address) for sender in senders], 30)
    assert paired_serials(trace) == serials


def test_descriptors_that_are_used_again(context):
    serials = []
    with ucxlab.record() as trace:
        receiver = context.worker()
        for _ in range(3):
            with context.worker() as first, context.worker() as second:
                got = exchange(receiver, [each.connect(receiver.address) for each in (first, second)], 5)
            serials += [len(serials) + serial for serial in got]
    assert paired_serials(trace) == serials

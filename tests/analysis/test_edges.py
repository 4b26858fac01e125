"""Traffic that began before the trace must leave pairs out rather than shift them."""

import numpy as np
import pytest
from support.ucx_pair import WAIT, connected

import ucxlab

LARGE = 1 << 20


class Numbered:
    """Sends serial numbers, and checks `messages` against those that really arrived."""

    def __init__(self, pair, nbytes):
        self.pair, self.nbytes, self.serial = pair, nbytes, 0
        self.forget()

    def forget(self):
        self.sent, self.inboxes = [], []

    def send(self):
        self.serial += 1
        self.sent.append(self.serial)
        return self.pair.ep.tag_send(np.full(self.nbytes, self.serial, "u1"))

    def receive(self):
        self.inboxes.append(np.zeros(self.nbytes, "u1"))
        return self.pair.receiver.tag_recv(self.inboxes[-1])

    def settle(self):
        for _ in range(300):
            self.pair.sender.progress()
            self.pair.receiver.progress()

    def pairs(self, messages, ops):
        sent = dict(zip(ops.op_id[ops.op == "tag_send"], self.sent, strict=True))
        got = dict(zip(ops.op_id[ops.op == "tag_recv"], (box[0] for box in self.inboxes), strict=True))
        assert messages.send_op.map(sent).tolist() == messages.recv_op.map(got).tolist()
        return len(messages)


@pytest.fixture(params=[8, LARGE])
def traffic(request):
    with connected() as pair:
        traffic = Numbered(pair, request.param)
        for each in (traffic.receive(), traffic.send()):
            each.wait(WAIT)
        traffic.forget()
        yield traffic


def test_a_quiet_start_pairs_everything(traffic):
    with ucxlab.record() as trace:
        for _ in range(10):
            sent = traffic.send()
            traffic.settle()
            traffic.receive().wait(WAIT)
            sent.wait(WAIT)
        traffic.send()
        traffic.settle()
    assert traffic.pairs(trace.messages, trace.ops) == 10


def test_a_message_that_waited_already(traffic):
    traffic.send()
    traffic.settle()
    traffic.forget()
    with ucxlab.record() as trace:
        for _ in range(10):
            traffic.send()
            traffic.settle()
            traffic.receive().wait(WAIT)
    assert traffic.pairs(trace.messages, trace.ops) == 0


def test_a_receive_that_was_posted_already(traffic):
    received = traffic.receive()
    traffic.forget()
    with ucxlab.record() as trace:
        for _ in range(10):
            traffic.send().wait(WAIT)
            received.wait(WAIT)
            received = traffic.receive()
    assert traffic.pairs(trace.messages, trace.ops) == (9 if traffic.nbytes == 8 else 0)


def test_packets_that_were_under_way_already():
    with connected("posix") as pair:
        traffic = Numbered(pair, 8)
        traffic.settle()
        for _ in range(5):
            traffic.send()
        traffic.forget()
        with ucxlab.record() as trace:
            receives = []
            for _ in range(40):
                traffic.send()
                receives.append(traffic.receive())
            # One poll may find nothing: UCX skips an interface until its async thread has seen a packet there.
            receives[7].wait(WAIT)
        assert 8 <= (trace.ops.status[trace.ops.op == "tag_recv"] == "ok").sum() < 40
        assert traffic.pairs(trace.messages, trace.ops) == 0


@pytest.mark.parametrize("nbytes", [8, LARGE])
def test_a_span_of_time_in_steady_traffic(nbytes, tmp_path):
    with ucxlab.record(tmp_path) as whole, connected() as pair:
        traffic = Numbered(pair, nbytes)
        for turn in range(30):
            traffic.send()
            traffic.settle()
            if turn >= 3:
                traffic.receive().wait(WAIT)
    assert traffic.pairs(whole.messages, whole.ops) == 27
    for first in range(10, 14):
        start, end = whole.ops.start_ns[[first, first + 20]]
        part = ucxlab.load(tmp_path, start_ns=start, end_ns=end)
        # Three messages wait at every cut, and nothing inside the span tells how many.
        assert len(part.ops) == 20
        assert traffic.pairs(part.messages, whole.ops) == 0
    # A span that starts with the trace has nothing before it.
    part = ucxlab.load(tmp_path, end_ns=whole.ops.start_ns[23])
    assert traffic.pairs(part.messages, whole.ops) == 10


def test_a_span_of_time_in_which_receives_come_first(tmp_path):
    with ucxlab.record(tmp_path) as whole, connected() as pair:
        traffic = Numbered(pair, LARGE)
        for _ in range(20):
            for request in (traffic.receive(), traffic.send()):
                request.wait(WAIT)
    # An even cut keeps ten messages whole; an odd one parts a receive from its send at each end.
    for first, expected in [(10, 10), (11, 0)]:
        start, end = whole.ops.start_ns[[first, first + 20]]
        assert (
            traffic.pairs(ucxlab.load(tmp_path, start_ns=start, end_ns=end).messages, whole.ops) == expected
        )


@pytest.mark.parametrize("received", [0, 4, 10])
def test_messages_that_are_left_unreceived(traffic, received):
    with ucxlab.record() as trace:
        for _ in range(10):
            traffic.send()
        traffic.settle()
        for _ in range(received):
            traffic.receive().wait(WAIT)
    assert traffic.pairs(trace.messages, trace.ops) == received
    assert trace.unexpected.depth.tolist() == [*range(1, 11), *range(9, 9 - received, -1)]


def test_an_earlier_receive_before_messages_that_wait(traffic):
    traffic.receive()
    traffic.forget()
    with ucxlab.record() as trace:
        for _ in range(10):
            traffic.send()
        traffic.settle()
        for _ in range(4):
            traffic.receive().wait(WAIT)
    assert traffic.pairs(trace.messages, trace.ops) == 0
    assert trace.unexpected.empty

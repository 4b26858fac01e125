"""No bad argument, handler or second thread may crash or hang the interpreter."""

import copy
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ucx_pair import WAIT, connected, pattern, peer

import ucxlab
from ucxlab import Error
from ucxlab.ucp import Timeout, wait_until

BIG = 4 << 20


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (b"12345678", "read-only"),
        ([bytearray(1), b"1"], "read-only"),
        (np.zeros(16, "u1")[::2], "strided"),
        (np.zeros((4, 4), "u1")[:, :2], "strided"),
        (np.array([None]), "Python objects"),
        (np.zeros(1, [("a", "O")]), "Python objects"),
        ("text", "not a buffer"),
        (None, "not a buffer"),
        ([1, 2], "not a buffer"),
    ],
    ids=repr,
)
def test_unfit_receive_buffer(pair, buffer, message):
    remote = pair.ep.unpack(pair.context.allocate(64).pack())
    for receive in (pair.receiver.tag_recv, pair.ep.stream_recv, lambda into: pair.ep.get(into, remote)):
        with pytest.raises(Error, match=message):
            receive(buffer)


def test_access_outside_the_remote_region(pair):
    context, _, _, ep = pair
    remote = ep.unpack(context.allocate(64).pack())
    for access, message in [
        (lambda: ep.put(bytes(65), remote), "65 bytes at offset 0 run past"),
        (lambda: ep.get(bytearray(8), remote, 57), "run past"),
        (lambda: ep.put(b"x", remote, -1), "offset must be"),
        (lambda: ep.atomic("add", remote, 1, 64), "run past"),
        (lambda: ep.atomic("add", remote, 1, 4), "multiple of 8"),
        (lambda: ep.put(b"x", ep.unpack(context.map(b"constant").pack())), "read-only"),
        (lambda: pair.sender.connect(pair.sender.address).put(b"x", remote), "same endpoint"),
        (lambda: ep.put(b"x", context.allocate(8)), "unpack"),
    ]:
        with pytest.raises(Error, match=message):
            access()


def test_bad_arguments(pair):
    context, worker, _, ep = pair
    remote = ep.unpack(context.allocate(64).pack())
    for call, message in [
        (lambda: ep.tag_send(b"", -1), "tag or mask must be an integer"),
        (lambda: ep.tag_send(b"", 2**64), "tag or mask must be an integer"),
        (lambda: worker.tag_recv(bytearray(), "7"), "tag or mask must be an integer"),
        (lambda: ep.am_send(70000), "id must be"),
        (lambda: ep.am_send(1, header=bytes(ep.max_am_header + 1)), "header is at most"),
        (lambda: ep.am_send(1, protocol="rendezvous"), "Unknown protocol"),
        (lambda: worker.am_handler(1, None), "must be a function"),
        (lambda: ep.atomic("fadd", remote, 1), "Did you mean 'add'"),
        (lambda: ep.atomic("cswap", remote, 1), "compare"),
        (lambda: ep.atomic("add", remote, 2**32, nbytes=4), "operand"),
        (lambda: ep.atomic("add", remote, 1, nbytes=2), "4 or 8"),
        (lambda: worker.tag_recv(bytearray()).wait(-1), "timeout"),
        (lambda: worker.tag_recv(bytearray()).wait(float("nan")), "timeout"),
        (lambda: context.allocate(0), "nbytes"),
        (lambda: context.allocate(2**60), "Ask for less"),
        (lambda: context.map(b""), "empty"),
        (lambda: remote.view("O"), "cannot be viewed"),
        (lambda: copy.copy(ep), "cannot be copied"),
        (lambda: ucxlab.Context(features=["tags"]), "Did you mean 'tag'"),
    ]:
        with pytest.raises(Error, match=message):
            call()


def test_feature_not_enabled():
    buffer = bytearray(8)
    with (
        ucxlab.Context({"TLS": "self"}, features="tag") as tags,
        ucxlab.Context({"TLS": "self"}, ["am"]) as ams,
    ):
        worker, other = tags.worker(), ams.worker()
        ep = worker.connect(worker.address)
        remote = ep.unpack(tags.map(buffer).pack())
        for feature, use in [
            ("am", lambda: ep.am_send(1)),
            ("am", lambda: worker.am_handler(1, print)),
            ("stream", lambda: ep.stream_send(buffer)),
            ("stream", lambda: ep.stream_recv(buffer)),
            ("rma", lambda: ep.put(buffer, remote)),
            ("atomic", lambda: ep.atomic("add", remote, 1)),
            ("tag", lambda: other.tag_recv(buffer)),
            ("tag", other.tag_probe),
            ("tag", lambda: other.connect(other.address).tag_send(buffer)),
        ]:
            with pytest.raises(Error, match=f"without the '{feature}' feature"):
                use()


def test_garbage_addresses_and_keys(pair):
    key = pair.context.allocate(64).pack()

    @settings(max_examples=60)
    @given(st.binary(max_size=80), st.integers(0, 10_000), st.integers(1, 255))
    def refused(noise, where, flip):
        for good, use in [(pair.receiver.address, pair.sender.connect), (key, pair.ep.unpack)]:
            at = where % len(good)
            for bad in (
                noise,
                good[:at],
                good + b"\0",
                good[:at] + bytes([good[at] ^ flip]) + good[at + 1 :],
            ):
                with pytest.raises(Error, match="Pass the bytes of the peer's"):
                    use(bad)

    refused()


def test_wrong_and_stale_addresses_and_keys(pair):
    context, sender, receiver, ep = pair
    with ucxlab.Context({"TLS": "posix"}) as other:
        foreign = other.allocate(8).pack()
        with pytest.raises(Error, match="another context"):
            ep.unpack(foreign)
        gone = other.worker().address
    for use, message in [
        (lambda: ep.unpack(foreign), "has been closed"),
        (lambda: sender.connect(gone), "has been closed"),
        (lambda: ep.unpack(receiver.address), "Expected: memory key. Given: worker address"),
        (lambda: sender.connect(receiver), "A Worker is no worker address"),
        (lambda: sender.connect(receiver.raw_address), "no worker address"),
        (lambda: sender.connect(receiver.address, raw=True), "UCX's own bytes"),
    ]:
        with pytest.raises(Error, match=message):
            use()
    with context.allocate(8) as memory:
        remote = ep.unpack(memory.pack())
    with pytest.raises(Error, match="closed with the Memory"):
        ep.put(b"x", remote)


def test_exception_in_a_handler_comes_out_of_the_wait_and_loses_nothing(pair):
    got = []
    pair.receiver.am_handler(1, lambda message: got.append(1 / int(message.data)))
    for text in (b"1", b"0", b"2"):
        pair.ep.am_send(1, text)
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: len(got) == 2, WAIT)
    wait_until(lambda: len(got) == 2, WAIT)
    assert got == [1, 0.5]


def test_failed_allocation_still_answers_the_sender(pair):
    pair.receiver.am_handler(1, pytest.fail, allocate=lambda nbytes: bytearray(1))
    send = pair.ep.am_send(1, bytes(100), protocol="rndv")
    with pytest.raises(Error, match="returned only 1 bytes"):
        wait_until(lambda: False, WAIT)
    assert send.wait(WAIT).done


def test_threads_share_a_worker(each_pair):
    _, _, receiver, ep = each_pair
    wrong = []

    def talk(tag):
        for round in range(100):
            data = pattern(100_000 if round % 10 == 0 else 8, seed=tag + round)
            recv = receiver.tag_recv(inbox := np.zeros_like(data), tag)
            ep.tag_send(data, tag).wait(WAIT)
            recv.wait(WAIT)
            wrong.append((inbox != data).any())

    threads = [threading.Thread(target=talk, args=[tag]) for tag in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 400


def test_another_thread_runs_during_a_wait_and_may_close_the_worker(pair):
    closer = threading.Timer(0.05, pair.receiver.close)
    closer.start()
    with pytest.raises(Error, match="Worker was closed before this tag_recv"):
        pair.receiver.tag_recv(bytearray(1)).wait(WAIT)
    closer.join()


def test_idle_wait_gives_up_the_core(pair):
    began = time.thread_time()
    with pytest.raises(Timeout):
        pair.receiver.tag_recv(bytearray(1)).wait(0.5)
    assert time.thread_time() - began < 0.25


def test_ctrl_c_ends_a_wait_and_leaves_the_request_usable():
    with peer("""
        import signal, ucxlab
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = ucxlab.Context({"TLS": "self"}).worker()
        recv = worker.tag_recv(bytearray(2))
        try:
            print("waiting")
            recv.wait(60)
        except KeyboardInterrupt:
            worker.connect(worker.address).tag_send(b"ok")
            print(recv.wait(60).nbytes)
    """) as other:
        assert other.stdout.readline() == "waiting\n"
        time.sleep(0.05)
        other.send_signal(signal.SIGINT)
        assert other.communicate(timeout=WAIT)[0] == "2\n"


def test_handler_may_wait_for_a_rendezvous_of_its_own(pair):
    back, replies = pair.receiver.connect(pair.sender.address), []
    pair.receiver.am_handler(1, lambda message: back.am_send(2, message.data, protocol="rndv").wait(WAIT))
    pair.sender.am_handler(2, replies.append)
    pair.ep.am_send(1, b"echo")
    wait_until(lambda: replies, WAIT)
    assert replies[0].data == b"echo"


def test_message_for_a_worker_without_handlers_and_an_empty_stream_send(each_pair):
    ep = each_pair.ep
    assert ep.stream_send(b"").wait(WAIT).nbytes == 0
    assert ep.am_send(1, b"unheard").wait(WAIT).done
    with pytest.raises(Error, match="am_send failed"):
        ep.am_send(1, b"unheard", protocol="rndv").wait(WAIT)


def test_two_workers_must_agree_on_error_handling():
    with connected("tcp") as pair, pytest.raises(Error, match="connected with error_handling=False"):
        pair.receiver.connect(pair.sender.address, error_handling=True)

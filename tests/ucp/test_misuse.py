"""Nothing that Python code does wrong may crash or hang the interpreter."""

import copy
import gc
import itertools
import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_python
from support.ucx_pair import TLS, WAIT, connected, pattern, peer

import ucxlab
from ucxlab import Error
from ucxlab.ucp import Timeout, wait_until

BIG = 4 << 20


def test_use_after_close():
    with connected("tcp") as (context, worker, _, ep):
        memory, listener = context.allocate(64), worker.listen()
        remote, key, address = ep.unpack(memory.pack()), memory.pack(), worker.address
    buffer = bytearray(8)
    for use in [
        context.worker,
        lambda: context.allocate(8),
        lambda: context.map(buffer),
        lambda: context.transports,
        lambda: worker.connect(address),
        lambda: worker.tag_recv(buffer),
        lambda: worker.am_handler(1, print),
        *(worker.tag_probe, worker.progress, worker.flush, worker.fence, worker.listen, listener.accept),
        *(lambda send=send: send(buffer) for send in (ep.tag_send, ep.stream_send, ep.stream_recv)),
        lambda: ep.am_send(1),
        lambda: ep.put(buffer, remote),
        lambda: ep.get(buffer, remote),
        lambda: ep.atomic("add", remote, 1),
        lambda: ep.unpack(key),
        *(ep.flush, memory.pack, memory.pack_raw, remote.view),
        lambda: memory.array,
        lambda: ep.handle,
    ]:
        with pytest.raises(Error, match="closed"):
            use()


@pytest.mark.parametrize("tls", TLS)
def test_any_order_of_closing_with_operations_pending(tls, monkeypatch):
    monkeypatch.setattr("ucxlab.native.progress.GRACE_S", 0.02)
    data = pattern(300_000)
    for order in list(itertools.permutations(range(6)))[::29]:
        with connected(tls) as (context, sender, receiver, ep):
            memory = context.allocate(data.nbytes)
            remote = ep.unpack(memory.pack())
            receiver.am_handler(1, lambda _: None)
            requests = [
                ep.tag_send(data, 1),
                receiver.tag_recv(memory, 2),
                ep.put(data, remote),
                ep.get(bytearray(data.nbytes), remote),
                ep.am_send(1, data, protocol="rndv"),
                ep.stream_recv(bytearray(8)),
            ]
            objects = [context, sender, receiver, ep, memory, remote]
            for index in order * 2:
                objects[index].close()
                for worker in (sender, receiver):
                    if not worker.closed:
                        worker.progress()
        assert [request for request in requests if not request.done] == [], order
        with pytest.raises(Error, match="closed before"):
            requests[1].wait()


def test_closing_an_endpoint_does_not_pull_a_buffer_from_under_the_peer(each_pair):
    _, _, receiver, ep = each_pair
    send, inbox = ep.tag_send(pattern(BIG), 1), bytearray(BIG)
    wait_until(lambda: receiver.tag_probe(1), WAIT)
    ep.close()
    with pytest.raises(Error, match="closed before"):
        send.wait()
    receiver.tag_recv(inbox, 1).wait(WAIT)
    assert inbox == pattern(BIG).tobytes()


def test_views_outlive_what_they_came_from():
    with connected() as (context, _, _, ep):
        memory = context.allocate(BIG)
        own, mapped = memory.array[5:], ep.unpack(memory.pack()).view()[5:]
    del context, ep, memory
    gc.collect()
    own[:] = 3
    assert (mapped == 3).all()


def test_dropped_buffers_and_requests_go_on(each_pair):
    _, _, receiver, ep = each_pair
    data, unread, inbox = pattern(BIG), np.zeros(BIG, "u1"), np.zeros(BIG, "u1")
    alive = [weakref.ref(data), weakref.ref(unread)]
    receiver.tag_recv(unread, 2)
    ep.tag_send(data, 1)
    del data, unread
    gc.collect()
    assert all(each() is not None for each in alive)
    ep.tag_send(pattern(BIG), 2)
    receiver.tag_recv(inbox, 1).wait(WAIT)
    assert (inbox == pattern(BIG)).all()
    wait_until(lambda: all(each() is None for each in alive), WAIT)


def test_a_pending_buffer_cannot_be_resized(pair):
    pair.receiver.tag_recv(inbox := bytearray(8))
    with pytest.raises(BufferError):
        inbox.clear()


def test_dropped_objects_stay_open(pair):
    key, inbox = pair.context.map(bytearray(b"kept")).pack(), bytearray(4)
    gc.collect()
    pair.ep.get(inbox, pair.ep.unpack(key)).wait(WAIT)
    assert inbox == b"kept"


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


def test_handler_closes_its_own_context(pair):
    pair.receiver.am_handler(1, lambda _: pair.context.close())
    for protocol in ("eager", "rndv", "eager"):
        pair.ep.am_send(1, bytes(100), protocol=protocol)
    with pytest.raises(Error, match="closed before"):
        pair.receiver.tag_recv(bytearray(1)).wait(WAIT)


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


def test_exit_with_everything_open():
    done = run_python("""
        import threading, ucxlab
        kept = []
        for tls in ("self", "posix,cma", "tcp"):
            context = ucxlab.Context({"TLS": tls})
            a = context.worker()
            b = a if tls == "self" else context.worker()
            ep, memory = a.connect(b.address), context.allocate(1 << 20)
            kept += [memory.array, ep.tag_send(bytes(1 << 22), 1)]
            ep.put(bytes(1 << 20), ep.unpack(memory.pack()))
        b.listen()

        def wait():
            try:
                b.tag_recv(bytearray(8), 2).wait()
            except ucxlab.Error:
                pass

        threading.Thread(target=wait, daemon=True).start()
    """)
    assert "Traceback" not in done.stderr


def test_forked_child_leaves_its_parents_objects_alone():
    done = run_python("""
        import os, sys, ucxlab
        context = ucxlab.Context({"TLS": "tcp"})
        a, b = context.worker(), context.worker()
        ep = a.connect(b.address)
        ep.flush().wait(60)
        if (pid := os.fork()) == 0:
            try:
                ep.tag_send(b"child")
            except ucxlab.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.waitpid(pid, 0)
        ep.tag_send(b"parent")
        print(b.tag_recv(bytearray(9)).wait(60).nbytes)
    """)
    assert "was forked from" in done.stdout
    assert done.stdout.endswith("6\n")


def test_closing_returns_descriptors_and_mappings():
    def cycle():
        for tls in TLS:
            with connected(tls) as (context, _, receiver, ep):
                ep.put(b"x", ep.unpack(context.allocate(4096).pack()))
                receiver.tag_recv(context.allocate(8), 1)
                ep.tag_send(b"x", 2, sync=True)
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), sum("SYSV" in line or "ucx_shm" in line for line in maps)

    gc.collect()
    assert cycle() == cycle() == cycle()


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


def test_put_to_memory_that_another_process_has_closed():
    with (
        peer("""
            import ucxlab
            context = ucxlab.Context({"TLS": "tcp"})
            worker = context.worker()
            listener = worker.listen()
            with context.allocate(4 << 20) as memory:
                print(listener.address[1], memory.pack().hex())
            listener.accept(60)
            print(worker.tag_recv(bytearray(5)).wait(60).nbytes)
            input()
        """) as other,
        ucxlab.Context({"TLS": "tcp"}) as context,
    ):
        port, key = other.stdout.readline().split()
        ep = context.worker().connect(("127.0.0.1", int(port)), error_handling=True)
        with pytest.raises(Error, match="another context"):
            ep.unpack(context.allocate(8).pack())
        ep.put(bytes(BIG), ep.unpack(bytes.fromhex(key)))
        ep.flush().wait(WAIT)
        ep.tag_send(b"alive").wait(WAIT)
        assert other.stdout.readline() == "5\n"


def test_free_lets_go_of_memory_whose_key_was_given_out(pair):
    for end, kept in [(ucxlab.Memory.close, True), (ucxlab.Memory.free, False)]:
        memory = pair.context.map(buffer := np.zeros(8))
        memory.pack()
        alive = weakref.ref(buffer)
        del buffer
        end(memory)
        assert (alive() is not None) == kept


def test_closing_in_the_middle_of_a_copy(pair):
    pair.ep.tag_send(bytes(8 * BIG), 1)
    wait_until(lambda: pair.receiver.tag_probe(1), WAIT)
    recv = pair.receiver.tag_recv(bytearray(8 * BIG), 1)
    pair.receiver.close()
    assert recv.nbytes == 8 * BIG

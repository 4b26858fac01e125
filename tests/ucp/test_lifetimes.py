"""No order of closing, dropping or exiting may crash or hang the interpreter."""

import gc
import itertools
import os
import weakref

import numpy as np
import pytest
from support import run_python
from support.ucx_pair import TLS, WAIT, connected, pattern, peer

import ucxlab
from ucxlab import Error
from ucxlab.ucp import wait_until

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


def test_handler_closes_its_own_context(pair):
    pair.receiver.am_handler(1, lambda _: pair.context.close())
    for protocol in ("eager", "rndv", "eager"):
        pair.ep.am_send(1, bytes(100), protocol=protocol)
    with pytest.raises(Error, match="closed before"):
        pair.receiver.tag_recv(bytearray(1)).wait(WAIT)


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

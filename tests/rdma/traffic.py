"""Verified traffic on verbs, for the guest: `uct`, `ucp` or `keepalive` under `ucxlab record`, or `registration`."""

import ctypes
import mmap
import random
import sys

import ucxlab
from ucxlab import uct
from ucxlab.trace.record.recording import Recording

REPEATS, BURST, WAIT = 10, 200, 120
AM_BYTES, RMA_BYTES, TAG_BYTES = 4096, 65536, 1 << 20


def transport_calls():
    """Each zcopy call, one at a time; then more short messages at once than the send queue holds."""
    config = {"RC_VERBS_TX_QUEUE_LEN": 32}
    with uct.Interface("rc_verbs", config=config) as near, uct.Interface("rc_verbs", config=config) as far:
        ep, got = near.connect(far), []
        far.am_handler(1, got.append)
        source, inbox, target = (each.allocate(RMA_BYTES) for each in (near, near, far))
        remote = near.unpack(target.pack())
        for seed in range(REPEATS):
            source.view[:] = data = random.Random(seed).randbytes(RMA_BYTES)
            ep.am("zcopy", 1, source.view[:AM_BYTES]).wait(WAIT)
            ep.put("zcopy", source, remote).wait(WAIT)
            ep.get("zcopy", inbox, remote).wait(WAIT)
            uct.wait_until(lambda: got, WAIT)
            assert got.pop() == data[:AM_BYTES]
            assert target.view == inbox.view == data

        ep.flush().wait(WAIT)
        refused = ep.refused
        burst = [ep.am("short", 1, b"%8d" % number) for number in range(BURST)]
        print("queued", ep.queued)
        burst[-1].wait(WAIT)
        uct.wait_until(lambda: len(got) == BURST, WAIT)
        assert [int(each) for each in got] == list(range(BURST))
        print("refused", ep.refused - refused)


def keepalives():
    """One active message over UD, then the checks that UCP would make of an idle endpoint."""
    with uct.Interface("ud_verbs") as near, uct.Interface("ud_verbs") as far:
        ep, got = near.connect(far), []
        far.am_handler(1, got.append)
        ep.am("short", 1, bytes(8)).wait(WAIT)
        prototype = ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p)
        check = prototype(ucxlab.native.symbol("uct_ep_check"))
        for _ in range(REPEATS):
            ep.flush().wait(WAIT)
            assert check(ep.handle, 0, None) == 0


def protocol_calls():
    """UCP's own choices: an active message, a put, a get and a large tagged message."""
    with ucxlab.Context({"TLS": "rc_verbs,ud_verbs", "ZCOPY_THRESH": "1k"}) as context:
        sender, receiver, got = context.worker(), context.worker(), []
        ep, target = sender.connect(receiver.address), context.map(bytearray(RMA_BYTES))
        receiver.am_handler(1, got.append)
        ep.flush().wait(WAIT)
        remote = ep.unpack(target.pack())
        for seed in range(REPEATS):
            data, fetched = random.Random(seed).randbytes(TAG_BYTES), bytearray(RMA_BYTES)
            # UCX splits a fetch by its buffer's alignment: on a page, or 48 bytes before a 512-byte boundary.
            offset = (512 - 48) * (seed % 2)
            inbox = memoryview(mmap.mmap(-1, offset + TAG_BYTES, flags=mmap.MAP_PRIVATE))[offset:]
            ep.am_send(1, data[:AM_BYTES], protocol="eager").wait(WAIT)
            ep.put(data[:RMA_BYTES], remote).wait(WAIT)
            ep.flush().wait(WAIT)
            ep.get(fetched, remote).wait(WAIT)
            recv = receiver.tag_recv(inbox, seed)
            ep.tag_send(data, seed).wait(WAIT)
            recv.wait(WAIT)
            assert (got.pop().data, fetched, inbox) == (data[:AM_BYTES], data[:RMA_BYTES], data)


def registrations():
    """Records the same large messages from buffers that UCX has never seen, from those again, and from mapped ones."""
    with ucxlab.Context({"TLS": "rc_verbs,ud_verbs"}, features="tag") as context:
        sender, receiver = context.worker(), context.worker()
        ep = sender.connect(receiver.address)
        ep.flush().wait(WAIT)
        for name in ("fresh", "reused", "mapped"):
            if name != "reused":
                buffers = [mmap.mmap(-1, 2 * TAG_BYTES, flags=mmap.MAP_PRIVATE) for _ in range(8)]
            if name == "mapped":
                buffers = [context.map(each) for each in buffers]
            with Recording(f"registration/{name}"):
                for source, inbox in zip(buffers[::2], buffers[1::2], strict=True):
                    recv = receiver.tag_recv(inbox)
                    ep.tag_send(source).wait(WAIT)
                    recv.wait(WAIT)


if __name__ == "__main__":
    steps = {"uct": transport_calls, "ucp": protocol_calls, "keepalive": keepalives}
    (steps | {"registration": registrations})[sys.argv[1]]()

"""Every call of every transport that this machine has."""

import numpy as np
import pytest
from support.ucx_pair import WAIT, pattern, peer

import ucxlab
from ucxlab import Error, uct

# What the five transports that need no hardware offer, in every release from 1.13 on.
COPIES = ["am_short", "am_bcopy", "put_short", "put_bcopy", "get_bcopy"]
OFFERED = {
    "self": COPIES,
    "posix": COPIES,
    "sysv": COPIES,
    "tcp": ["am_short", "am_bcopy", "am_zcopy", "put_zcopy"],
    "cma": ["put_zcopy", "get_zcopy"],
}
CALLS = [(transport, *call.split("_")) for transport, calls in OFFERED.items() for call in calls]


@pytest.fixture
def link():
    opened = []

    def connect(transport, config=None):
        opened.append(near := uct.Interface(transport, config=config))
        opened.append(far := near if transport == "self" else uct.Interface(transport, config=config))
        ep = near.connect(far.address)
        ep.flush().wait(WAIT)
        return ep, far

    yield connect
    for interface in opened:
        interface.close()


def test_frame_of_transports():
    frame = ucxlab.transports({"MM_SEG_SIZE": "4k"}).set_index("transport")
    for transport, calls in OFFERED.items():
        limits = frame.loc[transport].filter(regex="_(short|bcopy|zcopy)_max_bytes").dropna()
        assert [name.removesuffix("_max_bytes") for name in limits.index] == calls
    assert frame.loc["posix", "am_bcopy_max_bytes"] == 4096
    assert frame.loc["tcp", "device"] == "lo"
    assert frame.loc["cma", "get_zcopy_max_iov"] == 16
    assert (frame["am_short_max_bytes"].dtype, frame["device"].dtype) == ("Int64", "category")
    assert frame.loc["posix", ["rkey_ptr", "registers", "allocates"]].tolist() == [True, "", "host"]


def move(ep, far, op, method, data, pieces=1, header=b""):
    """Carry `data` across with one call, and return the bytes that arrived."""
    parts = np.array_split(data, pieces)
    if op == "am":
        got = []
        far.am_handler(7, got.append)
        assert ep.am(method, 7, parts, header=header).wait(WAIT).nbytes == len(header) + data.nbytes
        uct.wait_until(lambda: got, WAIT)
        return got[0]
    memory = far.allocate(data.nbytes + 8)
    remote = ep.interface.unpack(memory.pack())
    if op == "put":
        ep.put(method, parts, remote, offset=8).wait(WAIT)
        ep.flush().wait(WAIT)
        return memory.array[8:].tobytes()
    memory.array[8:] = data
    inbox = [bytearray(part.nbytes) for part in parts]
    ep.get(method, inbox, remote, offset=8).wait(WAIT)
    return b"".join(inbox)


@pytest.mark.parametrize(("transport", "op", "method"), CALLS)
def test_smallest_largest_and_scattered_data_arrive(link, transport, op, method):
    ep, far = link(transport)
    largest = min(far.capabilities[f"{op}_{method}_max_bytes"], 3 << 20)
    for nbytes, pieces in [
        (int(op != "am"), 1),
        (largest, 1),
        (60, 1 if (op, method) == ("put", "short") else 3),
    ]:
        data = pattern(nbytes)
        assert move(ep, far, op, method, data, pieces) == data.tobytes()
    for header in [b"h", b"8 bytes!", b"more than eight"] if op == "am" else []:
        assert move(ep, far, op, method, pattern(20), header=header) == header + pattern(20).tobytes()


@pytest.mark.parametrize(("transport", "op", "method"), CALLS)
def test_trace_has_exactly_these_calls(link, transport, op, method):
    ep, far = link(transport)
    header = b"head" if op == "am" else b""
    with ucxlab.record() as trace:
        for nbytes in (10, 20, 33):
            assert (
                move(ep, far, op, method, pattern(nbytes), header=header)
                == header + pattern(nbytes).tobytes()
            )
    counts = trace.counts[["transport", "op", "method", "count", "nbytes"]]
    assert counts.to_numpy().tolist() == [[transport, op, method, 3, 63 + 3 * len(header)]]
    assert trace.transfers["nbytes"].tolist() == [nbytes + len(header) for nbytes in (10, 20, 33)]
    assert (trace.transfers["status"] == "ok").all()


def test_registered_buffer_is_reached_in_place(link):
    ep, far = link("cma")
    target = bytearray(6)
    ep.put("zcopy", b"hello", ep.interface.unpack(far.register(target).pack()), 1).wait(WAIT)
    assert target == b"\0hello"


def test_endpoint_to_endpoint():
    with uct.Interface("tcp") as a, uct.Interface("tcp") as b:
        near, far, got = a.endpoint(), b.endpoint(), []
        with pytest.raises(Error, match="not connected"):
            near.am("short", 1)
        near.connect(far.address)
        far.connect(near.address)
        with pytest.raises(Error, match="already connected"):
            near.connect(far.address)
        a.am_handler(1, got.append)
        b.am_handler(1, lambda data: far.am("bcopy", 1, data + b" back"))
        near.am("short", 1, b"there and")
        uct.wait_until(lambda: got, WAIT)
        assert got == [b"there and back"]


def test_back_pressure_is_visible_and_keeps_order(link):
    ep, far = link("posix", {"MM_FIFO_SIZE": 8})
    got = []
    far.am_handler(1, lambda data: got.append(int(data)))
    requests = [ep.am("short", 1, b"%d" % number) for number in range(100)]
    assert [request.done for request in requests] == [True] * 8 + [False] * 92
    assert (ep.queued, ep.refused) == (92, 92)
    ep.flush().wait(WAIT)
    uct.wait_until(lambda: len(got) == 100, WAIT)
    assert got == list(range(100))
    assert ep.queued == 0


def test_rkey_ptr_and_put_across_processes():
    with (
        peer("""
            from ucxlab import uct
            interface = uct.Interface("posix")
            memory = interface.allocate(8)
            memory.view[:] = b"abcdefgh"
            print(interface.address.hex(), memory.pack().hex())
            input()
            print(bytes(memory.view).decode())
        """) as other,
        uct.Interface("posix") as interface,
    ):
        address, key = map(bytes.fromhex, other.stdout.readline().split())
        ep, remote = interface.connect(address), interface.unpack(key)
        assert remote.view().tobytes() == b"abcdefgh"
        remote.view()[0] = ord("X")
        ep.put("short", b"YZ", remote, 6)
        ep.fence()
        assert other.communicate("\n", WAIT)[0] == "XbcdefYZ\n"


def test_calls_beyond_the_limits_are_refused(link):
    (shared, posix), (copier, cma), (socket, _) = link("posix"), link("cma"), link("tcp")
    remote = copier.interface.unpack(cma.allocate(64).pack())
    mapped = shared.interface.unpack(posix.allocate(64).pack())
    for call, kind, message in [
        (lambda: shared.am("zcopy", 1), uct.Unsupported, "posix has no am_zcopy. It has am_short, am_bcopy"),
        (lambda: shared.tag_eager_zcopy(b"x"), uct.Unsupported, "no tag_zcopy"),
        (lambda: posix.tag_handler(print), uct.Unsupported, "no tag offload"),
        (lambda: cma.am_handler(1, print), uct.Unsupported, "no active messages"),
        (lambda: posix.register(bytearray(8)), uct.Unsupported, "Use allocate"),
        (lambda: posix.allocate(8, "cuda"), uct.Unsupported, "cannot use cuda memory"),
        (posix.endpoint, uct.Unsupported, "does not connect that way"),
        (remote.view, uct.Unsupported, "no rkey_ptr"),
        (lambda: uct.Interface("posx"), uct.Unsupported, "Did you mean 'posix'"),
        (lambda: uct.Interface("tcp", "absent0"), uct.Unsupported, "no tcp device 'absent0'"),
        (lambda: shared.am("short", 1, bytes(97), header=bytes(4)), Error, "at most 100 bytes, not 101"),
        (lambda: shared.am("short", 32), Error, "from 0 to 31"),
        (lambda: shared.am("copy", 1), Error, "Unknown method"),
        (lambda: socket.am("zcopy", 1, header=bytes(9000)), Error, "header of at most"),
        (lambda: copier.put("zcopy", [b"x"] * 17, remote), Error, "at most 16 buffers"),
        (lambda: shared.put("short", [b"x"] * 2, mapped), Error, "at most 1 buffers"),
        (lambda: copier.put("zcopy", b"", remote), Error, "at least 1 bytes"),
        (lambda: copier.put("zcopy", bytes(65), remote), Error, "run past"),
        (lambda: copier.get("zcopy", b"constant", remote), Error, "read-only"),
        (lambda: copier.put("zcopy", b"x", mapped), Error, "this endpoint's interface"),
        (lambda: shared.interface.connect(cma.address), Error, "is for cma, not posix"),
        (lambda: shared.interface.connect(b"garbage"), Error, "no interface address"),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_self_reaches_only_itself():
    with uct.Interface("self") as a, uct.Interface("self") as b, pytest.raises(Error, match="own interface"):
        a.connect(b)


@pytest.mark.parametrize("transport", ["posix", "tcp", "cma"])
@pytest.mark.parametrize("first", range(5))
def test_closing_with_operations_under_way(link, transport, first):
    ep, far = link(transport)
    memory = far.allocate(1 << 20)
    remote, method = ep.interface.unpack(memory.pack()), "bcopy" if transport == "posix" else "zcopy"
    requests = [ep.put(method, bytes(1 << 20), remote) for _ in range(8)]
    if transport != "cma":
        far.am_handler(1, len)
        requests += [ep.am("bcopy", 1, bytes(4000)) for _ in range(300)]
    objects = [ep, far, ep.interface, memory, remote]
    for each in objects[first:] + objects[:first]:
        each.close()
    assert all(request.done for request in requests)
    with pytest.raises(Error, match="closed"):
        ep.put(method, b"x", remote)


def test_closing_cancels_what_a_silent_peer_never_made_room_for(monkeypatch):
    monkeypatch.setattr("ucxlab.native.progress.GRACE_S", 0.02)
    with (
        peer("from ucxlab import uct; print(uct.Interface('posix').address.hex()); input()") as other,
        uct.Interface("posix") as interface,
    ):
        ep = interface.connect(bytes.fromhex(other.stdout.readline()))
        last = [ep.am("short", 1, b"x") for _ in range(2000)][-1]
        assert ep.queued
        ep.close()
        with pytest.raises(Error, match="closed before"):
            last.wait()
        assert ep.queued == 0


def test_death_of_a_peer_is_reported():
    with uct.Interface("tcp") as interface:
        with peer("""
            from ucxlab import uct
            interface = uct.Interface("tcp")
            print(interface.address.hex())
            uct.wait_until(lambda: False, 60)
        """) as other:
            ep = interface.connect(bytes.fromhex(other.stdout.readline()))
            ep.flush().wait(WAIT)
        with pytest.raises(uct.UcxError):
            for _ in range(10_000):
                ep.am("zcopy", 1, bytes(60_000)).wait(WAIT)
                interface.progress()


def test_closing_waits_for_copies_that_outlast_the_grace(link, monkeypatch):
    monkeypatch.setattr("ucxlab.native.progress.GRACE_S", 0.0001)
    ep, far = link("cma")
    remote, data = ep.interface.unpack(far.allocate(8 << 20).pack()), bytes(8 << 20)
    requests = [ep.put("zcopy", data, remote) for _ in range(20)]
    ep.interface.close()
    assert [request.status for request in requests] == ["ok"] * 20

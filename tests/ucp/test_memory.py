"""Remote memory: put, get, atomics and rkey_ptr."""

import numpy as np
import pytest
from support.ucx_pair import WAIT, connected, pattern, peer

import ucxlab
from ucxlab.native import library
from ucxlab.ucp import Unsupported


@pytest.mark.parametrize("nbytes", [0, 8, 1 << 20])
@pytest.mark.parametrize("allocated", [True, False])
def test_put_and_get(each_pair, nbytes, allocated):
    context, sender, _, ep = each_pair
    memory = context.allocate(nbytes + 16) if allocated else context.map(bytearray(nbytes + 16))
    memory.array[:] = 0
    remote, data, inbox = ep.unpack(memory.pack()), pattern(nbytes), bytearray(nbytes)
    assert (remote.address, remote.nbytes, remote.memory_type) == (memory.address, nbytes + 16, "host")
    ep.put(data, remote, offset=16).wait(WAIT)
    sender.flush().wait(WAIT)
    assert memory.view == bytes(16) + data.tobytes()
    assert ep.get(inbox, remote, 16).wait(WAIT).nbytes == nbytes
    assert inbox == data.tobytes()


def test_put_and_get_take_lists_where_ucx_does(each_pair):
    context, _, _, ep = each_pair
    memory, data = context.map(bytearray(50_000)), pattern(50_000)
    remote, inbox = ep.unpack(memory.pack()), [bytearray(5), bytearray(49_995)]
    if context.config["PROTO_ENABLE"] == "n":
        with pytest.raises(Unsupported, match="one call for each buffer"):
            ep.put([data[:9], data[9:]], remote)
        return
    ep.put([data[:9], data[9:]], remote)
    ep.flush().wait(WAIT)
    ep.get(inbox, remote).wait(WAIT)
    assert memory.view == b"".join(inbox) == data.tobytes()


@pytest.mark.parametrize("nbytes", [4, 8])
def test_atomics(each_pair, nbytes):
    context, _, _, ep = each_pair
    memory = context.allocate(64)
    words = memory.array.view(f"u{nbytes}")
    words[:] = 12
    remote, top = ep.unpack(memory.pack()), 2 ** (8 * nbytes) - 1
    steps = [
        ("add", 3, {}, 15),
        ("and", 6, {}, 6),
        ("or", 9, {}, 15),
        ("xor", 5, {}, 10),
        ("cswap", 1, {"compare": 11}, 10),
        ("cswap", 1, {"compare": 10}, 1),
        ("add", -2, {}, top),
        ("swap", 7, {}, 7),
    ]
    for op, value, more, after in steps:
        before = int(words[1])
        if op in ("and", "or", "xor") and library().release < (1, 14):
            with pytest.raises(Unsupported, match="fetch=False"):
                ep.atomic(op, remote, value)
            more, before = {"fetch": False}, None
        assert ep.atomic(op, remote, value, nbytes, nbytes=nbytes, **more).wait(WAIT).value == before
        ep.flush().wait(WAIT)
        assert words[:3].tolist() == [12, after, 12]
    assert ep.atomic("add", remote, 1, nbytes, nbytes=nbytes, fetch=False).wait(WAIT).value is None
    ep.flush().wait(WAIT)
    assert words[1] == 8


def test_fence_orders_puts(each_pair):
    context, sender, _, ep = each_pair
    memory = context.map(bytearray(1 << 20))
    remote = ep.unpack(memory.pack())
    ep.put(np.full(1 << 20, 1, "u1"), remote)
    sender.fence()
    ep.put(b"\2", remote, (1 << 20) - 1)
    ep.flush().wait(WAIT)
    assert memory.array[-2:].tolist() == [1, 2]


def test_memory_is_a_buffer(pair):
    source, target = pair.context.allocate(100), pair.context.allocate(100)
    source.array[:] = pattern(100)
    pair.ep.tag_send(source)
    pair.receiver.tag_recv(target).wait(WAIT)
    assert target.view == source.view


def test_rkey_ptr_views_another_process():
    with (
        peer("""
            import ucxlab
            context = ucxlab.Context({"TLS": "posix"})
            worker, memory = context.worker(), context.allocate(4096)
            memory.array.view("f8")[:] = 1.5
            print(worker.address.hex(), memory.pack().hex())
            input()
            print(memory.array.view("f8")[3])
        """) as other,
        ucxlab.Context({"TLS": "posix"}) as context,
    ):
        address, key = map(bytes.fromhex, other.stdout.readline().split())
        view = context.worker().connect(address).unpack(key).view("f8")
        assert view.tolist() == [1.5] * 512
        view[3] = -4
        assert other.communicate("\n", WAIT)[0] == "-4.0\n"


def test_rkey_ptr_says_when_it_cannot():
    with connected("tcp") as pair, pytest.raises(Unsupported, match="Use put and get"):
        pair.ep.unpack(pair.context.allocate(64).pack()).view()


def test_raw_address_and_key(pair):
    memory = pair.context.map(bytearray(b"abcdefgh"))
    ep = pair.sender.connect(pair.receiver.raw_address, raw=True)
    remote, inbox = ep.unpack_raw(memory.pack_raw(), memory.address, memory.nbytes), bytearray(3)
    ep.get(inbox, remote, 2).wait(WAIT)
    assert inbox == b"cde"

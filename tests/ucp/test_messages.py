"""Tags, active messages and streams."""

import asyncio

import numpy as np
import pytest
from support.sweeps import eventually
from support.ucx_pair import WAIT, pattern

import ucxlab
from ucxlab.ucp import Timeout, UcxError, wait_until


@pytest.mark.parametrize("nbytes", [0, 8, 5000, 70_000, 2 << 20])
@pytest.mark.parametrize("expected", [True, False])
def test_tagged_message_arrives_intact(each_pair, nbytes, expected):
    _, _, receiver, ep = each_pair
    data, inbox, tag = pattern(nbytes), np.zeros(nbytes + 3, "u1"), 2**64 - 1
    if expected:
        recv, send = receiver.tag_recv(inbox, tag), ep.tag_send(data, tag)
    else:
        send = ep.tag_send(data, tag)
        wait_until(lambda: receiver.tag_probe(tag), WAIT)
        assert receiver.tag_probe(mask=0) == (tag, nbytes)
        recv = receiver.tag_recv(inbox, tag)
    assert send.wait(WAIT).nbytes == nbytes
    assert (recv.wait(WAIT).nbytes, recv.tag, recv.status) == (nbytes, tag, "ok")
    assert inbox.tobytes() == data.tobytes() + bytes(3)
    assert receiver.tag_probe(tag) is None


def test_mask_selects_the_message(pair):
    for tag in (0x101, 0x202):
        pair.ep.tag_send(b"x", np.uint16(tag))
    assert pair.receiver.tag_recv(bytearray(1), 0x200, mask=0xF00).wait(WAIT).tag == 0x202
    assert pair.receiver.tag_recv(bytearray(1), mask=0).wait(WAIT).tag == 0x101


def test_sync_send_waits_for_its_receive(each_pair):
    send = each_pair.ep.tag_send(b"ping", 1, sync=True)
    with pytest.raises(Timeout, match="still pending"):
        send.wait(0.02)
    assert (send.status, send.nbytes, send.cancel()) == ("pending", None, False)
    each_pair.receiver.tag_recv(bytearray(4), 1).wait(WAIT)
    assert send.wait(WAIT).done


@pytest.mark.parametrize("nbytes", [100, 1 << 20])
def test_lists_of_buffers_are_one_message(each_pair, nbytes):
    data, first, second = pattern(nbytes), bytearray(7), bytearray(nbytes - 7)
    recv = each_pair.receiver.tag_recv([first, second], 1)
    each_pair.ep.tag_send([data[:33], b"", data[33:]], 1).wait(WAIT)
    assert recv.wait(WAIT).nbytes == nbytes
    assert first + second == data.tobytes()


@pytest.mark.parametrize("nbytes", [100, 1 << 20])
def test_a_short_buffer_is_an_error(each_pair, nbytes):
    inbox = bytearray(20)
    recv = each_pair.receiver.tag_recv(memoryview(inbox)[:10], 1)
    each_pair.ep.tag_send(pattern(nbytes), 1)
    with pytest.raises(UcxError, match=f"has {nbytes} bytes: give a larger buffer") as caught:
        recv.wait(WAIT)
    assert caught.value.status == recv.status == "Message truncated"
    assert inbox[10:] == bytes(10)


def test_cancelled_receive_frees_its_buffer_and_takes_nothing(pair):
    inbox = bytearray(1)
    recv = pair.receiver.tag_recv(inbox, 1)
    assert recv.cancel()
    with pytest.raises(UcxError, match="canceled"):
        recv.wait()
    inbox.append(0)
    pair.ep.tag_send(b"ab", 1)
    pair.receiver.tag_recv(inbox, 1).wait(WAIT)
    assert inbox == b"ab"


def test_requests_can_be_awaited(pair):
    data, inbox = pattern(1 << 20), np.zeros(1 << 20, "u1")

    async def late_send():
        await asyncio.sleep(0.02)
        await pair.ep.tag_send(data, 5)

    async def both():
        return await asyncio.wait_for(asyncio.gather(pair.receiver.tag_recv(inbox, 5), late_send()), WAIT)

    assert asyncio.run(both())[0].tag == 5
    assert (inbox == data).all()


@pytest.mark.parametrize(
    ("protocol", "nbytes"), [(None, 0), ("eager", 9), ("eager", 300_000), ("rndv", 9), ("rndv", 2 << 20)]
)
def test_active_message_reaches_its_handler(each_pair, protocol, nbytes):
    got, data = [], pattern(nbytes)
    each_pair.receiver.am_handler(3, got.append)
    each_pair.receiver.am_handler(4, pytest.fail)
    each_pair.ep.am_send(3, data, header=b"head", protocol=protocol).wait(WAIT)
    wait_until(lambda: got, WAIT)
    assert got == [(3, b"head", data.tobytes(), protocol == "rndv")]


def test_rendezvous_goes_into_the_allocated_buffer(pair):
    got, inbox, data = [], np.zeros(1 << 20, "u1"), pattern(1 << 20)
    pair.receiver.am_handler(1, got.append, allocate=lambda nbytes: inbox)
    pair.ep.am_send(1, [data[:5], data[5:]], protocol="rndv")
    wait_until(lambda: got, WAIT)
    assert got[0].data is inbox
    assert (inbox == data).all()


def test_handlers_may_send_and_wait_and_run_in_order(pair):
    back, replies = pair.receiver.connect(pair.sender.address), []
    pair.receiver.am_handler(1, lambda message: back.am_send(2, message.data, protocol="eager").wait(WAIT))
    pair.sender.am_handler(2, lambda message: replies.append(int(message.data)))
    for number in range(2000):
        pair.ep.am_send(1, b"%d" % number)
    wait_until(lambda: len(replies) == 2000, WAIT)
    assert replies == list(range(2000))


def test_stream_keeps_bytes_in_order(each_pair):
    _, sender, receiver, ep = each_pair
    back = ep if receiver is sender else receiver.connect(sender.address)
    data, head, rest = pattern(100_000), bytearray(10), bytearray(99_990)
    for piece in (data[:4], data[4:50_000], data[50_000:]):
        ep.stream_send(piece)
    assert back.stream_recv(head).wait(WAIT).nbytes == 10
    assert back.stream_recv(rest).wait(WAIT).nbytes == 99_990
    assert head + rest == data.tobytes()
    ep.stream_send(b"end")
    assert back.stream_recv(head, wait_all=False).wait(WAIT).nbytes == 3


def test_progress_polls_one_worker_only(pair):
    recv = pair.receiver.tag_recv(bytearray(1))
    pair.ep.flush().wait(WAIT)
    pair.ep.tag_send(b"x")
    pair.sender.progress()
    assert not recv.done
    # The first packet shows only after UCX's async thread has had a turn.
    eventually(lambda: pair.receiver.progress() and recv.done, WAIT)


def test_public_names_are_the_bindings():
    assert ucxlab.Request is ucxlab.ucp.Request is ucxlab.uct.Request

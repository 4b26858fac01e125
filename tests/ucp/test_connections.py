"""Listeners, other processes, and peers that die."""

import socket

import pytest
from support.ucx_pair import WAIT, pattern, peer

import ucxlab
from ucxlab.ucp import Timeout, UcxError, wait_until

ECHO = """
    import ucxlab
    worker = ucxlab.Context({"TLS": "tcp"}).worker()
    listener = worker.listen()
    print(listener.address[1])
    ep, inbox = listener.accept(60), bytearray(1 << 20)
    worker.tag_recv(inbox, 1).wait(60)
    ep.tag_send(inbox, 2).wait(60)
    ucxlab.ucp.wait_until(lambda: False, 60)
"""


@pytest.fixture
def worker():
    with ucxlab.Context({"TLS": "tcp"}) as context:
        yield context.worker()


@pytest.mark.parametrize("error_handling", [False, True])
def test_listener_in_one_process(worker, error_handling):
    with ucxlab.Context({"TLS": "tcp"}) as context:
        listener = context.worker().listen("localhost")
        assert listener.address[0] == "127.0.0.1"
        client = worker.connect(listener.address, error_handling=error_handling)
        server, inbox = listener.accept(WAIT), bytearray(5)
        client.stream_send(b"hello")
        server.stream_recv(inbox).wait(WAIT)
        assert inbox == b"hello"
        client.close()
        wait_until(lambda: server.error, WAIT)


def test_death_of_a_peer_fails_what_is_pending(worker):
    errors, data, inbox = [], pattern(1 << 20), bytearray(1 << 20)
    with peer(ECHO) as other:
        ep = worker.connect(("127.0.0.1", int(other.stdout.readline())), on_error=errors.append)
        ep.tag_send(data, 1)
        worker.tag_recv(inbox, 2).wait(WAIT)
        assert inbox == data.tobytes()
        unanswered = ep.tag_send(data, 9, sync=True)
    with pytest.raises(UcxError):
        unanswered.wait(WAIT)
    wait_until(lambda: errors, WAIT)
    assert errors == [ep.error]
    with pytest.raises(UcxError, match="peer has gone"):
        ep.tag_send(b"x")


def test_nobody_listens(worker):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(UcxError):
            worker.connect(unheard.getsockname()).tag_send(b"x", sync=True).wait(WAIT)


def test_nobody_connects(worker):
    with pytest.raises(Timeout, match="Nobody connected"):
        worker.listen().accept(0.01)


def test_closing_a_listener_turns_waiting_peers_away(worker):
    listener = worker.listen()
    ep = worker.connect(listener.address, error_handling=True)
    wait_until(lambda: listener._waiting, WAIT)
    listener.close()
    wait_until(lambda: ep.error, WAIT)


def test_busy_port_gives_ucxs_own_words(worker):
    with pytest.raises(UcxError, match=r"(?s)free port.*UCX: .*Address already in use"):
        worker.listen(*worker.listen().address)


@pytest.mark.parametrize("where", [("127.0.0.1", 70000), ("127.0.0.1", "80"), (None, 1)])
def test_bad_socket_address(worker, where):
    with pytest.raises(ucxlab.Error, match=r"port|host"):
        worker.listen(*where)

"""Connections made by socket address, where no worker address says who the peer is."""

import pytest
from support.programs import QUICK_START, assert_whole, reports, rows, traced
from support.ucx_builds import build

EXCHANGE = [
    (*ends, size) for client in [1, 2] for ends in [(client, 0), (0, client)] for size in [64, 1 << 20]
]


@pytest.fixture(params=["1.13", "1.22"])
def record(request, tmp_path):
    ucx = build(request.param)
    env = ucx.env | QUICK_START | {"UCX_TLS": "tcp", "UCX_SOCKADDR_TLS_PRIORITY": "tcp"}
    return lambda ending: traced(tmp_path, ucx.compile("listener.c"), ending, env=env)


def exchange(run):
    messages = run.trace.messages.sort_values("start_ns")
    return [
        (run.ranks[a], run.ranks[b], size) for a, b, size in rows(messages, "sender", "receiver", "nbytes")
    ]


def test_messages_find_their_ends(record):
    run = record("close")
    assert_whole(run.trace, processes=3)
    assert exchange(run) == EXCHANGE


def test_send_to_a_peer_that_dies_has_the_error_that_the_program_saw(record):
    run = record("die")
    [status] = reports(run.output, "failure").status
    assert status != "Success"
    failed = run.trace.ops[run.trace.ops.status != "ok"]
    assert rows(failed, "op", "status") == [("tag_send", status)]
    assert [run.ranks.get(peer) for (peer,) in rows(failed, "peer")] == [2]
    ended = {run.ranks[process]: how for process, how in rows(run.trace.processes, "process", "ended")}
    assert ended == {0: "clean", 1: "clean", 2: "unclean"}
    assert exchange(run) == EXCHANGE

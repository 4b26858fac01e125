"""UCX's own benchmark, at both of its levels. With no warm-up, its loops imply every count."""

import socket

import pytest
from support.programs import QUICK_START, assert_whole, tally, totals, traced
from support.ucx_builds import build

ITERATIONS = 200
RUN = ["-n", ITERATIONS, "-w", 0]

# The client tries again until the server listens. $0 is ucx_perftest.
PAIR = """
"$0" "$@" & server=$!
for attempt in $(seq 300); do
    "$0" 127.0.0.1 "$@" && { wait $server; exit; }
    sleep 0.1
done
kill $server; exit 1
"""


def client_and_server(folder, ucx, *options, transports):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    env = ucx.env | QUICK_START | {"UCX_TLS": transports}
    return traced(
        folder, "sh", "-c", PAIR, ucx.tool("ucx_perftest"), "-p", port, *RUN, *options, env=env
    ).trace


@pytest.mark.parametrize("version", ["1.13", "1.22"])
@pytest.mark.parametrize(
    ("size", "route", "nbytes"),
    [(8, ("posix", "am", "short"), 16), (1 << 20, ("cma", "get", "zcopy"), 1 << 20)],
)
def test_ucp_ping_pong(tmp_path, version, size, route, nbytes):
    trace = client_and_server(tmp_path, build(version), "-t", "tag_lat", "-s", size, transports="posix,cma")
    assert_whole(trace, processes=2)
    assert tally(trace.ops[trace.ops.op != "flush"], "process", "op", "nbytes", "status") == {
        (process, op, size, "ok"): ITERATIONS for process in [0, 1] for op in ["tag_send", "tag_recv"]
    }
    counts = totals(trace.counts, "process", "transport", "op", "method")
    assert counts[0, *route] == counts[1, *route] == (ITERATIONS, ITERATIONS * nbytes)


@pytest.mark.parametrize("version", ["1.13", "1.22"])
@pytest.mark.parametrize(
    ("test", "transport", "device", "layout", "size"),
    [
        ("am_bw", "self", None, "short", 64),
        ("am_bw", "posix", "memory", "shortiov", 64),
        ("am_bw", "sysv", "memory", "bcopy", 4096),
        ("am_bw", "tcp", "lo", "zcopy", 4096),
        ("put_bw", "posix", "memory", "short", 64),
        ("put_bw", "sysv", "memory", "bcopy", 4096),
        ("put_bw", "cma", "memory", "zcopy", 65536),
        ("get", "posix", "memory", "bcopy", 4096),
        ("get", "cma", "memory", "zcopy", 65536),
        ("fadd", "posix", "memory", "short", 8),
    ],
)
def test_uct_loop(tmp_path, version, test, transport, device, layout, size):
    ucx = build(version)
    device = device or {"1.13": "memory0", "1.22": "memory"}[version]
    options = ["-l", *RUN, "-t", test, "-x", transport, "-d", device, "-D", layout, "-s", size]
    trace = traced(tmp_path, ucx.tool("ucx_perftest"), *options, env=ucx.env | QUICK_START).trace
    assert_whole(trace, processes=1)
    op = {"am_bw": "am", "put_bw": "put", "get": "get", "fadd": "atomic"}[test]
    calls = ITERATIONS + (op in ["put", "atomic"])  # One more tells the receiver that the stream is over.
    assert totals(trace.counts, "transport", "device", "op", "method") == {
        (transport, device, op, layout.removesuffix("iov")): (calls, calls * size)
    }
    assert trace.ops.empty

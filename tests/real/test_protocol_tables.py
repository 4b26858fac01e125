"""`protocol` and `transport` against UCX's own tables for the same run, at both edges of each range."""

import pytest
from support.programs import QUICK_START, reports, rows, traced, untraced
from support.protocol_tables import ProtocolTables
from support.ucx_builds import build

LARGEST = 4 << 20
LADDER = {8, 1000, 4096, 20_000, 100_000, 1 << 20, LARGEST}
TRANSPORTS = {"self": "self", "posix": "posix", "sysv": "sysv", "cma": "posix,cma", "tcp": "tcp"}
OPS = ["tag", "am", "put", "get"]


def compare(folder, version, transport, kind, **settings):
    ucx, op = build(version), kind.removesuffix("-allocated")
    env = ucx.env | QUICK_START | {"UCX_TLS": TRANSPORTS[transport], "UCX_PROTO_INFO": "used"} | settings
    command = [ucx.compile("traffic.c"), 1 if transport == "self" else 2, kind, 1]
    output = untraced(*command, *sorted(LADDER), env=env)
    if "cfg#" not in output:
        # `used` came with 1.22, and leaves out a table whose every operation was sent inline.
        assert version != "1.22" or op == "put"
        env["UCX_PROTO_INFO"] = "y"
        output = untraced(*command, *sorted(LADDER), env=env)
    survey = ProtocolTables(folder, output)
    empty = {0} if op in ["tag", "am"] else set()  # An empty put or get sends nothing.
    sizes = sorted(empty | LADDER | survey.edges(LARGEST))

    run = traced(folder, *command, *sizes, env=env)
    pids = reports(run.output, "process").sort_values("rank").pid.tolist()
    said = ProtocolTables(folder, run.output)
    expected = [(size, *said.route(op, size, pids[0], pids[-1])) for size in sizes]
    for name in [f"{op}_send", f"{op}_recv"] if op in ["tag", "am"] else [op]:
        assert rows(run.trace.ops[run.trace.ops.op == name], "nbytes", "protocol", "transport") == expected
    if op in ["tag", "am"]:
        assert rows(run.trace.messages.sort_values("start_ns"), "nbytes", "protocol", "transport") == expected


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_defaults(tmp_path, transport, op):
    compare(tmp_path, "1.22", transport, op)


@pytest.mark.parametrize("op", ["put-allocated", "get-allocated"])
@pytest.mark.parametrize("transport", ["self", "posix", "sysv", "cma"])
def test_memory_that_ucx_allocated(tmp_path, transport, op):
    compare(tmp_path, "1.22", transport, op)


@pytest.mark.parametrize("op", ["tag", "am"])
@pytest.mark.parametrize(
    ("transport", "settings"),
    [
        ("cma", {"UCX_RNDV_SCHEME": "put_zcopy"}),
        ("tcp", {"UCX_RNDV_SCHEME": "put_zcopy"}),
        ("tcp", {"UCX_RNDV_THRESH": "1000"}),
        ("tcp", {"UCX_RNDV_THRESH": "inf", "UCX_ZCOPY_THRESH": "1000"}),
    ],
    ids=str,
)
def test_forced_protocols(tmp_path, transport, settings, op):
    compare(tmp_path, "1.22", transport, op, **settings)


@pytest.mark.parametrize(("transport", "op"), [("cma", "tag"), ("tcp", "am"), ("posix", "get")])
@pytest.mark.parametrize("version", ["1.17", "1.19"])
def test_older_versions(tmp_path, version, transport, op):
    compare(tmp_path, version, transport, op)

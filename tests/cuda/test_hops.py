"""Each hop of a message between two processes, against the tables that UCX prints under UCX_PROTO_INFO."""

import itertools
import re
import sys
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from support import run_cli
from support.gpu import environment

import ucxlab

OPS = ["tag", "unexpected", "am", "stream", "put", "get"]
PATHS = ["host:cuda", "cuda:host", "cuda:cuda", "cuda-managed:cuda-managed"]
SIZES = [8, 20_000, 300_000, 1_300_000]
CASES = [(op, *path.split(":"), size) for op, path, size in itertools.product(OPS, PATHS, SIZES)]
FRAGMENT = 512 << 10
SETTINGS = {
    "tcp": {"UCX_TLS": "tcp,cuda_copy"},
    # UCXX, and so Dask, switches off UCX's cache of memory types.
    "posix": {"UCX_TLS": "posix,cuda_copy", "UCX_MEMTYPE_CACHE": "n"},
    "cuda_ipc": {"UCX_TLS": "posix,cma,cuda_copy,cuda_ipc", "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"},
}
# The first of these that is found in a table's description gives UCX's name for the protocol.
NAMES = {
    "rendezvous": {
        "copy to attached": "rndv/rkey_ptr/mtype",
        "fragmented copy-in": "rndv/am/bcopy",
        "zero-copy read": "rndv/get/zcopy",
        "read from remote": "rndv/get/mtype",
        "^(pipeline )?cuda_copy, .*write to remote": "rndv/put/mtype",
        "write to remote": "rndv/put/zcopy",
        "zero-copy": "rndv/am/zcopy",
    },
    "eager": {
        "short": "egr/short",
        "multi-frag.*zero-copy": "egr/multi/zcopy",
        "multi-frag": "egr/multi/bcopy",
        "zero-copy": "egr/single/zcopy",
        "copy-in": "egr/single/bcopy",
    },
    "stream": {"zero-copy": "stream/multi/zcopy", "copy-in": "stream/multi/bcopy"},
    "put": {"emulation": "put/am/bcopy", "zero-copy": "put/offload/zcopy"},
    "get": {"emulation": "get/am/bcopy", "zero-copy": "get/zcopy"},
}


class Exchange:
    def __init__(self, name, folder):
        program = [
            Path(__file__).with_name("exchange.py"),
            *(",".join(map(str, x)) for x in (OPS, PATHS, SIZES)),
        ]
        env = {"UCX_PROTO_INFO": "y", "UCX_RNDV_FRAG_SIZE": f"host:{FRAGMENT},cuda:{FRAGMENT}"}
        env |= environment() | SETTINGS[name]
        done = run_cli("record", "-o", folder / "trace", "--", sys.executable, *program, env=env)
        (folder / "tables").write_text(done.stdout)
        self.name, self.trace = name, ucxlab.load(folder / "trace")
        self.ranges = list(ucxlab.read_protocols(folder / "tables").itertuples())
        ops = self.trace.ops.query("op != 'flush'").sort_values("start_ns")
        sends, recvs = ops[~ops.op.str.endswith("recv")], ops[ops.op.str.endswith("recv")]
        assert (len(sends), len(recvs)) == (len(CASES), sum(case[0] not in ("put", "get") for case in CASES))
        # Puts and gets come last, and have no receive.
        self.ends = list(itertools.zip_longest(sends.itertuples(), recvs.itertuples()))

    def rows(self, title, size):
        """The description and the first lane of the size, in each table that has the title."""
        return {
            (row.protocol.removeprefix("(?) "), str(row.lanes).split("/")[0].split()[-1])
            for row in self.ranges
            if re.fullmatch(title, row.operation)
            and row.first_byte <= size
            and (not isinstance(row.last_byte, int) or size <= row.last_byte)
        }

    def planned(self, op, source, target, size):
        """Yields the protocol, the transport, the description and the direction of each staging copy."""
        a, b = (rf"{memory}( memory|/\S+)?" for memory in (source, target))
        title, family = {
            "am": (rf"active message by ucp_am_send\* from {a}", "eager"),
            "stream": (rf"stream message by ucp_stream_send\* from {a}", "stream"),
            "put": (rf"remote memory write by ucp_put\* from {a} to {b}", "put"),
            "get": (rf"remote memory read by ucp_get\* into {b} from {a}", "get"),
        }.get(op, (rf"tagged message by ucp_tag_send\* from {a}", "eager"))
        rows = self.rows(title, size)
        if any(words.startswith("rendezvous") for words, _ in rows):
            rows, family = self.rows(f"rendezvous data fetch into {b} from {a}", size), "rendezvous"
        for words, lane in rows:
            name = next((name for sign, name in NAMES[family].items() if re.search(sign, words)), words)
            # An active message that is not a rendezvous reaches its handler in host memory.
            lands = "host" if (op, family) == ("am", "eager") else target
            if name.endswith("bcopy") or "egr" in name or "/am/" in name or family == "stream":
                out = "host" if source != "host" else None
                back = "host" if lands != "host" else None
            else:
                out = (re.match(r"(?:pipeline )?cuda_copy, [^,]+, frag (\w+)", words) or [None, None])[1]
                back = (re.search(r", cuda_copy, frag (\w+)$", words) or [None, None])[1]
            hops = [direction(source, out)] * bool(out) + [direction(back, lands)] * bool(back)
            prefix = "am/" if (op, family) == ("am", "eager") else ""
            yield prefix + name, "cuda_copy" if "attached" in words else lane, hops


def direction(*memories):
    return " to ".join("host" if memory == "host" else "device" for memory in memories)


@pytest.fixture(scope="module", params=SETTINGS)
def exchange(request, tmp_path_factory):
    return Exchange(request.param, tmp_path_factory.mktemp(request.param))


def test_protocols_and_hops_are_those_of_the_tables(exchange):
    transfers = exchange.trace.transfers
    assert transfers.query("transport.str.startswith('cuda')").op_id.notna().all()
    for case, (send, recv) in zip(CASES, exchange.ends, strict=True):
        own = transfers[transfers.op_id.isin([send.op_id, recv.op_id if recv else -1])].sort_values(
            "start_ns"
        )
        staged, wire = own[own.kind == "staging"], own[own.kind.isin(["eager", "data"])]
        # UCX stages by a get where the data starts, and by a put where it ends.
        hops = [rows for op in ("get", "put") if len(rows := staged[staged.op == op])]
        seen = send.protocol, send.transport, ["/".join(set(rows.direction)) for rows in hops]
        assert seen in list(exchange.planned(*case)), case

        size = case[-1]
        pieces = len(wire) if (staged.method == "short").all() else -(-size // FRAGMENT)
        assert [(len(rows), rows.nbytes.sum()) for rows in hops] == [(pieces, size)] * len(hops), case
        if send.transport == "cuda_ipc":
            assert (set(wire.direction), wire.nbytes.sum()) == ({"device to device"}, size), case
        else:
            assert wire.direction.isna().all(), case
        if recv and len(hops):
            assert staged.end_ns.max() <= max(send.end_ns, recv.end_ns), case


def test_the_cases_reach_each_kind_of_protocol(exchange):
    expected = {
        "tcp": {"egr/single/bcopy", "egr/multi/bcopy", "rndv/am/bcopy", "put/am/bcopy", "get/am/bcopy"},
        "posix": {"egr/short", "rndv/rkey_ptr/mtype"},
        "cuda_ipc": {"rndv/get/zcopy", "rndv/get/mtype", "rndv/put/mtype", "put/offload/zcopy", "get/zcopy"},
    }
    assert {send.protocol for send, _ in exchange.ends} >= expected[exchange.name]
    assert len(exchange.trace.messages) == 3 * len(PATHS) * len(SIZES)


def test_counts_are_those_of_the_transfers(exchange):
    keys, trace = ["process", "transport", "op", "method"], exchange.trace
    counted = trace.counts.query("transport.str.startswith('cuda')").set_index(keys)[["count", "nbytes"]]
    listed = (
        trace.transfers.dropna(subset="direction").groupby(keys, observed=True).nbytes.agg(["size", "sum"])
    )
    assert Counter(map(tuple, counted.reset_index().to_numpy())) == Counter(
        map(tuple, listed.reset_index().to_numpy())
    )
    assert counted["count"].sum() > len(CASES)


def test_memory_types(exchange):
    for (op, source, target, _), (send, recv) in zip(CASES, exchange.ends, strict=True):
        declared = [(send, target if op == "get" else source)] + [(recv, target)] * (op in OPS[:2])
        for end, memory in declared:
            # Without its cache, UCX keeps no note of what it took for host memory.
            assert end.memory_type == memory or (memory == "host" and str(end.memory_type) == "nan")


def test_the_anatomy_names_each_hop(exchange):
    send, _ = exchange.ends[CASES.index(("tag", "cuda", "cuda", SIZES[-1]))]
    ax = ucxlab.plot.anatomy(exchange.trace, send.op_id)
    steps = [label.get_text().partition(":")[0] for label in ax.get_yticklabels()]
    plt.close(ax.figure)
    expected = {
        "tcp": ["device to host", "data", "host to device"],
        "posix": ["device to host", "host to device"],
        "cuda_ipc": ["device to device"],
    }
    assert [step for step in steps if " to " in step or step == "data"] == expected[exchange.name]


def test_emulated_access_to_a_gpu_gets_no_advice_for_host_memory(exchange):
    findings = exchange.trace.findings()
    advice = findings.advice[findings["kind"] == "emulated_rma"]
    assert len(advice) == 2 and advice.str.contains("GPU memory at one end").all()

"""Ten operations of one size, on five versions of UCX.

The expected values come from UCX: its header structs and default segment sizes, the tables that
`UCX_PROTO_INFO=y` and `ucx_info -e` print, and, for 1.22, the counters of a build with statistics.
"""

from typing import NamedTuple

import pytest
from support.programs import QUICK_START, assert_whole, rows, tally, totals, traced, untraced
from support.ucx_builds import VERSIONS, build

KIB, MIB = 1 << 10, 1 << 20
ORIGIN, TARGET = 0, 1


class Answer(NamedTuple):
    """What one operation does."""

    protocol: str
    transport: str
    payload: dict  # (rank, op, method) -> (transfers, bytes)
    handshake: tuple = ()  # (rank, kind)
    segments: int = 0


def fragmented(size, packet, header):
    packets = -(-size // (packet - header))
    return packets, size + packets * header


ALONE_RKEY_PTR = Answer("rndv/rkey_ptr", "self", {}, ((0, "rts"), (0, "ats")), segments=4)
ALONE_BCOPY = Answer(
    "rndv/am/bcopy", "self", {(0, "am", "bcopy"): fragmented(2 * MIB, 8192, 16)}, ((0, "rts"), (0, "rtr"))
)
FETCHED = Answer(
    "rndv/get/zcopy", "cma", {(TARGET, "get", "zcopy"): (1, 2 * MIB)}, ((ORIGIN, "rts"), (TARGET, "ats"))
)
CMA_PUT = Answer("put/offload/zcopy", "cma", {(ORIGIN, "put", "zcopy"): (1, MIB)})
CMA_GET = Answer("get/zcopy", "cma", {(ORIGIN, "get", "zcopy"): (1, MIB)})
POSIX_PUT = Answer("put/am/bcopy", "posix", {(ORIGIN, "am", "bcopy"): fragmented(MIB, 8256, 20)})
POSIX_GET = Answer("get/am/bcopy", "posix", {(TARGET, "am", "bcopy"): fragmented(MIB, 8256, 16)})
TCP_SHORT = Answer("egr/short", "tcp", {(ORIGIN, "am", "short"): (1, 4 * KIB + 8)})
TCP_ZCOPY = Answer("egr/single/zcopy", "tcp", {(ORIGIN, "am", "zcopy"): (1, 4 * KIB + 8)})
TCP_PUT = Answer("put/offload/zcopy", "tcp", {(ORIGIN, "put", "zcopy"): (1, MIB)})
TCP_AM_PUT = Answer("put/am/bcopy", "tcp", {(ORIGIN, "am", "bcopy"): fragmented(MIB, 8192, 20)})

# An answer for each of VERSIONS.
ANSWERS = {
    ("self", "tag", 2 * MIB): [ALONE_BCOPY, *[ALONE_RKEY_PTR] * 4],
    ("posix,cma", "tag", 2 * MIB): [FETCHED] * 5,
    ("posix,cma", "put", MIB): [POSIX_PUT, POSIX_PUT, *[CMA_PUT] * 3],
    ("posix,cma", "get", MIB): [POSIX_GET, POSIX_GET, *[CMA_GET] * 3],
    ("tcp", "tag", 4 * KIB): [TCP_SHORT, TCP_SHORT, TCP_ZCOPY, TCP_SHORT, TCP_ZCOPY],
    ("tcp", "put", MIB): [TCP_AM_PUT, TCP_AM_PUT, *[TCP_PUT] * 3],
}


class Case:
    def __init__(self, version, transports, op, size):
        self.ucx, self.op, self.size = build(version), op, size
        self.answer = ANSWERS[transports, op, size][VERSIONS.index(version)]
        self.processes = 1 if transports == "self" else 2
        self.command = [self.ucx.compile("traffic.c"), self.processes, op, 10, size]
        self.env = self.ucx.env | QUICK_START | {"UCX_TLS": transports}

    def record(self, folder, level="events"):
        run = traced(folder, *self.command, env=self.env, level=level)
        self.trace, self.ranks = run.trace, run.ranks
        return self

    def frame(self, name):
        frame = getattr(self.trace, name)
        return frame.assign(rank=frame.process.map(self.ranks))

    @property
    def payload(self):
        return {
            (rank, self.answer.transport, op, method): (10 * count, 10 * nbytes)
            for (rank, op, method), (count, nbytes) in self.answer.payload.items()
        }


@pytest.fixture(
    scope="module",
    params=[(version, *row) for version in VERSIONS for row in ANSWERS],
    ids=lambda param: "-".join(map(str, param[:3])),
)
def case(request, tmp_path_factory):
    return Case(*request.param).record(tmp_path_factory.mktemp("known"))


def test_payloads_arrive_untraced_too(case):
    assert untraced(*case.command, env=case.env).count("process") == case.processes


def test_processes(case):
    assert_whole(case.trace, case.processes)
    assert set(case.trace.processes.ucx_version) == {case.ucx.version}


def test_operations(case):
    ops = case.frame("ops").query("op != 'flush'")
    expected = {(ORIGIN, case.op, None): 10}
    if case.op == "tag":
        expected = {(ORIGIN, "tag_send", 7): 10, (case.processes - 1, "tag_recv", 7): 10}
    assert tally(ops, "rank", "op", "tag") == expected
    assert set(rows(ops, "nbytes", "status", "memory_type")) == {(case.size, "ok", "host")}


def test_counts(case):
    """Connection set-up and handshakes are active messages, so every other row is payload alone."""

    def unshared(counts):
        return {key: value for key, value in counts.items() if key[2] != "am" or key[3] == "zcopy"}

    counts = totals(case.frame("counts"), "rank", "transport", "op", "method")
    assert unshared(counts) == unshared(case.payload)


def test_transfers_by_kind(case):
    transfers = case.frame("transfers").assign(count=1)
    payload = transfers[transfers.kind.isin(["eager", "data"])]
    assert totals(payload, "rank", "transport", "op", "method") == case.payload
    handshake = transfers[transfers.kind.isin(["rts", "rtr", "ats", "atp"])]
    assert tally(handshake, "rank", "kind") == dict.fromkeys(case.answer.handshake, 10)
    assert payload.op_id.notna().all() and handshake.op_id.notna().all()
    assert set(transfers.status) == {"ok"}


def test_segments(case):
    segments, ops = case.trace.segments, case.trace.ops
    assert rows(segments, "op_id", "offset", "nbytes") == [
        (receive, index * 512 * KIB, 512 * KIB)
        for receive in ops[ops.op == "tag_recv"].op_id
        for index in range(case.answer.segments)
    ]


def test_protocol_and_peer(case):
    ops = case.frame("ops").query("op != 'flush'")
    assert set(rows(ops, "protocol", "transport")) == {(case.answer.protocol, case.answer.transport)}
    assert (ops.peer.map(case.ranks) == case.processes - 1 - ops["rank"]).all()
    if case.ucx.name in ["1.13", "1.15"]:
        assert ops.protocol_derived.all(), "these versions do not use their table of protocols"


@pytest.mark.parametrize("level", ["counts", "events"])
class TestAgainstStatisticsOfUcx:
    """The figures that a 1.22 built with --enable-stats gave, at both levels of recording."""

    @pytest.fixture
    def counts(self, tmp_path, level):
        def counts_of(*row):
            counts = Case("1.22", *row).record(tmp_path, level).frame("counts")
            # Connection set-up is the only user of am bcopy here.
            return totals(counts[counts.method != "bcopy"], "rank", "transport", "op", "method")

        return counts_of

    def test_self(self, counts):
        assert counts("self", "tag", 2 * MIB) == {(0, "self", "am", "short"): (20, 690)}

    def test_cma_tag(self, counts):
        found = counts("posix,cma", "tag", 2 * MIB)
        assert found.pop((TARGET, "cma", "get", "zcopy")) == (10, 20_971_520)
        assert {key: count for key, (count, _) in found.items()} == {
            (ORIGIN, "posix", "am", "short"): 10,
            (TARGET, "posix", "am", "short"): 10,
        }

    @pytest.mark.parametrize(
        ("row", "key", "nbytes"),
        [
            (("posix,cma", "put", MIB), ("cma", "put"), 10_485_760),
            (("posix,cma", "get", MIB), ("cma", "get"), 10_485_760),
            (("tcp", "tag", 4 * KIB), ("tcp", "am"), 41_040),
            (("tcp", "put", MIB), ("tcp", "put"), 10_485_760),
        ],
    )
    def test_zcopy(self, counts, row, key, nbytes):
        assert counts(*row) == {(ORIGIN, *key, "zcopy"): (10, nbytes)}


def test_puts_on_cma_complete_later(tmp_path):
    puts = Case("1.22", "posix,cma", "put", MIB).record(tmp_path).trace.transfers.query("op == 'put'")
    assert (puts.end_ns > puts.posted_ns).tolist() == [True] * 10

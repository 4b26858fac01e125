"""Each priced finding is provoked on real UCX, is absent from a healthy twin, and goes when its advice is followed.

Costs are held to what the programs timed themselves, so that a loaded machine changes nothing.
"""

import re

import pytest
from support import run_cli
from support.findings import advised, found, removed, the_one
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, reports, traced
from support.ucx_builds import PROGRAMS, build

import ucxlab
from ucxlab.analysis.selection import select
from ucxlab.analysis.sites import site_names
from ucxlab.units import format_time, parse_size

MIB = 1 << 20


@pytest.fixture
def costly(tmp_path_factory):
    def record(*arguments, version="1.22", **settings):
        ucx = build(version)
        env = ucx.env | QUICK_START | {"UCX_TLS": "posix,cma"} | settings
        return traced(tmp_path_factory.mktemp("run"), ucx.compile("costly.c"), *arguments, env=env)

    return record


@pytest.fixture
def under_mpi(tmp_path):
    def record(mode, **settings):
        mpi = open_mpi_4()
        env = mpi.env | {"UCX_TLS": "posix,cma,self", "OMPI_MCA_osc": "ucx"} | settings
        return traced(tmp_path / mode, *mpi.mpirun(2), compile_mpi("mpi_costly.c"), mode, env=env)

    return record


def took(run):
    return reports(run.output, "time").ns.sum()


def line_of(trace, finding):
    number = int(site_names(trace.sites)[finding.site].rpartition("mpi_costly.c:")[2])
    return (PROGRAMS / "mpi_costly.c").read_text().splitlines()[number - 1]


def test_a_threshold_left_in_the_environment(costly):
    settings = {"UCX_RNDV_THRESH": "1"}
    run = costly("loop", 500, 8, 512, **settings)
    finding = the_one(run.trace, "harmful_setting")
    assert "1,000 messages of up to 512 B" in finding.detail
    assert 0 < finding.cost_ns <= took(run)
    assert removed(finding) == settings
    assert costly("loop", 500, 8, 512).trace.findings().empty
    assert found(costly("loop", 20, MIB, **settings).trace, "harmful_setting").empty


def test_a_change_of_transport_with_size(costly, tmp_path):
    def record(**settings):
        return costly("loop", 1000, 8000, 9000, version="1.13", **{"UCX_TLS": "posix,tcp"} | settings)

    run = record()
    finding = the_one(run.trace, "protocol_switch")
    assert re.search(r"8.79 KiB took .* over tcp, but one of 7.81 KiB took .* over posix", finding.detail)
    assert 0 < finding.cost_ns < reports(run.output, "time").ns.iloc[1]
    assert "Allow cma" in the_one(run.trace, "tcp_on_one_host").advice
    assert set(advised(finding)) == {"UCX_TLS", "UCX_RNDV_THRESH"}
    for name, value in advised(finding).items():
        assert set(record(**{name: value}).trace.messages.transport) <= {"posix", "sysv", "cma"}

    findings, said = run.trace.findings(), run_cli("explain", run.trace.path).stdout
    assert findings.kind.tolist() == ["tcp_on_one_host", "protocol_switch"]
    assert findings.cost_ns.is_monotonic_decreasing
    assert f"tcp_on_one_host: up to {format_time(findings.cost_ns[0])} lost" in said
    assert f"protocol_switch: {format_time(finding.cost_ns)} lost" in said
    assert f"{format_time(finding.cost_ns)} lost" in ucxlab.report(run.trace, tmp_path / "r.html").read_text()


def test_the_switches_that_ucx_chooses_in_shared_memory_are_no_finding(costly):
    trace = costly("loop", 100, 8, 80, 200, 2000, 8000, 32_000, 128_000).trace
    assert trace.messages.protocol.nunique() >= 3
    assert found(trace, "protocol_switch").empty


@pytest.mark.parametrize(
    ("nbytes", "settings", "cures"),
    [
        (MIB, {"UCX_TLS": "posix", "UCX_MM_SEG_SIZE": "512"}, 2),
        (9 * MIB, {"UCX_RNDV_THRESH": "inf"}, 1),
        (9 * MIB, {"UCX_TLS": "tcp", "UCX_ZCOPY_THRESH": "auto"}, 1),
    ],
)
def test_very_many_fragments(costly, nbytes, settings, cures):
    run = costly("loop", 4, nbytes, **settings)
    finding = the_one(run.trace, "many_fragments")
    assert f"up to {run.trace.messages.fragments.max():,} fragments each" in finding.detail
    assert 0 < finding.cost_ns <= took(run)
    ways = finding.advice.split(" Or: ")
    assert len(ways) == cures
    for way in (finding._replace(advice=each) for each in ways):
        changed = dict(settings.items() - removed(way).items()) if removed(way) else settings | advised(way)
        assert found(costly("loop", 4, nbytes, **changed).trace, "many_fragments").empty


def test_a_derived_datatype(under_mpi):
    run = under_mpi("vector")
    finding = the_one(run.trace, "packed_datatype")
    assert run.trace.ops.packed.sum() == 200 and "200 messages (50 MiB) had a derived" in finding.detail
    assert "site: send" in line_of(run.trace, finding)
    cured = under_mpi("packed").trace
    assert not cured.ops.packed.any() and found(cured, "packed_datatype").empty


def test_tiny_puts(costly):
    run = costly("puts", 10_000, 8)
    finding = the_one(run.trace, "tiny_rma")
    assert "10,000 tiny puts of about 8 B" in finding.detail and len(finding.op_ids) == 10_000
    assert 0 < finding.cost_ns <= took(run)
    assert found(costly("put", 10_000, 8).trace, "tiny_rma").empty


def test_tiny_puts_in_mpi(under_mpi):
    run = under_mpi("puts")
    finding = the_one(run.trace, "tiny_rma")
    assert 0 < finding.cost_ns <= took(run) and "site: put" in line_of(run.trace, finding)
    assert found(under_mpi("put").trace, "tiny_rma").empty


@pytest.mark.parametrize(
    ("op", "settings", "cause"),
    [("get", {"UCX_TLS": "tcp", "COLD": "1"}, "not yet up"), ("atomic", {}, "software serves it")],
)
def test_one_sided_operations_that_wait_for_their_target(costly, op, settings, cause):
    run = costly(op, 1, 600, **settings)
    finding = the_one(run.trace, "stalled_rma")
    assert f"{op} stalled for" in finding.detail and cause in finding.detail
    assert 0.8 * took(run) <= finding.cost_ns <= took(run)
    waits = run.trace.waits
    assert waits.wait_ns[waits.op_id.isin(finding.op_ids) & (waits.state != "transfer")].sum() > 0.8 * took(
        run
    )
    assert found(costly(f"{op}-polled", 1, 200, **settings).trace, "stalled_rma").empty
    assert ("UCP_MEM_MAP_ALLOCATE" in finding.advice) == (op == "atomic")
    if op == "atomic":
        assert found(costly(op, 1, 400, ALLOCATED="1").trace, "stalled_rma").empty


def test_messages_that_are_never_received(costly):
    trace = costly("unread", 3, 100).trace
    finding = the_one(trace, "never_received")
    assert "3 messages that had arrived" in finding.detail and "(tag 7, 100 B)" in finding.detail
    assert len(finding.op_ids) == 3 and found(trace, "never_received").cost_ns.isna().all()
    whole = costly("flood", 3, 100).trace
    assert found(whole, "never_received").empty
    before_the_receives = whole.messages.query("nbytes == 100").eval("start_ns + receiver_wait_ns").min()
    assert found(select(whole, end_ns=before_the_receives), "never_received").empty


def test_a_receive_that_is_missing_or_too_short_in_mpi(under_mpi):
    trace = under_mpi("unread").trace
    finding = the_one(trace, "never_received")
    assert "It came from rank 0 (tag 5, 128 B)" in finding.detail and "site: send" in line_of(trace, finding)
    trace = under_mpi("truncated").trace
    finding = the_one(trace, "failed")
    assert "A message of 128 bytes from rank 0 with tag 5 did not fit" in finding.detail
    assert "site: receive" in line_of(trace, finding) and found(trace, "never_received").empty


def test_polls_that_take_the_time_themselves(under_mpi):
    run = under_mpi("polls")
    finding = the_one(run.trace, "idle_polling")
    assert "calls of MPI_Iprobe found nothing" in finding.detail and "site: poll" in line_of(
        run.trace, finding
    )
    assert finding.cost_ns <= run.trace.calls.query("fruitless").time_ns.sum()
    assert "remove OMPI_MCA_mpi_yield_when_idle=1" in finding.advice
    assert found(under_mpi("few-polls", OMPI_MCA_mpi_yield_when_idle="0").trace, "idle_polling").empty


def test_a_full_queue_is_a_finding_only_if_its_receiver_is_away(costly):
    away, present = (costly(habit, 2000, 8) for habit in ("burst", "burst-polled"))
    assert 0.5 * took(away) <= the_one(away.trace, "backpressure").cost_ns <= took(away)
    assert found(present.trace, "backpressure").empty


def test_memory_that_is_mapped_for_each_use(costly):
    run = costly("remap", 100, 4 * MIB)
    finding = the_one(run.trace, "slow_mem_map")
    assert "100 calls of ucp_mem_map (400 MiB)" in finding.detail and "once" in finding.advice
    assert 0.8 * took(run) <= finding.cost_ns <= took(run)
    assert found(costly("map", 100, MIB).trace, "slow_mem_map").empty


@pytest.mark.parametrize(
    ("tls", "nbytes", "version"),
    [("posix", 8, "1.22"), ("posix", 200, "1.22"), ("tcp", 100, "1.13"), ("tcp", 1100, "1.22")],
)
def test_the_memory_of_the_unexpected_queue_is_what_the_process_grew_by(costly, tls, nbytes, version):
    run = costly("flood", 10_000, nbytes, version=version, UCX_TLS=tls)
    said = re.search(
        r"about (.*) of memory, in (.*) of address", the_one(run.trace, "unexpected_backlog").detail
    )
    resident, mapped = (float(each.split()[0]) * parse_size(f"1 {each.split()[1]}") for each in said.groups())
    growth = reports(run.output, "growth").iloc[0]
    assert mapped == pytest.approx(growth.mapped, rel=0.2)
    # A kernel that gives huge pages unasked makes all of a private mapping resident.
    assert (
        resident == pytest.approx(growth.resident, rel=0.2)
        or growth.resident > 0.9 * growth.mapped > resident
    )

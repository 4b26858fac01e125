"""Programs plant waits and time them by their own clocks. The trace must tell the same."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import ROOT, run_cli
from support.drawn import legible, trace_of
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, reports, traced
from support.ucx_builds import build
from support.ucx_pair import WAIT, connected

import ucxlab
from ucxlab.analysis.waits import STATES

SCENES = {
    "sender": "late_sender",
    "receiver": "late_receiver",
    "synchronous": "late_receiver",
    "chain": "late_sender",
    "many": "late_sender",
    "test": "late_sender",
    "probe": "late_sender",
    "progress": "no_progress",
    "allreduce": "collective",
    "broadcast": "collective",
    "reduce": "collective",
    "ibarrier": "collective",
    "fence": "collective",
    "epoch": "late_sender",
}
# In these, a rank that loses its core rightly moves some of the wait to another cause or state.
LOOSE = {"chain", "test", "progress"}


def under_mpi(folder, ranks, source, *arguments):
    mpi = open_mpi_4()
    env = mpi.env | {"UCX_TLS": "self,posix,cma", "OMPI_MCA_osc": "ucx"}
    return traced(folder, *mpi.mpirun(ranks), compile_mpi(source), *arguments, env=env)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return under_mpi(tmp_path_factory.mktemp("planted"), 3, "mpi_waits.c")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    ucx = build("1.22")
    env = ucx.env | QUICK_START | {"UCX_TLS": "tcp"}
    return traced(tmp_path_factory.mktemp("bare"), ucx.compile("waits.c"), env=env)


def lines(trace, sites):
    return sites.map(trace.sites.set_index("site").line)


def test_planted_waits_have_their_length_site_and_culprit_and_lie_on_the_critical_path(planted):
    trace = planted.trace
    waiters, latecomers = (reports(planted.output, kind).set_index("scene") for kind in ("wait", "late"))
    waits, path = trace.waits, trace.critical_path().query("activity == 'outside'")
    waits = waits.assign(line=lines(trace, waits.site), cause_line=lines(trace, waits.cause_site))
    path = path.assign(line=lines(trace, path.site), ns=path.end_ns - path.start_ns)
    for scene, state in SCENES.items():
        waiter, late = waiters.loc[scene], latecomers.loc[scene]
        there = waits[(waits.process == waiter.process) & (waits.line == waiter.line)]
        blamed = there[(there.state == state) & (there.cause_process == late.process)]
        blamed_ns, close = (
            blamed.wait_ns[blamed.cause_line == late.line].sum(),
            0.5 if scene in LOOSE else 0.05,
        )
        assert there.wait_ns.sum() == pytest.approx(waiter.ended - waiter.began, rel=close), scene
        assert blamed_ns == pytest.approx(late.ended - waiter.began, rel=close), scene
        on_path = path.ns[(path.process == late.process) & (path.line == late.line)].sum()
        assert on_path >= 0.95 * (late.ended - late.began), scene


def test_work_between_polls_is_no_wait(planted):
    polled, waits = reports(planted.output, "wait").set_index("scene").loc["overlap"], planted.trace.waits
    there = waits[lines(planted.trace, waits.site) == polled.line]
    assert set(there.process) == {1} and there.wait_ns.sum() < polled.ended - polled.began - 4e6
    assert there.wait_ns[there.state == "late_sender"].sum() < 0.25 * (polled.ended - polled.began)


def test_an_idle_progress_thread_waits_for_nobody():
    with connected() as pair, ucxlab.record() as trace:

        def serve():
            until = time.monotonic() + 0.2
            while time.monotonic() < until:
                pair.receiver.progress()

        pair.ep.tag_send(bytes(8)).wait(WAIT)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(serve).result()
    assert (trace.polling.end_ns - trace.polling.start_ns).sum() > 0
    assert trace.waits.wait_ns[trace.waits.thread != trace.ops.thread[0]].sum() < 100e6
    assert set(trace.critical_path().thread) == {trace.ops.thread[0]}


def test_waits_without_mpi_whether_they_spin_nap_or_block(bare):
    timed, waits = reports(bare.output, "wait"), bare.trace.waits
    first, second = sorted(bare.ranks, key=bare.ranks.get)
    ops = bare.trace.ops
    ops = ops[(ops.process == first) & (ops.tag.fillna(0) != 99) & (ops.op != "flush")]
    states = 4 * ["late_sender"] + ["late_receiver", "no_progress"]
    for op, state, (name, ns) in zip(ops.op_id, states, timed[["name", "ns"]].values, strict=True):
        own = waits[waits.op_id == op]
        blamed = own.wait_ns[(own.state == state) & (own.cause_process == second)].sum()
        assert 0.5 * ns < blamed <= ns, name


@pytest.mark.parametrize("program", ["planted", "bare"])
def test_the_split_adds_up_and_the_path_has_no_hole(request, program):
    trace = request.getfixturevalue(program).trace
    split, waits, path = trace.time_split().set_index("process"), trace.waits, trace.critical_path()
    assert (split >= 0).all(axis=None)
    assert split.drop(columns="total_ns").sum(axis=1).equals(split.total_ns)
    for state in STATES:
        assert split[f"{state}_ns"].sum() == waits.wait_ns[waits.state == state].sum()
    assert np.array_equal(path.start_ns[1:], path.end_ns[:-1])
    assert path.end_ns.iloc[-1] == trace.processes.end_ns.max()
    assert trace.critical_sites().share.sum() == pytest.approx(1)


def test_a_window_of_the_split_holds_only_its_own_time(planted):
    trace = planted.trace
    wait = trace.waits.query("state == 'late_sender'").nlargest(1, "wait_ns").iloc[0]
    inside = trace.time_split(start_ns=wait.start_ns + 10, end_ns=wait.start_ns + 1010).set_index("process")
    assert inside.total_ns[wait.process] == inside.late_sender_ns[wait.process] == 1000
    early, late = trace.time_split(end_ns=wait.start_ns + 10), trace.time_split(start_ns=wait.start_ns + 10)
    assert (early + late).drop(columns="process").equals(trace.time_split().drop(columns="process"))
    with pytest.raises(ucxlab.Error, match="in order"):
        trace.time_split(start_ns=2, end_ns=1)


def test_a_part_of_the_trace_blames_nobody_that_it_lacks(planted):
    part = ucxlab.load(planted.trace.path, processes=[0, 1])
    waiter = reports(planted.output, "wait").set_index("scene").loc["receiver"]
    there = part.waits[lines(part, part.waits.site) == waiter.line]
    assert there.groupby("state", observed=True).wait_ns.sum().idxmax() == "unknown"
    assert part.efficiency().load_balance.isna().all()


def test_the_pictures_are_legible(planted):
    for kind, words in {
        "time_split": "late_receiver",
        "waits": "mpi_waits.c:",
        "culprits": "Because of process",
        "critical_path": "critical path",
    }.items():
        assert words in " ".join(legible(planted.trace.plot(kind, figure=Figure()).figure))


@pytest.mark.parametrize("mode", ["even", "lopsided", "alternating"])
def test_load_imbalance_and_the_efficiencies(tmp_path, mode):
    run = under_mpi(tmp_path, 2, "mpi_imbalance.c", mode)
    work = reports(run.output, "work").pivot(index="phase", columns="process", values="ns")
    pop, useful, ideal = run.trace.efficiency().iloc[0], work.sum(), work.max(axis="columns").sum()
    assert pop.load_balance == pytest.approx(useful.mean() / useful.max(), rel=0.05)
    assert pop.serialisation == pytest.approx(useful.max() / ideal, rel=0.05)
    assert pop.ideal_ns == pytest.approx(ideal, rel=0.05)
    assert pop.parallel == pytest.approx(pop.load_balance * pop.serialisation * pop.transfer)

    assert "serialisation" not in set(run.trace.findings().kind)
    found = run.trace.findings().query("kind == 'load_imbalance'").sort_values("detail", ascending=False)
    assert len(found) == {"even": 0, "lopsided": 1, "alternating": 2}[mode]
    for finding, slow, line in zip(found.itertuples(), (1, 0), (26, 28), strict=False):
        assert finding.detail.startswith(f"Rank {slow} ") and f"mpi_imbalance.c:{line}" in finding.detail
        assert lines(run.trace, pd.Series([finding.site])).tolist() == [line]
        planted_ns = (work[slow] - work[1 - slow]).iloc[1 - slow :: 2].sum()
        assert finding.cost_ns == pytest.approx(planted_ns, rel=0.25)
    if mode == "lopsided":
        said = " ".join(run_cli("explain", run.trace.path).stdout.split())
        assert said.startswith("Where the time went")
        assert "MPI_Allreduce, from main at mpi_imbalance.c:26" in said and "for rank 1" in said


@pytest.mark.parametrize(
    ("fault", "cure", "call"), [("rotating", "even", "MPI_Allreduce"), ("chain", "overlapped", "MPI_Recv")]
)
def test_ranks_that_take_turns(tmp_path, fault, cure, call):
    slow, cured = (under_mpi(tmp_path / mode, 2, "mpi_turns.c", mode).trace for mode in (fault, cure))
    (finding,) = slow.findings().query("kind in ['serialisation', 'load_imbalance']").itertuples()
    calls = slow.calls[slow.calls.name == call]
    assert finding.kind == "serialisation" and finding.site in set(calls.site)
    assert finding.cost_ns == pytest.approx(calls.time_ns.sum(), rel=0.25)
    assert ("collective" in finding.advice) == (fault == "rotating")
    assert "serialisation" not in set(cured.findings().kind)


def late_message(error_ns):
    """Process 1 is in MPI_Recv from 1 µs, and process 0, on another host, sends at 9 µs."""
    times = [{"start_ns": 9000, "end_ns": 9100}, {"start_ns": 1000, "end_ns": 9900}]
    ends = [{"process": n, "call_id": n, "op_id": n, "peer": 1 - n, **times[n]} for n in range(2)]
    return trace_of(
        [{"process": n, "host": f"node{n}", "level": "events", "end_ns": 10_000} for n in range(2)],
        clocks=[{"process": 0, "error_ns": 0}, {"process": 1, "error_ns": error_ns}],
        calls=[
            end | {"kind": kind, "name": "MPI"} for end, kind in zip(ends, ("send", "receive"), strict=True)
        ],
        requests=[end | {"wait_call_id": end["call_id"]} for end in ends],
        ops=[end | {"op": op} for end, op in zip(ends, ("tag_send", "tag_recv"), strict=True)],
        messages=[{"send_op": 0, "recv_op": 1, "sender": 0, "receiver": 1}],
    )


@pytest.mark.parametrize(
    ("error_ns", "expected"), [(0, [8000, 0, 900]), (500, [7500, 1000, 400]), (None, [0, 8900, 0])]
)
def test_clock_error_bounds_what_is_claimed(error_ns, expected):
    split = late_message(error_ns).time_split()
    assert split[["late_sender_ns", "unknown_ns", "transfer_ns"]].iloc[1].tolist() == expected


def test_a_python_program_is_split_into_its_own_time_and_ucx():
    with connected() as pair, ucxlab.record() as trace:
        began = time.perf_counter_ns()
        time.sleep(0.2)
        slept_ns = time.perf_counter_ns() - began
        request = pair.receiver.tag_recv(bytearray(8))
        with pytest.raises(TimeoutError):
            request.wait(0.3)
        pair.ep.tag_send(bytes(8)).wait(WAIT)
        request.wait(WAIT)
    [split] = trace.time_split().itertuples()
    assert split.outside_ns >= slept_ns and split.late_sender_ns > 150e6
    with pytest.raises(ucxlab.Error, match="'process' or by 'thread'"):
        trace.time_split("rank")


def test_a_trace_of_format_1_is_unknown_not_idle():
    split = ucxlab.load(ROOT / "tests" / "trace" / "stored-v1").time_split()
    assert split.unknown_ns.equals(split.total_ns)

"""Real traces on made-up curves, where a message costs so much that the program's own time is lost in rounding."""

import sys
import warnings

import numpy as np
import pytest
from support.mpi import compile_mpi, open_mpi_4
from support.programs import QUICK_START, traced
from support.recorded import self_trace
from support.sweeps import call_cli, made_up, quick
from support.ucx_builds import PROGRAMS, build

import ucxlab
from ucxlab.analysis.prediction.replay import Graph, replay

pytestmark = pytest.mark.filterwarnings("ignore:A thread stalled")  # as on any loaded machine

UNIT = 10**14
SIZES = [8, 100, 200, 300, 400, 500, 600, 700, 4000, 8000, 20000, 1 << 20]
STREAMS = ["tag_latency", "tag_bandwidth"]


def record_mpi(folder, ranks, source):
    mpi = open_mpi_4()
    env = mpi.env | {"UCX_TLS": "self,posix,cma", "OMPI_MCA_osc": "ucx"}
    return traced(folder, *mpi.mpirun(ranks), compile_mpi(source), env=env).trace


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return record_mpi(tmp_path_factory.mktemp("replay"), 2, "mpi_replay.c")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return record_mpi(tmp_path_factory.mktemp("planted"), 3, "mpi_waits.c")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    ucx = build("1.22")
    env = ucx.env | QUICK_START | {"UCX_TLS": "tcp"}
    return traced(tmp_path_factory.mktemp("bare"), ucx.compile("waits.c"), env=env).trace


def curves(units, protocols=(), shares=(), **spec):
    """A message takes its size's `units`, times its workload's share, or else 1 ns."""
    return made_up(
        lambda point, _: units.get(point["nbytes"], 0) * dict(shares).get(point["workload"], 1) * UNIT or 1,
        lambda point: dict(protocols).get(point["nbytes"], "egr/multi/bcopy"),
        **{"workloads": ["tag_latency", *dict(shares)], "transports": "tcp", "sizes": SIZES, "repeats": 1}
        | spec,
    )


def units(trace, results, **where):
    return round(trace.predict(results, **where).total_ns / UNIT, 2)


@pytest.mark.parametrize(
    ("nbytes", "shares", "expected"),
    [
        (100, {}, 100),
        (100, {"tag_bandwidth": 0.2}, 100),
        (200, {}, 50),
        (200, {"tag_bandwidth": 1, "tag_bibandwidth": 0.75}, 75),
        (300, {}, 50),
        (300, {"tag_bandwidth": 0.2}, 49 * 0.2 + 1),
        (700, {}, 50),
    ],
)
def test_turns_exchanges_streams_and_collectives(trace, nbytes, shares, expected):
    assert units(trace, curves({nbytes: 1}, shares=shares)) == pytest.approx(expected)


@pytest.mark.parametrize("protocol", ["rndv/am/bcopy", "rndv/get/zcopy"])
def test_a_rendezvous_waits_for_its_receive_and_an_eager_send_does_not(trace, protocol):
    assert units(trace, curves({600: 1})) == 1
    forced = {"config": {"RNDV_THRESH": 1}}
    assert units(trace, curves({600: 1}, {500: protocol}, **forced)) == 2
    assert units(trace, curves({100: 1}, {100: protocol}, **forced)) == 100
    assert units(trace, curves({200: 1}, {200: protocol}, **forced)) == 50


def test_a_python_program_without_mpi(tmp_path):
    env = QUICK_START | {"UCX_TLS": "posix"}
    trace = traced(tmp_path, sys.executable, PROGRAMS / "python_turns.py", env=env).trace
    both = {"workloads": ["tag_latency", "am_latency"]}
    assert units(trace, curves({100: 1}, **both)) == 20
    assert units(trace, curves({100: 1}, {100: "rndv/am/bcopy"}, **both)) == 20
    assert units(trace, curves({200: 1}, **both)) == 20
    with pytest.raises(ucxlab.Error, match="no good point of am_latency"):
        trace.predict(curves({}))


def test_sends_that_rely_on_being_eager_are_reported(trace):
    with pytest.warns(ucxlab.TraceWarning, match="deadlocked 1 time,"):
        prediction = trace.predict(curves({}, {400: "rndv/am/bcopy"}, config={"RNDV_THRESH": 1}))
    assert "would hang" in repr(prediction)


def test_open_mpis_blocking_sends_stay_eager_in_fragments(trace):
    results = curves({4000: 1, 8000: 1, 20000: 100}, {20000: "rndv/am/bcopy"})
    assert units(trace, results) == 2 * 3
    assert "sum of their fragments (2 messages)" in repr(trace.predict(results))


def test_sizes_between_points_are_interpolated(trace):
    assert units(trace, curves({150: 1}, sizes=[8, 50, 150, 200, 1 << 20])) == 100 * 0.5


@pytest.mark.parametrize("network", [None, "ideal"])
def test_latency_is_paid_once_if_eager_and_three_times_in_a_rendezvous(trace, network):
    # The longest chain, pattern by pattern, and the last acknowledgement. MPI_Finalize may add one.
    packets = 100 + 50 + 1 + 1 + 50 + 2 + 3 * 10 + 1
    prediction = trace.predict(network, extra_latency_ns=1e9)
    assert packets * 1e9 <= prediction.total_ns <= (packets + 2) * 1e9 + prediction.traced_ns


def test_the_calls_say_where_the_time_would_go(trace):
    prediction = trace.predict(curves({700: 1}))
    first = prediction.calls.iloc[0]
    assert (first["name"], first["count"], round(first["total_ns"] / UNIT)) == ("MPI_Allreduce", 100, 100)
    assert (prediction.processes["total_ns"] / UNIT).round().tolist() == [50, 50]
    assert 50 * UNIT <= prediction.working_ns < prediction.total_ns


@pytest.mark.parametrize("program", ["trace", "planted", "bare"])
def test_no_change_gives_the_traced_time_less_the_probes(request, program):
    trace = request.getfixturevalue(program)
    with warnings.catch_warnings(action="ignore"):
        same, ideal, later = trace.predict(), trace.predict("ideal"), trace.predict(extra_latency_ns=1e6)
        free = trace.derive(
            lambda name: trace.processes.assign(event_cost_ns=0) if name == "processes" else trace.frame(name)
        ).predict()
    assert free.traced_ns == trace.processes.end_ns.max() - trace.processes.start_ns.min()
    # A wait that no operation stands for, as in a probe or a fence, can hide a peer's return to UCX.
    exact = pytest.approx(
        (free.traced_ns, free.traced_working_ns), rel=0 if program == "trace" else 0.1, abs=1
    )
    assert (free.total_ns, free.working_ns) == exact
    assert 0 < free.total_ns - same.total_ns <= same.probe_ns * len(trace.processes)
    assert 0.9 * trace.time_split()["outside_ns"].min() < ideal.total_ns < same.total_ns < later.total_ns
    assert not any("deadlock" in line for each in (same, ideal, later) for line in each.caveats)


@pytest.mark.parametrize(
    ("arguments", "keywords", "complaint"),
    [
        ([curves({}, sizes=[8, 4000])], {}, "100 B to 1 MiB.*covers only 8 B to 3.91 KiB"),
        ([curves({}, sizes=[4000, 1 << 20])], {}, "covers only"),
        ([curves({})], {"transport": "rc_verbs"}, "No point has transport = 'rc_verbs'.*tcp"),
        ([curves({}, transports=["tcp", "posix"])], {}, "Choose one of tcp, posix"),
        ([curves({}, workloads="tag_bandwidth")], {}, "no good point of tag_latency"),
        ([curves({}, workloads="put_latency")], {}, "no tag or am workload"),
        ([made_up(lambda *_: None, transports="tcp")], {}, "no good point"),
        ([curves({}, memory="cuda")], {}, "curves are for cuda"),
        ([curves({})], {"transprot": "tcp"}, "Did you mean 'transport'"),
        (["perfect"], {}, "no network"),
        ([], {"transport": "tcp"}, "none was given"),
        ([], {"extra_latency": 5}, "Did you mean 'extra_latency_ns'"),
        *(
            ([], {"extra_latency_ns": bad}, "number of nanoseconds")
            for bad in (-1, float("nan"), "2us", 1e30)
        ),
    ],
)
def test_refusals(trace, arguments, keywords, complaint):
    with pytest.raises(ucxlab.Error, match=complaint):
        trace.predict(*arguments, **keywords)


def test_traces_that_cannot_be_replayed_are_refused(trace, planted):
    middle = int(trace.ops.start_ns.median())
    for part, complaint in [
        (ucxlab.load(trace.path, processes=[0]), "send is unknown|lacks part"),
        (ucxlab.load(trace.path, start_ns=middle), "lacks part"),
        (ucxlab.Trace({}), "no process"),
        (planted, "one-sided"),
        (self_trace(), "between two processes"),
    ]:
        with pytest.raises(ucxlab.Error, match=complaint):
            part.predict(curves({}))


def test_the_command_on_a_real_sweep(trace, tmp_path):
    quick(workloads=STREAMS, transports="tcp", sizes=[8, "8k", "1M"], out=tmp_path, trace=True)
    done = call_cli("predict", trace.path, "--sweep", tmp_path, "--transport", "tcp")
    assert done.exit_code == 0
    with pytest.warns(ucxlab.TraceWarning, match="ran on UCX 1.13"):
        assert trace.predict(ucxlab.load_results(tmp_path)).headline in done.stdout
    assert "MPI_Send" in done.stdout
    done = call_cli("predict", trace.path, "--ideal", "--extra-latency", "2us")
    assert "On an ideal network with 2 µs more latency" in done.stdout
    for bad in (["--ideal", "--sweep", tmp_path], ["--extra-latency", "2"], ["--where", "x"]):
        assert call_cli("predict", trace.path, *bad).exit_code


def test_the_replay_is_the_longest_path_of_any_graph_without_jobs():
    random = np.random.default_rng(1)
    for _ in range(50):
        lane = np.sort(np.append(np.arange(4), random.integers(0, 4, 36)))
        moment = np.concatenate([np.sort(random.random((lane == each).sum())) for each in range(4)])
        pairs = random.integers(0, 40, (60, 2))
        source, target = pairs[moment[pairs[:, 0]] < moment[pairs[:, 1]]].T
        work, cost, delay = (random.integers(0, 50, count) for count in (40, 40, len(source)))
        expected, clock = np.zeros(40, int), [0] * 4
        for step in np.argsort(moment):
            awaited = (expected[source] + delay)[target == step]
            expected[step] = max([clock[lane[step]] + work[step], *awaited])
            clock[lane[step]] = expected[step] + cost[step]
        began, forced = replay(Graph(work, moment, lane, cost, source, target, delay))
        assert (began.tolist(), forced) == (expected.tolist(), 0)

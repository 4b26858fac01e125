"""Profiles of a program whose lines, calls and waits are known, at both levels."""

import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from support.mpi import compile_mpi, open_mpi_4
from support.programs import reports, rows, traced
from support.ucx_builds import PROGRAMS

import ucxlab
from ucxlab.analysis.waits import STATES
from ucxlab.cli import main
from ucxlab.notebook import trace_page

SOURCE = (PROGRAMS / "mpi_lines.c").read_text().splitlines()
LINES = {
    name: n + 1
    for n, line in enumerate(SOURCE)
    for name in ("MPI_Send", "MPI_Recv", "MPI_Barrier")
    if name in line
}


def record(folder, level, sends):
    mpi = open_mpi_4()
    command = [*mpi.mpirun(2), compile_mpi("mpi_lines.c"), sends]
    return traced(folder, *command, level=level, env=mpi.env | {"UCX_TLS": "self,posix"})


def printed(*words):
    done = CliRunner().invoke(main, list(map(str, words)))
    assert done.exit_code == 0, done.output
    return done.output


@pytest.fixture(scope="module", params=["events", "profile"])
def run(request, tmp_path_factory):
    return record(tmp_path_factory.mktemp("lines"), request.param, 1)


def test_each_line_has_its_calls_bytes_and_time(run):
    profile = run.trace.profile()
    assert set(rows(profile[profile.time_ns > 0], "name", "function", "line", "calls")) == {
        (name, "main", line, 20 if name == "MPI_Barrier" else 10) for name, line in LINES.items()
    }
    by_name = profile.set_index("name")
    assert rows(by_name.loc[["MPI_Send", "MPI_Recv"]], "nbytes", "transport") == [(10_000, "posix")] * 2
    waited = reports(run.output, "waited").ns[0]
    assert 0.5 * waited < by_name.time_ns["MPI_Recv"] < 1.01 * waited
    states = profile[[f"{state}_ns" for state in STATES]]
    if len(run.trace.calls):
        assert (states.sum(axis=1) == profile.time_ns).all()
        assert by_name.time_ns["MPI_Recv"] == run.trace.calls.query("name == 'MPI_Recv'").time_ns.sum()
    else:
        assert states.isna().all(axis=None)


def test_the_groupings_agree(run):
    sums = {
        tuple(run.trace.profile(by)[["calls", "time_ns", "setup_ns"]].sum())
        for by in ("site", "name", "region", "process")
    }
    assert len(sums) == 1
    assert rows(run.trace.profile("region").dropna(subset="region"), "region", "calls", "nbytes") == [
        ("exchange", 20, 20_000)
    ]
    ranks = run.trace.profile("process").set_index("rank")
    assert (ranks[["inside_ns", "outside_ns", "setup_ns"]].sum(axis=1) == ranks.total_ns).all()
    assert (ranks.inside_ns == ranks.time_ns).all() and ranks.outside_ns[0] >= 300e6


def test_commands_and_pages_lead_with_the_lines(run, tmp_path):
    place = f"main at mpi_lines.c:{LINES['MPI_Recv']}"
    assert place in printed("profile", run.trace.path)
    assert "exchange" in printed("profile", run.trace.path, "--by", "region")
    shown = printed("show", run.trace.path)
    assert shown.index(place) < shown.index("inside and outside") < shown.index("ucx_version")
    assert place in run.trace._repr_html_()
    assert trace_page.tables(run.trace, 20)[0].title.startswith("Operations")
    copy = ucxlab.load(run.trace.export(tmp_path / "copy"))
    assert rows(copy.profile(), "where", "time_ns") == rows(run.trace.profile(), "where", "time_ns")


def test_diff_names_the_lines_that_changed(run, tmp_path):
    more = record(tmp_path, "profile", 3).trace
    changes = ucxlab.diff(run.trace, more).query("kind == 'site'").set_index("item")
    for name in ("MPI_Send", "MPI_Recv"):
        change = changes.loc[f"{name} from main at mpi_lines.c:{LINES[name]}"]
        assert change.a.startswith("10 calls, 9.77 KiB") and change.b.startswith("30 calls, 29.3 KiB")
    assert "mpi_lines.c" in printed("diff", run.trace.path, more.path, "--by", "site")


@pytest.mark.parametrize("run", ["events"], indirect=True)
def test_the_timeline_has_each_region_call_and_transfer(run):
    trace = run.trace
    region = trace.regions.query("process == 0").iloc[5]
    span = (region.start_ns, region.end_ns)
    ax = trace.plot(figure=Figure(), process=0, time_ns=span)
    drawn = {each.get_gid(): [path.get_extents() for path in each.get_paths()] for each in ax.collections}
    (outer,), (call,), (transfer,) = (drawn[name] for name in ("regions", "calls", "transfers"))
    assert outer.x0 <= call.x0 <= transfer.x0 and transfer.x1 <= call.x1 <= outer.x1
    assert outer.y1 <= call.y0 and call.y1 <= transfer.y0
    ax.figure.draw_without_rendering()
    assert "exchange" in [each.get_text() for each in ax.texts]

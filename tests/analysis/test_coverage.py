"""Whatever a trace did not see is said, by every command, page and export alike."""

import html
import os
import shutil
import signal
import sys
import warnings

import pytest
from click.testing import CliRunner
from support import run_cli
from support.mpi import compile_mpi, mpich, open_mpi_4
from support.perfetto import query
from support.ucx_pair import WAIT, connected

import ucxlab
from ucxlab.analysis.selection import select
from ucxlab.cli import main
from ucxlab.trace.format.run import Run

pytestmark = pytest.mark.filterwarnings("ignore::ucxlab.TraceWarning")
ROUNDS = 400


def printed(*words):
    with warnings.catch_warnings():
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def kinds(trace):
    return {spot.kind for spot in trace.coverage().blind_spots}


def assert_said(folder, *phrases):
    trace = ucxlab.load(folder)
    views = [printed(command, folder) for command in ("show", "explain")]
    for view in (*views, str(trace.coverage()), html.unescape(trace._repr_html_())):
        assert [phrase for phrase in phrases if phrase not in view] == [], view
        assert "Coverage is partial" in view
        assert "No findings" not in view


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    folder, mpi = tmp_path_factory.mktemp("ring"), open_mpi_4()
    command = (*mpi.mpirun(3), compile_mpi("mpi_ring.c"), ROUNDS)
    run_cli("record", "-o", folder, "--", *command, env=mpi.env | {"UCX_TLS": "posix,cma,self"})
    return folder


@pytest.fixture
def copy(ring, tmp_path):
    return shutil.copytree(ring, tmp_path / "copy")


def file_of(folder, rank):
    return next(each.path for each in Run(folder).processes if each.rank == rank)


def test_a_whole_run(ring):
    seen = ucxlab.load(ring).coverage()
    assert (seen.whole, seen.ranks_present, seen.ranks_launched, seen.dropped) == (True, 3, 3, 0)
    assert seen.sends == seen.paired == 6 * ROUNDS
    assert str(seen) == "Coverage: 3 of 3 ranks, 2,400 of 2,400 sends paired (100%)."
    assert all(str(seen) in printed(command, ring) for command in ("show", "explain", "top"))


def test_no_findings_is_said_of_a_whole_run(tmp_path):
    with connected() as pair, ucxlab.record(tmp_path / "run"):
        received = pair.receiver.tag_recv(bytearray(8))
        pair.ep.tag_send(bytes(8)).wait(WAIT)
        received.wait(WAIT)
    assert printed("explain", tmp_path / "run").endswith("1 of 1 sends paired (100%). No findings.")
    assert "No findings." in ucxlab.report(tmp_path / "run", tmp_path / "run.html").read_text()


@pytest.mark.parametrize("rank", [0, 2])
def test_a_missing_rank(copy, rank):
    file_of(copy, rank).unlink()
    phrases = ("2 of 3 ranks", f"Rank {rank}: missing", "800 of 1,600 sends paired (50%)")
    assert_said(copy, *phrases)
    assert all(phrase in printed("top", copy) for phrase in phrases)


def test_an_unreadable_file(copy):
    file_of(copy, 1).write_text("not a trace at all, but long enough to be looked at\n" * 100)
    assert_said(copy, "2 of 3 ranks", "Rank 1: missing", "file is not a ucxlab trace file")


@pytest.mark.parametrize("share", [0.3, 0.6])
def test_a_zeroed_tail(copy, share):
    path = file_of(copy, 1)
    data = path.read_bytes()
    kept = int(len(data.rstrip(b"\0")) * share)
    path.write_bytes(data[:kept].ljust(len(data), b"\0"))
    assert_said(copy, "Process 1: its file")
    assert "damaged" in kinds(ucxlab.load(copy))


def test_every_export_and_the_report_keep_the_account(copy, tmp_path):
    file_of(copy, 2).unlink()
    cut = file_of(copy, 1)
    os.truncate(cut, cut.stat().st_size // 2)
    trace = ucxlab.load(copy)
    seen = trace.coverage()
    assert kinds(trace) >= {"missing", "damaged", "unpaired"}
    for to, anonymize in (("parquet", False), ("csv", True)):
        out = trace.export(tmp_path / to, to, anonymize=anonymize)
        with pytest.warns(ucxlab.TraceWarning, match="is cut off"):
            assert ucxlab.load(out).coverage() == seen
        assert "2 of 3 ranks" in (out / "README.md").read_text()
    page = html.unescape(ucxlab.report(trace, tmp_path / "page.html").read_text())
    assert all(line in page for line in (seen.headline, *seen.details))
    timeline = trace.export(tmp_path / "timeline", "perfetto")
    marks = query(timeline, names="select name from slice where category = 'coverage'")["names"]
    assert sorted(name for (name,) in marks) == sorted([seen.headline, *seen.details])


def test_a_part_says_that_it_is_one(ring, tmp_path):
    whole = ucxlab.load(ring)
    middle = int(whole.ops["start_ns"].median())
    parts = {
        "only 2 of 3 processes.": ucxlab.load(ring, processes=[0, 1]),
        "to the end.": ucxlab.load(ring, start_ns=middle),
        "only 1 of 3 processes, and events from 0 ns to": select(whole, 2, end_ns=middle),
        "the filters on op.": ucxlab.plot.narrow(whole, op="tag_send"),
    }
    for number, (phrase, part) in enumerate(parts.items()):
        assert phrase in str(part.coverage())
        assert ucxlab.load(part.export(tmp_path / str(number))).coverage() == part.coverage()
    assert select(whole, [0, 1, 2]).coverage().whole


def python(folder, code, *options, **how):
    program = (
        "import os, ucxlab\n"
        "context = ucxlab.Context({'TLS': 'self,posix'}); worker = context.worker()\n" + code
    )
    return run_cli("record", "-o", folder, *options, "--", sys.executable, "-c", program, **how)


def test_a_hang_after_the_size_cap(tmp_path):
    code = """
ep = worker.connect(worker.address)
for _ in range(5000):
    received = worker.tag_recv(bytearray(8)); ep.tag_send(bytes(8)).wait(); received.wait()
never = worker.tag_recv(bytearray(8), tag=9)
os.kill(os.getpid(), 9)
"""
    assert python(tmp_path, code, "--max-size", "128KiB", check=False).returncode == -signal.SIGKILL
    assert_said(tmp_path, "events lost", "size cap", "still open are kept", "killed or crashed")
    assert "events lost" in printed("top", tmp_path)
    assert "unfinished tag_recv. It (tag 9)" in printed("explain", tmp_path)


def test_a_failed_connection(tmp_path):
    code = """
other = ucxlab.Context({'TLS': 'tcp'}).worker()
try:
    worker.connect(other.address)
except ucxlab.Error:
    pass
"""
    python(tmp_path, code)
    assert_said(tmp_path, "1 call of ucp_ep_create failed (Destination is unreachable)")
    assert ucxlab.load(tmp_path).findings()["kind"].tolist() == ["failed"]


def test_a_program_that_only_mapped_memory(tmp_path):
    python(tmp_path, "memory = context.allocate(1 << 20)")
    assert_said(tmp_path, "No data moved through UCX", "only mapped memory (1 call, 1 MiB)")


def test_level_counts(tmp_path):
    with connected() as pair, ucxlab.record(tmp_path, "counts"):
        pair.ep.tag_send(bytes(8)).wait(WAIT)
    assert_said(tmp_path, "only counts were kept")


def test_mpich_goes_round_ucx_until_it_is_told_not_to(tmp_path):
    command = (*mpich().mpirun(2), mpich().compile("mpi_ring.c"), 3)
    run_cli("record", "-o", tmp_path / "round", "--", *command)
    assert_said(tmp_path / "round", "2 of 2 ranks", "MPIR_CVAR_NOLOCAL=1")
    run_cli("record", "-o", tmp_path / "through", "--", *command, env={"MPIR_CVAR_NOLOCAL": "1"})
    seen = ucxlab.load(tmp_path / "through").coverage()
    assert (seen.blind_spots, seen.paired >= 12) == ((), True)

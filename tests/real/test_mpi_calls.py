"""Calls of MPI and OpenSHMEM, from each language and on each library."""

import itertools
import linecache
import os
import re
import signal
import sys
import time
from collections import Counter

import pandas as pd
import pytest
from support import run, run_cli, run_python
from support.mpi import (
    SHARED_MEMORY,
    STAND_IN_OUTPUT,
    Library,
    assert_stand_in_is_traced,
    compile_mpi,
    counts,
    open_mpi_4,
)
from support.programs import next_report, recording, rows, traced
from support.ucx_builds import PROGRAMS, compile_c

import ucxlab
from ucxlab.native import probe
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.record import manifest

KNOWN_CALLS = {
    **dict.fromkeys(
        ["Init", "Finalize", "Sendrecv", "Sendrecv_replace", "Waitany", "Waitsome", "Barrier"], 1
    ),
    **dict.fromkeys(["Mprobe", "Mrecv", "Bcast", "Allreduce", "Gather", "Alltoallv", "Iallreduce", "Put"], 1),
    **dict.fromkeys(["Intercomm_create", "Win_allocate", "Win_lock", "Win_unlock", "Win_free"], 1),
    **dict.fromkeys(["Startall", "Comm_split", "Comm_dup", "Comm_free", "Win_fence"], 2),
    **{"Rget_accumulate": 1, "Isend": 3, "Irecv": 3, "Wait": 3, "Waitall": 4, "Test": 500, "Iprobe": 500},
    **{"Recv_init": 20, "Send_init": 20, "Request_free": 40},
}


def assert_known_counts(trace):
    for rank, own in enumerate([{"Send": 5}, {"Send": 2, "Recv": 3}]):
        assert counts(trace, rank) == {f"MPI_{name}": count for name, count in (KNOWN_CALLS | own).items()}


def assert_lines_name_their_calls(trace, source, but=()):
    """Those that are excepted may have no line, but no wrong one."""
    calls = trace.calls.merge(trace.sites, "left", "site")
    for name, file, line in rows(calls, "name", "file", "line"):
        if line or name not in but:
            assert file == str(PROGRAMS / source) and f"{name}(" in linecache.getline(file, line)
    return calls


def with_names(trace, frame):
    names = trace.calls.set_index("call_id")["name"]
    return frame.assign(posted=frame.call_id.map(names), waited=frame.wait_call_id.map(names))


@pytest.fixture(scope="module", params=["open_mpi_4", "open_mpi_5", "mpich", "mpich without UCX"])
def known(request, tmp_path_factory):
    mpi = Library(request.param)
    done = traced(tmp_path_factory.mktemp("calls"), *mpi.launcher, mpi.compile("mpi_calls.c"), env=mpi.env)
    done.through_ucx = "without" not in request.param
    return done


def test_c_gives_exact_counts_and_the_same_results(known):
    assert sorted(known.output.splitlines()) == ["rank 0: 2415", "rank 1: 214"]
    assert_known_counts(known.trace)
    calls = known.trace.calls
    assert calls.call_id.is_unique and not calls.failed.any() and calls.end_ns.notna().all()


def test_c_gives_functions_and_lines(known):
    calls = assert_lines_name_their_calls(known.trace, "mpi_calls.c")
    assert set(rows(calls.query("name in ['MPI_Init', 'MPI_Send', 'MPI_Wait']"), "name", "function")) == {
        *(("MPI_Init", "main"), ("MPI_Send", "point_to_point"), ("MPI_Wait", "point_to_point")),
        *(("MPI_Wait", "collectives"), ("MPI_Wait", "one_sided")),
    }


def test_alternating_polls_make_a_row_each(known):
    runs = known.trace.calls.query("fruitless")
    assert rows(runs, "process", "name", "count") == [
        (rank, name, 500) for rank in range(2) for name in ["MPI_Test", "MPI_Iprobe"]
    ]
    assert (runs.time_ns > 0).all() and (runs.time_ns < runs.end_ns - runs.start_ns).all()


def test_each_request_has_its_envelope_and_its_wait(known):
    requests = with_names(known.trace, known.trace.requests.query("process == 1"))
    assert rows(requests.query("tag < 100"), "posted", "waited", "kind", "peer", "tag", "nbytes") == [
        *[("MPI_Recv", "MPI_Recv", "receive", 0, 7, 20)] * 3,
        ("MPI_Sendrecv", "MPI_Sendrecv", "send", 0, 11, 12),
        ("MPI_Sendrecv", "MPI_Sendrecv", "receive", 0, 10, 8),
        ("MPI_Isend", "MPI_Wait", "send", 0, 20, 4),
        ("MPI_Isend", "MPI_Waitall", "send", 0, 21, 4),
        ("MPI_Irecv", "MPI_Waitsome", "receive", 0, 20, 4),
        ("MPI_Irecv", "MPI_Waitany", "receive", 0, 21, 4),
        ("MPI_Irecv", "MPI_Waitall", "receive", 0, 30, 4),
        ("MPI_Send", "MPI_Send", "send", 0, 30, 4),
        ("MPI_Isend", "MPI_Waitall", "send", 0, 31, 12),
        ("MPI_Mrecv", "MPI_Mrecv", "receive", 0, 31, 12),
        ("MPI_Sendrecv_replace", "MPI_Sendrecv_replace", "send", 0, 40, 8),
        ("MPI_Sendrecv_replace", "MPI_Sendrecv_replace", "receive", 0, 40, 8),
    ]
    persistent = requests.query("tag >= 100")
    assert persistent.groupby(["call_id", "wait_call_id"]).size().tolist() == [40, 40]
    assert rows(requests[requests.tag.isna()], "posted", "waited", "kind") == [
        ("MPI_Iallreduce", "MPI_Wait", "collective"),
        ("MPI_Rget_accumulate", "MPI_Wait", "one_sided"),
    ]


def test_collectives_line_up_by_communicator(known):
    calls, members = known.trace.calls, known.trace.communicators
    collectives = calls.query("kind in ['collective', 'icollective'] and name != 'MPI_Barrier'")
    first, second = (collectives.query("process == @rank") for rank in range(2))
    assert rows(first, "name", "communicator") == rows(second, "name", "communicator")
    assert first.communicator.nunique() == 4
    assert first.nbytes.tolist() == second.nbytes.tolist() == [16, 32, 24, 32, 8]
    broadcast = next(first.itertuples())
    assert (broadcast.peer_rank, broadcast.peer) == (0, 1)
    assert rows(members[members.communicator == broadcast.communicator], "rank", "member") == [(0, 1), (1, 0)]
    assert rows(members.query("name == 'MPI_Intercomm_create'"), "group", "member") == [(0, 0), (1, 1)]


def test_ops_and_messages_belong_to_their_calls(known):
    trace = known.trace
    requests = trace.requests.query("kind in ['send', 'receive']")
    if not known.through_ucx:
        assert requests.op_id.isna().all() and trace.messages.internal.all()
        return
    ops = trace.ops.set_index("op_id").loc[requests.op_id].rename(columns={"mpi_tag": "tag", "tag": "raw"})
    columns = ["call_id", "wait_call_id", "tag", "nbytes"]
    assert rows(ops, *columns) == rows(requests, *columns) and not ops.internal.any()
    messages = trace.messages
    own = messages[~messages.internal]
    assert Counter(own.mpi_tag) == Counter(requests.query("kind == 'send'").tag)
    names = trace.calls.set_index("call_id")["name"]
    assert {"MPI_Allreduce", "MPI_Bcast"} <= set(messages[messages.internal].send_call.map(names))
    assert messages[messages.internal].mpi_tag.isna().all()


def test_a_selection_keeps_its_calls(known):
    calls = known.trace.calls.query("process == 1").reset_index(drop=True)
    columns = ["call_id", "name", "communicator", "peer"]
    assert rows(ucxlab.load(known.trace.path, processes=[1]).calls, *columns) == rows(calls, *columns)


def test_a_dataset_keeps_the_calls(known, tmp_path):
    trace = known.trace
    dataset = ucxlab.load(ucxlab.export(trace, tmp_path / "dataset"))
    for name in ["calls", "requests", "communicators", "ops", "messages"]:
        pd.testing.assert_frame_equal(dataset.frame(name), trace.frame(name))
    later = trace.calls.query("process == 1").iloc[5:]
    part = ucxlab.load(dataset.path, processes=[1], start_ns=later.start_ns.min())
    assert part.calls.call_id.tolist() == later.call_id.tolist()


@pytest.mark.parametrize(
    ("library", "binding"),
    list(itertools.product(["open_mpi_4", "open_mpi_5", "mpich"], [77, 90, 2008])),
)
def test_fortran(library, binding, tmp_path):
    mpi = Library(library)
    program = mpi.compile("mpi_calls.F90", f"-DBINDING={binding}", *mpi.older_modules(tmp_path))
    done = traced(tmp_path, *mpi.launcher, program, tmp_path / "a file", env=mpi.env)
    assert done.output == "got 4 2 3\n" * 2 and (tmp_path / "a file").exists()
    calls = done.trace.calls.query("process == 0")
    assert [name.removeprefix("MPI_") for name in calls.name] == [
        *("Init", "Comm_dup", "Isend", "Isend", "Recv", "Irecv", "Wait", "Waitall", "Waitall", "Iprobe"),
        *("Allreduce", "File_open", "File_close", "Finalize"),
    ]
    # gfortran 12 records no line of their own for these, where a module makes them generic.
    lineless = ["MPI_Init", "MPI_Wait", "MPI_File_close", "MPI_Finalize"] * (binding > 77)
    placed = assert_lines_name_their_calls(done.trace, "mpi_calls.F90", but=lineless)
    assert set(placed.function) == {"MAIN__"} and placed.site.nunique() == 14
    assert calls["count"].sum() == 13 + 50 and calls.nbytes.dropna().tolist() == [16, 4, 16, 4, 24]
    requests = with_names(done.trace, done.trace.requests.query("process == 0"))
    assert rows(requests, "tag", "peer", "waited") == [
        *((5, 1, "MPI_Wait"), (6, 1, "MPI_Waitall"), (5, 1, "MPI_Recv"), (6, 1, "MPI_Waitall"))
    ]


@pytest.mark.parametrize("library", ["open_mpi_4", "open_mpi_5", "mpich"])
def test_python(library, tmp_path):
    """With mpi4py's wheel, which chooses and loads an MPI as it is imported."""
    mpi, program = Library(library), PROGRAMS / "mpi_calls.py"
    libmpi = "libmpi.so.40" if library == "open_mpi_4" else str(mpi.prefix / "lib" / "libmpi.so")
    done = traced(tmp_path, *mpi.launcher, sys.executable, program, env=mpi.env | {"MPI4PY_LIBMPI": libmpi})
    assert done.output == "got b'abc' 1\n" * 2
    calls = done.trace.calls.query("process == 0")
    assert [(name[4:], count) for name, count in rows(calls, "name", "count")] == [
        *(("Init_thread", 1), ("Comm_dup", 1), ("Irecv", 1), ("Test", 50), ("Barrier", 1), ("Send", 1)),
        *(("Wait", 1), ("Allreduce", 1), ("Comm_free", 1), ("Finalize", 1)),
    ]
    own = calls.query("kind != 'setup'").merge(done.trace.sites, on="site")
    assert rows(own, "file", "function", "line") == [
        (str(program), "exchange", line) for line in [11, 12, 14, 15, 16, 17, 18, 19]
    ]
    assert rows(done.trace.messages.query("not internal"), "mpi_tag", "nbytes") == [(4, 3)] * 2


def test_recording_from_inside_mpi4py(tmp_path):
    """MPI is loaded late and locally, and its communicators are older than the recording."""
    mpi = Library("open_mpi_5")
    code = f"""
import ctypes, sys
probe = ctypes.CDLL({probe.PATH!r}, ctypes.RTLD_GLOBAL)
from mpi4py import MPI
copies = [MPI.COMM_WORLD.Dup() for _ in range(2)]
rank = MPI.COMM_WORLD.rank
prefix = sys.argv[1].encode() + b"r%d-" % rank
assert not probe.ucxlab_probe_start(prefix, {layout.LEVEL_EVENTS}, ctypes.c_uint64(1 << 24), False)
for copy in copies[::1 - 2 * rank]:
    copy.Iprobe()
    MPI.COMM_WORLD.Barrier()
copies[1].recv() if rank else copies[1].send("hello", 1, 3)
probe.ucxlab_probe_stop()
"""
    prefix = manifest.claim(tmp_path, manifest.new_run(), overwrite=True)
    run(*mpi.launcher, mpi.prefix / "bin" / "python", "-c", code, tmp_path / prefix, env=mpi.env)
    calls = ucxlab.load(tmp_path).calls.query("name != 'MPI_Barrier'")
    first, second = calls.communicator[:2]
    assert first != second and rows(calls, "process", "name", "communicator") == [
        *((0, "MPI_Iprobe", first), (0, "MPI_Iprobe", second), (0, "MPI_Send", second)),
        *(
            (1, "MPI_Iprobe", second),
            (1, "MPI_Iprobe", first),
            (1, "MPI_Mprobe", second),
            (1, "MPI_Mrecv", second),
        ),
    ]
    assert rows(calls.dropna(subset="nbytes"), "peer", "tag") == [(1, 3), (0, 3)]


@pytest.mark.parametrize("place", ["preloaded", "linked", "in the program"])
def test_another_tool_keeps_working(place, tmp_path):
    mpi = Library("open_mpi_4")
    tool = compile_c("/usr/bin/mpicc", "mpi_tool.c", "-shared", "-fPIC")
    extra = {"preloaded": [], "linked": [tool], "in the program": [PROGRAMS / "mpi_tool.c"]}[place]
    env = mpi.env | ({"LD_PRELOAD": str(tool)} if place == "preloaded" else {})
    done = traced(tmp_path, *mpi.launcher, mpi.compile("mpi_calls.c", *extra), env=env)
    assert sorted(re.findall("tool: (.*)", done.output)) == [
        f"{n} sends, 2 copies, 0 questions" for n in (2, 5)
    ]
    if place == "in the program":
        # Its calls cannot be told from the program's own.
        assert counts(done.trace)["MPI_Send"] == 7 and counts(done.trace)["MPI_Iprobe"] == 1000 + 7
    else:
        assert_known_counts(done.trace)
        assert_lines_name_their_calls(done.trace, "mpi_calls.c")
    assert done.trace.communicators.query("name == 'MPI_Comm_dup'").member.tolist() == [0, 1, 0, 1]


def test_exceptions_longjmp_callbacks_and_threads(tmp_path):
    """At a fixed address, where a pointer to a function of MPI's points into the program."""
    mpi = open_mpi_4()
    program = compile_c("/usr/bin/mpicxx", "mpi_detours.cc", "-fno-pie", "-no-pie", "-pthread")
    done = traced(tmp_path, *mpi.mpirun(1), program, env=mpi.env | SHARED_MEMORY)
    assert done.output == f"1 3 1 1 {4 * sum(range(200))}\n"
    calls, requests = done.trace.calls, done.trace.requests
    main = calls[calls.thread == calls.thread[0]]
    assert [(name[4:], count) for name, count in rows(main, "name", "count")] == [
        *(("Init_thread", 1), ("Comm_dup", 1), ("Send", 1), ("Barrier", 1), ("Send", 1), ("Barrier", 1)),
        *(("Send", 1), ("Comm_free", 1), ("Barrier", 1), ("Comm_free", 0), ("Finalize", 1)),
    ]
    assert main.failed.tolist() == [place == 6 for place in range(11)]
    assert (main.end_ns.to_numpy()[:-1] <= main.start_ns.to_numpy()[1:]).all()
    threaded = requests[~requests.call_id.isin(main.call_id)]
    assert threaded.groupby("wait_call_id").tag.agg(["size", "nunique"]).values.tolist() == [[2, 1]] * 800
    threads = calls.set_index("call_id").thread
    assert threaded.call_id.map(threads).tolist() == threaded.wait_call_id.map(threads).tolist()


def test_a_dirty_status_and_a_wait_within_a_wait(tmp_path):
    mpi = Library("mpich")
    done = traced(tmp_path, mpi.compile("mpi_nested.c"), env=mpi.env)
    assert done.output == f"{sum(range(20))}\n"
    assert rows(done.trace.calls.query("name == 'MPI_Probe'"), "peer_rank", "tag") == [(0, 99)]
    requests = with_names(done.trace, done.trace.requests).query("posted == 'MPI_Irecv'")
    assert rows(requests, "tag", "nbytes", "waited") == [(tag, 4, "MPI_Waitall") for tag in range(1, 20)]


def test_a_call_that_is_passed_on_leaves_its_callers_frame_alone(tmp_path):
    mpi = Library("mpich")
    done = traced(tmp_path, mpi.compile("mpi_nested.c"), env=mpi.env, level="counts")
    assert done.output == f"{sum(range(20))}\n"


@pytest.mark.parametrize("library", ["open_mpi_4", "open_mpi_5", "mpich"])
def test_threads_keep_their_results_and_their_own_calls(library, tmp_path):
    mpi = Library(library)
    done = traced(tmp_path, *mpi.launcher, mpi.compile("mpi_threads.c", "-pthread"), env=mpi.env)
    assert done.output == f"sum {sum(range(100))}\n" * 6
    calls = done.trace.calls.query("kind != 'setup'")
    assert calls.groupby(["thread", "name", "tag"], observed=True).size().tolist() == [100] * 12
    ops = done.trace.ops.merge(calls, on="call_id")
    assert rows(ops, "thread_x", "mpi_tag") == rows(ops, "thread_y", "tag_y") and len(ops) == 1200


def test_openshmem(tmp_path):
    mpi = Library("open_mpi_5")
    done = traced(tmp_path, *mpi.launcher, mpi.compile("shmem_calls.c", "-loshmem"), env=mpi.env)
    assert done.output == "4 2.5 0.25 7 9\n" * 2
    calls = done.trace.calls.query("process == 0")
    assert rows(calls.dropna(subset="peer"), "name", "peer", "nbytes") == [
        *(("shmem_long_put", 1, 32), ("shmem_double_p", 1, 8), ("shmem_ctx_float_p", 1, 4)),
        *(("shmem_long_atomic_add", 1, 8), ("shmem_getmem", 1, 16), ("shmem_double_g", 1, 8)),
        ("shmem_long_atomic_compare_swap", 1, 8),
    ]
    assert rows(calls[calls.peer.isna()], "name", "count") == [
        *(("shmem_init", 1), ("shmem_long_test", 50), *[("shmem_barrier_all", 1)] * 2, ("shmem_finalize", 1))
    ]
    assert_lines_name_their_calls(done.trace, "shmem_calls.c")
    own = with_names(done.trace, done.trace.ops.query("process == 0 and op in ['put', 'get', 'atomic']"))
    assert own.posted.tolist() == calls.name[calls.peer.notna()].tolist() and not own.internal.any()


def test_a_program_without_mpi_sees_none(tmp_path):
    asks = "import ctypes; print([hasattr(ctypes.CDLL(None), n) for n in ('MPI_Init', 'mpi_init_', 'shmem_init')])"
    assert run_python(f"import ucxlab; {asks}").stdout == "[False, False, False]\n"
    stub = compile_c("cc", "mpi_stand_in.c", "-DSTUB", "-shared", "-fPIC")
    done = run_cli("record", "-o", tmp_path, "--", compile_c("cc", "mpi_stand_in.c", stub))
    assert done.stdout == STAND_IN_OUTPUT and "nothing was recorded" in done.stderr


def test_an_unknown_mpi_gives_names_and_times(tmp_path):
    library = compile_c("cc", "mpi_stand_in.c", "-DLIBRARY", "-shared", "-fPIC")
    assert_stand_in_is_traced(tmp_path, compile_c("cc", "mpi_stand_in.c", library))


@pytest.mark.parametrize("layer", ["ucx", "ob1"])
def test_a_hang_reads_in_the_programs_words(layer, tmp_path):
    mpi, folder = open_mpi_4(), tmp_path / "trace"
    env = mpi.env | SHARED_MEMORY | {"OMPI_MCA_pml": layer, "OMPI_MCA_btl": "self,vader"}
    with recording(folder, *mpi.mpirun(4), compile_mpi("mpi_hang.c"), env=env) as recorder:
        pids = [next_report(recorder, "waiting").pid for _ in range(4)]
        for _ in range(100):
            time.sleep(0.6)
            live = ucxlab.load(folder).findings().query("kind == 'unfinished'")
            if live.detail.str.startswith(("Rank 0 and rank 1", "Rank 2", "Rank 3")).tolist() == [True] * 3:
                break
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        recorder.wait(60)
    killed = ucxlab.load(folder).findings().query("kind == 'unfinished'")
    assert live.detail.str.contains(r" for [\d.]+ s, while").all()
    assert (live.cost_ns.fillna(0) > 0).all()
    receive, barrier = "in MPI_Recv from rank 0, tag 7, at mpi_hang.c:15", "in MPI_Barrier at mpi_hang.c:22"
    spin = (
        "polling with MPI_Test at mpi_hang.c:19 (outstanding: MPI_Irecv from rank 2, tag 8, at mpi_hang.c:17)"
    )
    for findings in (live, killed):
        plain = findings.detail.str.replace(r" for [\d.]+ s| In UCX.*", "", regex=True)
        assert sorted(plain) == [
            f"Rank 0 and rank 1 have been {barrier}, while rank 2 is {receive}, and rank 3 is {spin}.",
            f"Rank 2 has been {receive}, while rank 0 is {barrier}.",
            f"Rank 3 has been {spin}, while rank 2 is {receive}.",
        ]
        assert findings.advice.str.contains("rank 2 → rank 0 → rank 2").any()


def test_the_advice_names_two_common_slips(tmp_path):
    mpi, folder = open_mpi_4(), tmp_path / "trace"
    command = [*mpi.mpirun(4), compile_mpi("mpi_slips.c")]
    with recording(folder, *command, env=mpi.env | SHARED_MEMORY) as recorder:
        pids = [next_report(recorder, "waiting").pid for _ in range(4)]
        for _ in range(100):
            time.sleep(0.6)
            hangs = ucxlab.load(folder).findings().query("kind == 'unfinished'").sort_values("detail")
            if hangs.detail.str.contains("has been in").sum() == 4:
                break
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        recorder.wait(60)
    assert hangs.advice.str.contains("Use MPI_Sendrecv").tolist() == [True, True, False, False]
    assert hangs.advice.str.contains("It sent tag 6 at mpi_slips.c:15").tolist() == [
        False,
        False,
        True,
        False,
    ]

"""Trouble costs events and never the program, and the trace names the trouble."""

import signal
import warnings
from pathlib import Path

import pytest
from support import ROOT, run, run_cli
from support.programs import QUICK_START, totals
from support.ucx_builds import build, compile_c

import ucxlab
from ucxlab.trace.format import timeline
from ucxlab.trace.format.run import Run, _open
from ucxlab.trace.format.v1 import layout
from ucxlab.trace.format.v2.file import File
from ucxlab.trace.format.v2.layout import STREAM_MARK
from ucxlab.trace.format.v2.span import Span

HERE = Path(__file__).parent
MESSAGES = 30_001


def suffer(folder, trouble, *options):
    """The program's exit status, and its process as the reader describes it."""
    ucx = build()
    program = ucx.compile(
        HERE / "trouble.c", ucx.compile(HERE / "trouble.c", "-DLIBRARY", "-shared", "-fPIC")
    )
    env = ucx.env | QUICK_START | {"UCX_TLS": "self"}
    done = run_cli(
        "record", "-o", "trace", *options, "--", program, trouble, env=env, cwd=folder, check=False
    )
    with warnings.catch_warnings(action="ignore", category=ucxlab.TraceWarning):
        (process,) = Run(folder / "trace").processes
    return done.returncode, process


@pytest.mark.parametrize(
    ("trouble", "options", "cause"),
    [
        ("none", ["--max-size", "300KiB"], "it reached the size cap"),
        ("file_size", [], "ulimit -f"),
        ("descriptors", [], "ulimit -n"),
        ("closed_and_moved", [], "its file was moved, removed or replaced"),
    ],
)
def test_dropped_events_have_their_cause_and_time(tmp_path, trouble, options, cause):
    status, process = suffer(tmp_path, trouble, *options)
    assert (status, process.ended) == (0, "clean")
    with pytest.warns(ucxlab.TraceWarning, match=f"dropped .* because .*{cause}.*`counts` is still exact"):
        trace = ucxlab.load(tmp_path / "trace")
    assert totals(trace.counts, "method")["short",][0] == MESSAGES
    assert 0 < len(trace.ops) < 2 * MESSAGES
    assert trace.ops.start_ns.max() <= process.dropped_from_ns < process.end_ns


@pytest.mark.parametrize("trouble", ["none", "address_space", "cancel", "moved", "closed"])
def test_what_costs_neither_the_program_nor_an_event(tmp_path, trouble):
    status, process = suffer(tmp_path, trouble)
    assert (status, process.ended, process.dropped) == (0, "clean", 0)
    assert (process.drop_cause, process.dropped_from_ns) == (None, None)
    assert len(ucxlab.load(tmp_path / "trace").messages) == MESSAGES


@pytest.mark.parametrize("where", ["handler", "destructor", "thread", "last_handler"])
def test_a_crash_while_exiting_is_no_clean_end(tmp_path, where):
    status, process = suffer(tmp_path, where)
    assert status in (-signal.SIGABRT, 128 + signal.SIGABRT)
    assert process.ended == "unclean"


def describe(path):
    reader = _open(path)
    return reader.describe(*timeline.clocks_of([reader.readings]))


def test_the_core_needs_nothing_of_ucx(tmp_path):
    """It is built from a folder that holds nothing else, and then runs out of address space."""
    (tmp_path / "core").symlink_to(ROOT / "ucxlab/trace/probe/core")
    sources = sorted((tmp_path / "core").glob("*.c"))
    headers = run("cc", "-M", "-D_GNU_SOURCE", f"-I{tmp_path}", *sources).stdout.split()
    assert [path for path in headers if {"ucp", "uct", "ucs", ".."} & set(Path(path).parts)] == []

    run(
        compile_c("cc", HERE / "core_alone.c", f"-I{tmp_path}", *sources, "-pthread"),
        f"{tmp_path}/",
        1_000_000,
    )
    (path,) = tmp_path.glob("*.ucxtrace")
    process, kept = describe(path), len(Span(File(path)).read(STREAM_MARK))
    assert (process.ended, kept + process.dropped) == ("clean", 1_000_000)
    assert "ulimit -v" in process.drop_cause


@pytest.mark.parametrize(
    ("flags", "cause"), [(0, "it reached the size cap"), (layout.FILE_DISK_FULL, "its file could not grow")]
)
def test_a_file_that_names_no_cause_is_given_none_that_might_be_false(tmp_path, flags, cause):
    raw = bytearray(min((HERE / "stored-v1").glob("*.ucxtrace")).read_bytes())
    raw[layout.FILE_HEADER.fields["flags"][1]] |= flags
    raw[layout.FILE_HEADER.fields["dropped"][1]] = 1
    (tmp_path / "old").write_bytes(raw)
    process = describe(tmp_path / "old")
    assert process.drop_cause == cause
    assert process.start_ns <= process.dropped_from_ns < process.end_ns

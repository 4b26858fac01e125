"""Running the programs of tests/programs under `ucxlab record`, and reading what they report."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import pandas as pd

import ucxlab
from support import run, run_cli

# UCX 1.22 otherwise spins for 0.4 s at start-up while it patches mmap. Older versions lack the setting.
# That is safe only while no other thread runs, so numpy may start none.
QUICK_START = {
    "UCX_MEM_BISTRO_GRACE_DURATION": "0",
    "UCX_WARN_UNUSED_ENV_VARS": "n",
    "OPENBLAS_NUM_THREADS": "1",
}


def reports(output, kind):
    """The lines of JSON that a program printed about one kind of thing."""
    lines = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    return pd.DataFrame([line for line in lines if line["is"] == kind])


def story(output):
    """All that a program reported, in order, without what differs from run to run."""
    return [line.partition(",")[2] for line in output.splitlines() if line.startswith("{")]


@dataclass
class Traced:
    trace: "ucxlab.Trace"
    output: str
    status: int

    @property
    def ranks(self):
        """From the trace's process numbers to the ranks that a program of team.h reported."""
        rank_of = reports(self.output, "process").set_index("pid")["rank"]
        return self.trace.processes.set_index("process").pid.map(rank_of).to_dict()


def traced(folder, *command, level="events", **options):
    done = run_cli("record", "-o", folder / "trace", "--level", level, "--", *command, **options)
    return Traced(ucxlab.load(folder / "trace"), done.stdout, done.returncode)


def untraced(*command, **options):
    return run(*command, **options).stdout


@contextlib.contextmanager
def recording(folder, *command, env, level="events"):
    """`ucxlab record` in the background, its output a pipe. Nothing of it outlives the block."""
    words = [sys.executable, "-m", "ucxlab", "record", "-o", folder, "--level", level, "--", *command]
    with subprocess.Popen(
        words, env=os.environ | env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as recorder:
        try:
            yield recorder
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(recorder.pid, signal.SIGKILL)


def next_report(recorder, kind):
    for line in recorder.stdout:
        if len(found := reports(line, kind)):
            return found.iloc[0]
    raise AssertionError(f"the program ended without reporting {kind!r}")


def rows(frame, *columns):
    """Tuples of plain values, None for null, that pytest compares legibly."""
    chosen = frame[list(columns)].astype(object)
    return list(chosen.where(chosen.notna(), None).itertuples(index=False, name=None))


def tally(frame, *columns):
    """How many rows have each combination of values."""
    counted = frame.groupby(list(columns), observed=True, dropna=False).size().reset_index(name="rows")
    return dict(zip(rows(counted, *columns), counted.rows.tolist(), strict=True))


def totals(counts, *columns):
    """(count, nbytes) for each combination of values that has any traffic."""
    summed = counts.groupby(list(columns), observed=True)[["count", "nbytes"]].sum().reset_index()
    summed = summed[summed["count"] > 0]
    return dict(zip(rows(summed, *columns), rows(summed, "count", "nbytes"), strict=True))


def assert_whole(trace, processes):
    """Every process ended well, and the counters and the events tell the same."""
    assert tally(trace.processes, "ended", "dropped") == {("clean", 0): processes}
    keys = ["process", "transport", "device", "op", "method"]
    assert totals(trace.transfers.assign(count=1), *keys) == totals(trace.counts, *keys)
    for frame in [trace.ops, trace.transfers]:
        assert (frame.start_ns <= frame.posted_ns).all()
        assert (frame.start_ns <= frame.end_ns).all()
    assert trace.ops.op_id.is_unique

"""reading.py DIR: prints the seconds to load `ops` and `transfers`, the peak memory of that over the frames'
size, and then the seconds for `messages` and for an export to Parquet."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet  # noqa: F401  (imports are not timed)

import ucxlab.api.opening
import ucxlab.trace.joins.frames
from ucxlab.api.export import export


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


before, times = peak_bytes(), [time.perf_counter()]
trace = ucxlab.load(sys.argv[1])
frames = trace.ops, trace.transfers
times.append(time.perf_counter())
memory = (peak_bytes() - before) / sum(frame.memory_usage(deep=True).sum() for frame in frames)
assert 2 * len(trace.messages) == len(frames[0])
times.append(time.perf_counter())
if len(sys.argv) > 2:
    with tempfile.TemporaryDirectory() as folder:
        export(trace, Path(folder) / "out")
times.append(time.perf_counter())
print(times[1] - times[0], memory, times[2] - times[1], times[3] - times[2])

"""How long a 200-point sweep takes with default settings, and a loop over `ucx_perftest` for the same work.

The loop gets every advantage: the iteration counts that the sweep calibrated, no pause for its server to
start, and no traced pass. Usage: sweep_speed.py [REPEATS_OF_THE_LOOP_TO_TIME]
"""

import sys
import time

from sweep_perftest import perftest_ns

import ucxlab


def main(timed_repeats: int) -> None:
    start = time.monotonic()
    workloads = ["tag_latency", "tag_bandwidth"], ["am_latency"]
    frames = [
        ucxlab.sweep(workloads[0], ["posix", "sysv", "cma", "tcp"], "8..4MiB").frame,
        ucxlab.sweep(workloads[1], ["posix", "tcp"], "8..4MiB").frame,
    ]
    ours = time.monotonic() - start
    rows = [row for frame in frames for row in frame.itertuples()]
    assert len(rows) == 200 * 5 and all(row.status == "ok" for row in rows)
    print(f"sweep, 200 points, 5 repeats and a traced pass: {ours:.0f} s", flush=True)

    start = time.monotonic()
    for row in rows:
        if row.repeat < timed_repeats:
            perftest_ns(row.workload, row.transport, row.nbytes, row.iterations)
    theirs = (time.monotonic() - start) * 5 / timed_repeats
    print(f"ucx_perftest loop, 5 repeats ({timed_repeats} timed): {theirs:.0f} s; ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)

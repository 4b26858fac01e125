"""A sweep's times over those of `ucx_perftest`, interleaved, on the same UCX, cores and buffer origin.

Usage: sweep_accuracy.py [ROUNDS [WORKLOAD...]]
"""

import sys
import warnings

import pandas as pd
from sweep_perftest import CPUS, TESTS, perftest_ns

import ucxlab
from ucxlab.experiments import SweepWarning
from ucxlab.experiments.results.stats import median_interval
from ucxlab.units import format_size, format_time


def main(rounds: int, workloads: list[str]) -> None:
    warnings.simplefilter("ignore", SweepWarning)
    rows = []
    for _ in range(rounds):
        for workload in workloads:
            for transport in ("posix", "tcp"):

                def beside(update, workload=workload, transport=transport):
                    """Straight after each of our points, while the sweep's workers sleep."""
                    ours = update.row
                    if (ours["contention"] or 0) > 0.1:
                        return  # something else had the cores
                    theirs = perftest_ns(workload, transport, ours["nbytes"], ours["iterations"])
                    rows.append((workload, transport, ours["nbytes"], ours["ns_per_op"], theirs))

                options = {"buffers": "ucx", "cpus": CPUS, "trace": False, "progress": False}
                ucxlab.sweep(workload, transport, [8, "32k", "1M"], repeats=1, on_point=beside, **options)

    frame = pd.DataFrame(rows, columns=["workload", "transport", "nbytes", "ours", "theirs"])
    print("| workload | transport | size | sweep | ucx_perftest | ratio | interval |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for (workload, transport, nbytes), pairs in frame.groupby(["workload", "transport", "nbytes"]):
        ratio = median_interval((pairs["ours"] / pairs["theirs"]).to_numpy())
        times = " | ".join(format_time(pairs[side].median()) for side in ("ours", "theirs"))
        print(
            f"| {workload} | {transport} | {format_size(nbytes)} | {times} | {ratio.estimate:.2f} "
            f"| {ratio.low:.2f} to {ratio.high:.2f} |"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 15, sys.argv[2:] or list(TESTS))

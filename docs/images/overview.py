"""Draws overview.png from the trace of the tutorial: python docs/images/overview.py run"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import ucxlab

trace = ucxlab.load(sys.argv[1])
steps = trace.calls.query("process == 0 and name == 'MPI_Wait'")["start_ns"]
middle = len(steps) // 2

figure = Figure((12, 3.2), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[2, 3], wspace=0.03)
trace.plot("time_split", ax=left.add_subplot())
trace.plot("critical_path", time_ns=(steps.iloc[middle], steps.iloc[middle + 40]), ax=right.add_subplot())
figure.savefig(Path(__file__).with_suffix(".png"), dpi=130)

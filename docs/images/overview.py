"""Measures this machine and draws overview.png: python docs/images/overview.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import ucxlab


def one_message():
    data, inbox = np.ones(2 << 20, "u1"), np.ones(2 << 20, "u1")
    with ucxlab.record() as trace, ucxlab.Context({"TLS": "self", "RKEY_PTR_SEG_SIZE": "128k"}) as ctx:
        worker = ctx.worker()
        ep = worker.connect(worker.address)
        for _ in range(21):
            send = ep.tag_send(data)
            worker.tag_recv(inbox).wait()
            send.wait()
    return trace


figure = Figure((14, 6.6), layout="constrained")
left, right = figure.subfigures(1, 2, wspace=0.03)
upper, lower = right.subfigures(2, 1, hspace=0.03)

results = ucxlab.sweep(transports=["self", "posix", "cma", "tcp"], sizes="8..4MiB", repeats=7, duration=0.01)
results.plot(ax=left.add_subplot())
one_message().plot("anatomy", ax=upper.add_subplot())
mpi = ucxlab.datasets.load("mpi")
steps = mpi.ops.query("process == 0 and op == 'tag_send' and nbytes > 1000")["start_ns"].iloc[::2]
mpi.plot("timeline", time_ns=(steps.iloc[20] - 300_000, steps.iloc[23] - 200_000), ax=lower.add_subplot())

for panel, heading in (
    (left, "Which transport is fastest, and which protocol did UCX choose?"),
    (upper, "What happened to one message?"),
    (lower, "Who is this MPI program waiting for?"),
):
    panel.suptitle(heading, x=0.005, ha="left", fontweight="bold", fontsize=12)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=130)

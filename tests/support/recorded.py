"""A real sweep and a real trace, small and made once, for the tests of plots and pages."""

import functools
import warnings

import numpy as np

import ucxlab


@functools.cache
def small_sweep():
    with warnings.catch_warnings(action="ignore"):
        return ucxlab.sweep(
            workloads=["tag_latency", "put_bandwidth"],
            transports=["cma", "tcp", "rc_mlx5"],
            sizes=[8, "4k", "1M"],
            config={"RNDV_THRESH": ["auto", "inf"]},
            repeats=3,
            duration=0.002,
            progress=False,
        )


@functools.cache
def self_trace():
    """Three 8-byte messages that arrive before their receive, and one of 2 MiB in 32 segments."""
    data, inbox = np.ones(1 << 21, "u1"), np.empty(1 << 21, "u1")
    with ucxlab.Context({"TLS": "self", "RKEY_PTR_SEG_SIZE": "64k"}) as ctx:
        worker = ctx.worker()
        ep = worker.connect(worker.address)
        with ucxlab.record() as trace:
            for tag in range(3):
                ep.tag_send(data[:8], tag=tag).wait()
            for tag in range(3):
                worker.tag_recv(inbox, tag=tag).wait()
            recv = worker.tag_recv(inbox, tag=7)
            ep.tag_send(data, tag=7).wait()
            recv.wait()
    return trace

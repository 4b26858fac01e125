"""python_loop.py ucxlab|traced|ucxx COUNT: loop.c's exchange from Python. Prints nanoseconds for each."""

import contextlib
import sys
import time

import numpy as np

data, inbox = np.ones(8, "u1"), np.zeros(8, "u1")


def with_ucxlab(count: int, traced: bool) -> int:
    import ucxlab

    with ucxlab.Context(features=["tag"]) as context, ucxlab.record() if traced else contextlib.nullcontext():
        worker = context.worker()
        ep = worker.connect(worker.address)
        start = time.perf_counter_ns()
        for _ in range(count):
            received = worker.tag_recv(inbox, 7)
            ep.tag_send(data, 7).wait()
            received.wait()
        return time.perf_counter_ns() - start


def with_ucxx(count: int) -> int:
    """At its best: no progress thread, and buffers and the tag wrapped once."""
    import libucx

    libucx.load_library()
    from ucxx._lib import libucxx as api
    from ucxx._lib.arr import Array

    worker = api.UCXWorker(api.UCXContext(feature_flags=(api.Feature.TAG,)))
    ep = api.UCXEndpoint.create_from_worker_address(worker, worker.address, endpoint_error_handling=False)
    source, target, tag = Array(data), Array(inbox), api.UCXXTag(7)
    start = time.perf_counter_ns()
    for _ in range(count):
        received = worker.tag_recv(target, tag)
        sent = ep.tag_send(source, tag)
        if not (sent.completed and received.completed):
            raise SystemExit("An exchange on self did not complete at once.")
    return time.perf_counter_ns() - start


which, count = sys.argv[1], int(sys.argv[2])
took = with_ucxx(count) if which == "ucxx" else with_ucxlab(count, which == "traced")
assert inbox.all()
print(took / count)

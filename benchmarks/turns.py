"""turns.py NBYTES ROUNDS WORK_US: turns.c without MPI, through the bindings. It prints the time of its loop."""

import multiprocessing
import os
import sys
import time

import ucxlab

nbytes, rounds, work_us = map(int, sys.argv[1:])
pipes = multiprocessing.Pipe()
rank = int(os.fork() == 0)
os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank - 2]})
with ucxlab.Context() as context:
    worker, pipe, buffer = context.worker(), pipes[rank], bytearray(nbytes)
    pipe.send(worker.address)
    ep = worker.connect(pipe.recv())
    began = time.perf_counter_ns()
    for turn in range(2 * rounds):
        if turn % 2 != rank:
            worker.tag_recv(buffer).wait()
            continue
        until = time.perf_counter_ns() + 1000 * work_us
        while time.perf_counter_ns() < until:
            pass
        ep.tag_send(buffer).wait()
    if rank == 0:
        print(f"span_ns={time.perf_counter_ns() - began}", file=sys.stderr)
    pipe.send("done")
    pipe.recv()
if rank == 0:
    os.wait()

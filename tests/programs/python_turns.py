"""Two processes without MPI take turns: 10 times each with a tag message of 100 bytes, and 10 with 200 active bytes."""

import multiprocessing
import os

import ucxlab

pipes = multiprocessing.Pipe()
rank = int(os.fork() == 0)
with ucxlab.Context() as context:
    worker, pipe, arrived = context.worker(), pipes[rank], []
    worker.am_handler(1, arrived.append)
    pipe.send(worker.address)
    ep = worker.connect(pipe.recv())
    for turn in range(20):
        (ep.tag_send(bytes(100)) if turn % 2 == rank else worker.tag_recv(bytearray(100))).wait()
    for turn in range(20):
        if turn % 2 == rank:
            ep.am_send(1, bytes(200)).wait()
        else:
            ucxlab.ucp.wait_until(lambda count=turn // 2: len(arrived) > count)
    pipe.send("done")
    pipe.recv()
if rank == 0:
    os.wait()

"""Two processes move checked bytes between host and GPU buffers. Each case has a number, its tag.

exchange.py OPS PATHS SIZES      such as: tag,put host:cuda,cuda:cuda 8,300000
"""

import itertools
import multiprocessing
import random
import sys

from support.cuda_memory import Buffer, driver

import ucxlab
from ucxlab.uct import wait_until

WAIT = 60


def cases(ops, paths, sizes):
    for op, path, size in itertools.product(ops.split(","), paths.split(","), sizes.split(",")):
        yield op, *path.split(":"), int(size)


def side(sends, pipe, arguments):
    def meet(value=None):
        pipe.send(value)
        while not pipe.poll(0.0002):
            worker.progress()
        return pipe.recv()

    driver()
    with ucxlab.Context() as context:
        worker = context.worker()
        ep = worker.connect(meet(worker.address))
        ep.flush().wait(WAIT)
        for tag, (op, source, target, nbytes) in enumerate(cases(*arguments)):
            data = random.Random(tag).randbytes(nbytes)
            buffer = Buffer(source, data) if sends else Buffer(target, bytes(nbytes))
            array = buffer.undeclared if op == "tag" else buffer.array
            if op in ("put", "get"):
                access(context, ep, meet, op, array, active=sends == (op == "put"))
            elif sends:
                send(ep, meet, op, array, tag)
            elif op == "am":
                buffer = handle(worker, meet, buffer, tag)
            else:
                receive(worker, ep, meet, op, array, tag)
            meet()
            assert buffer.read() == data, (op, source, target, nbytes)


def send(ep, meet, op, array, tag):
    meet()
    if op == "am":
        request = ep.am_send(tag, array)
    else:
        request = ep.stream_send(array) if op == "stream" else ep.tag_send(array, tag=tag)
    request.wait(WAIT)


def receive(worker, ep, meet, op, array, tag):
    """An "unexpected" message is received only after it has arrived."""
    if op == "unexpected":
        meet()
        wait_until(lambda: worker.tag_probe(tag), WAIT)
    request = ep.stream_recv(array) if op == "stream" else worker.tag_recv(array, tag=tag)
    if op != "unexpected":
        meet()
    request.wait(WAIT)


def handle(worker, meet, buffer, id):
    """Gives the buffer that has the data: an eager message stays in host memory."""
    arrived = []
    worker.am_handler(id, arrived.append, allocate=lambda nbytes: buffer.array)
    meet()
    wait_until(lambda: arrived, WAIT)
    return buffer if arrived[0].rendezvous else Buffer("host", arrived[0].data)


def access(context, ep, meet, op, array, active):
    if active:
        with ep.unpack(meet()) as remote:
            getattr(ep, op)(array, remote).wait(WAIT)
            ep.flush().wait(WAIT)
        meet()
    else:
        memory = context.map(array)
        meet(memory.pack())
        meet()
        memory.free()


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    near, far = spawn.Pipe()
    receiver = spawn.Process(target=side, args=(False, far, sys.argv[1:]), daemon=True)
    receiver.start()
    far.close()
    side(True, near, sys.argv[1:])
    receiver.join(WAIT)
    sys.exit(receiver.exitcode != 0)

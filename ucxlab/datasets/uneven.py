"""Two processes compute and then swap their borders, 20 times. One has three times the work of the other.

`ucxlab demo` copies this program into its folder and traces it.
"""

import multiprocessing
import time
from multiprocessing.connection import Connection

import ucxlab

STEPS, BORDER_BYTES = 20, 64 << 10


def solve(pipe: Connection, seconds: float) -> None:
    outgoing, incoming = bytes(BORDER_BYTES), bytearray(BORDER_BYTES)
    with ucxlab.Context({"TLS": "posix", "NET_DEVICES": "lo"}) as context:
        worker = context.worker()
        pipe.send(worker.address)
        neighbour = worker.connect(pipe.recv())
        for _ in range(STEPS):
            time.sleep(seconds)  # The work.
            sent = neighbour.tag_send(outgoing)
            worker.tag_recv(incoming).wait(60)
            sent.wait(60)


if __name__ == "__main__":
    near, far = multiprocessing.Pipe()
    slow = multiprocessing.get_context("spawn").Process(target=solve, args=(far, 0.03), daemon=True)
    slow.start()
    solve(near, 0.01)
    slow.join()

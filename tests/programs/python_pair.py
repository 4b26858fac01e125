"""One side of a pair that finds the other through a folder: `send` sends three messages to `receive`."""

import sys
import time
from pathlib import Path

import ucxlab

role, folder = sys.argv[1], Path(sys.argv[2])


def wait_for(name):
    for _ in range(12_000):
        if (folder / name).exists():
            return
        worker.progress()
        time.sleep(0.01)
    sys.exit(f"no {name}")


with ucxlab.Context({"TLS": "posix"}) as context:
    worker = context.worker()
    if role == "receive":
        (folder / "draft").write_bytes(worker.address)
        (folder / "draft").rename(folder / "address")
        for _ in range(3):
            worker.tag_recv(bytearray(64)).wait(120)
        (folder / "done").touch()
    else:
        wait_for("address")
        ep = worker.connect((folder / "address").read_bytes())
        for nbytes in (8, 16, 24):
            ep.tag_send(bytes(nbytes)).wait(120)
        wait_for("done")

"""Two Dask workers shuffle a frame over UCX. Each process logs its tag messages, with a checksum of each payload."""

import os
import sys
import time
import zlib
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from ucxx._lib_async.endpoint import Endpoint

FOLDER, ROWS = Path(sys.argv[1]), int(sys.argv[2])
LOG = os.open(FOLDER / f"{os.getpid()}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
send, recv = Endpoint.send, Endpoint.recv


def log(op, tag, buffer):
    os.write(LOG, f"{os.getpid()},{op},{tag},{zlib.crc32(memoryview(buffer).tobytes())}\n".encode())


async def logged_send(self, buffer):
    log("tag_send", self._tags["msg_send"], buffer)
    return await send(self, buffer)


async def logged_recv(self, buffer):
    result = await recv(self, buffer)
    log("tag_recv", self._tags["msg_recv"], buffer)
    return result


# The workers import this file too.
Endpoint.send, Endpoint.recv = logged_send, logged_recv

if __name__ == "__main__":
    dask.config.set({"temporary-directory": str(FOLDER)})
    cluster = LocalCluster(
        protocol="ucx",
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
    )
    with cluster, Client(cluster):
        frame = pd.DataFrame({"key": np.arange(ROWS) % 1000, "value": np.arange(ROWS)})
        shuffled = dd.from_pandas(frame, npartitions=8).shuffle("key")
        began = time.monotonic_ns()
        assert shuffled.map_partitions(len).compute().sum() == ROWS
        print(f'{{"is": "time", "ns": {time.monotonic_ns() - began}}}')

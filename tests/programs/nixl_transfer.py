"""nixl_transfer.py TURNS PIECES BYTES thread|polled

In each turn one NIXL agent writes PIECES pieces of host memory to another in one request, and reads them back.
"""

import importlib.util
import signal
import sys
import time

import numpy as np


def load_bindings():
    """The compiled module alone: the package's __init__ imports torch."""
    sys.modules["nixl_cu12"] = importlib.util.module_from_spec(importlib.util.find_spec("nixl_cu12"))
    return importlib.import_module("nixl_cu12._bindings")


class Agents:
    def __init__(self, pieces=1, nbytes=1 << 20, thread=True):
        self.nixl, self.thread = load_bindings(), thread
        # NIXL would merge pieces that touch.
        whole = [np.zeros((pieces, nbytes + 64 * (pieces > 1)), "u1") for _ in range(2)]
        self.near, self.far = (each[:, :nbytes] for each in whole)
        self.initiator, self.target = self._agent("initiator", whole[0]), self._agent("target", whole[1])
        self.initiator.loadRemoteMD(self.target.getLocalMD())

    def _agent(self, name, memory):
        config = self.nixl.nixlAgentConfig()
        config.useProgThread = self.thread
        config.useListenThread = False
        agent = self.nixl.nixlAgent(name, config)
        agent.createBackend("UCX", {})
        region = (memory.ctypes.data, memory.nbytes, 0, "")
        agent.registerMem(self.nixl.nixlRegDList(self.nixl.DRAM_SEG, [region]), [])
        return agent

    def _transfer(self, direction):
        near, far = (
            self.nixl.nixlXferDList(self.nixl.DRAM_SEG, [(row.ctypes.data, row.nbytes, 0) for row in memory])
            for memory in (self.near, self.far)
        )
        request = self.initiator.createXferReq(direction, near, far, "target", b"", [])
        status = self.initiator.postXferReq(request, b"")
        while status == self.nixl.NIXL_IN_PROG:
            if self.thread:
                time.sleep(0.0002)
            else:
                self.target.getNotifs({}, [])
            status = self.initiator.getXferStatus(request)
        assert status == self.nixl.NIXL_SUCCESS
        self.initiator.releaseXferReq(request)

    def write_and_read(self, value):
        self.near[:] = value
        self._transfer(self.nixl.NIXL_WRITE)
        assert (self.far == value).all()
        self.far[:] = value + 100
        self._transfer(self.nixl.NIXL_READ)
        assert (self.near == value + 100).all()


if __name__ == "__main__":
    signal.alarm(240)
    turns, pieces, nbytes = map(int, sys.argv[1:4])
    agents = Agents(pieces, nbytes, sys.argv[4] == "thread")
    began = time.monotonic_ns()
    for turn in range(turns):
        agents.write_and_read(turn % 100 + 1)
    print(f'{{"is": "time", "ns": {time.monotonic_ns() - began}}}')

"""One NIXL agent writes 1 MiB of host memory to another ten times, and reads it back ten times."""

import importlib.util
import signal
import sys
import time

import numpy as np

SIZE = 1 << 20


def load_bindings():
    """The compiled module alone: the package's __init__ imports torch."""
    sys.modules["nixl_cu12"] = importlib.util.module_from_spec(importlib.util.find_spec("nixl_cu12"))
    return importlib.import_module("nixl_cu12._bindings")


class Agents:
    def __init__(self):
        self.nixl = load_bindings()
        self.near, self.far = np.zeros(SIZE, "u1"), np.zeros(SIZE, "u1")
        self.initiator, self.target = self._agent("initiator", self.near), self._agent("target", self.far)
        self.initiator.loadRemoteMD(self.target.getLocalMD())

    def _agent(self, name, memory):
        config = self.nixl.nixlAgentConfig()
        config.useProgThread = True
        config.useListenThread = False
        agent = self.nixl.nixlAgent(name, config)
        agent.createBackend("UCX", {})
        agent.registerMem(self.nixl.nixlRegDList(self.nixl.DRAM_SEG, [(memory.ctypes.data, SIZE, 0, "")]), [])
        return agent

    def _transfer(self, direction):
        near, far = (
            self.nixl.nixlXferDList(self.nixl.DRAM_SEG, [(memory.ctypes.data, SIZE, 0)])
            for memory in (self.near, self.far)
        )
        request = self.initiator.createXferReq(direction, near, far, "target", b"", [])
        status = self.initiator.postXferReq(request, b"")
        while status == self.nixl.NIXL_IN_PROG:
            time.sleep(0.0002)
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
    agents = Agents()
    for turn in range(10):
        agents.write_and_read(turn + 1)

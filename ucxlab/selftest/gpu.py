"""GPU memory with known contents, and a second process that has some, for transports that need one."""

import contextlib
import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

from ucxlab import uct
from ucxlab.errors import Error
from ucxlab.native import buffers
from ucxlab.selftest.outcome import WAIT_S
from ucxlab.ucp import Context

MEMORY = {"cuda_copy": "cuda", "cuda_ipc": "cuda", "rocm_copy": "rocm", "rocm_ipc": "rocm"}
BETWEEN_PROCESSES = ("cuda_ipc", "rocm_ipc")


class Block(contextlib.AbstractContextManager["Block"]):
    """A copy of `data` on the GPU."""

    def __init__(self, memory_type: str, data: bytes) -> None:
        self._copier = uct.Interface(f"{memory_type}_copy")
        self.memory = self._copier.allocate(len(data), memory_type)
        self._endpoint = self._copier.connect(self._copier)
        self._remote = self._copier.unpack(self.memory.pack())
        self._endpoint.put("zcopy", data, self._remote).wait(WAIT_S)

    def piece(self, offset: int, nbytes: int) -> buffers.Span:
        return buffers.span(self.memory)._replace(address=self.memory.address + offset, nbytes=nbytes)

    def read(self) -> bytes:
        data = bytearray(self.memory.nbytes)
        self._endpoint.get("zcopy", data, self._remote).wait(WAIT_S)
        return bytes(data)

    def __exit__(self, *_: object) -> None:
        self._copier.close()


class Peer(contextlib.AbstractContextManager["Peer"]):
    """A process in which `ask` calls the methods of `_Side`. It ends when this one does, however that ends."""

    def __init__(self, memory_type: str) -> None:
        self.memory_type = memory_type
        # CUDA cannot be used after a fork.
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(theirs, memory_type), daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, method: str, *args: object) -> Any:
        try:
            self._pipe.send((method, args))
            # Meanwhile UCX makes progress here, which the peer may need.
            uct.wait_until(self._pipe.poll, 3 * WAIT_S)
            answer, trouble = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(WAIT_S)
            trouble = f"It ended with status {self._process.exitcode}."
        if trouble:
            raise Error(f"The second process failed. {trouble}")
        return answer

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        self._process.join(WAIT_S)


class _Side(contextlib.ExitStack):
    def __init__(self, memory_type: str) -> None:
        super().__init__()
        self._memory_type = memory_type

    def open(self, transport: str, device: str) -> bytes:
        self._interface = self.enter_context(uct.Interface(transport, device))
        return self._interface.address

    def expose(self, data: bytes) -> bytes:
        self._block = self.enter_context(Block(self._memory_type, data))
        self._exposed = self._interface.register(self._block.memory)
        return self._exposed.pack()

    def read(self) -> bytes:
        return self._block.read()

    def connect(self, config: dict[str, str], address: bytes) -> bytes:
        self._context = self.enter_context(Context(config, features=["tag"]))
        self._worker = self._context.worker()
        self._endpoint = self._worker.connect(address)
        return self._worker.address

    def echo(self, nbytes: int) -> None:
        with self._context.allocate(nbytes, self._memory_type) as memory:
            self._worker.tag_recv(memory).wait(WAIT_S)
            self._endpoint.tag_send(memory).wait(WAIT_S)


def _serve(pipe: Connection, memory_type: str) -> None:
    with _Side(memory_type) as side, contextlib.suppress(EOFError):
        while True:
            method, args = pipe.recv()
            try:
                pipe.send((getattr(side, method)(*args), None))
            except Error as error:
                pipe.send((None, str(error)))

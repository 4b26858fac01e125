"""The memory that a built-in workload sends from and receives into."""

import mmap
import random
from typing import Any

from ucxlab.experiments.spec.sizes import BUFFERS_PER_HOST
from ucxlab.experiments.worker import host
from ucxlab.experiments.worker._loops import ffi, lib
from ucxlab.experiments.worker.channel import Failure
from ucxlab.units import format_size

_PERIOD = 65521  # a prime, so that a misplaced fragment of any usual length shows


def pattern(nbytes: int, route: int = 0) -> bytes:
    """The payload. It holds no zero, which is what a buffer holds before anything arrives."""
    block = random.Random(nbytes + (route << 40)).randbytes(min(nbytes, _PERIOD)).replace(b"\0", b"\1")
    return (block * (nbytes // _PERIOD + 1))[:nbytes]


def check_payload(arrived: bytes, payload: bytes, what: str = "The payload") -> None:
    if arrived != payload:
        first = next(i for i, byte in enumerate(payload) if arrived[i] != byte)
        raise Failure("corrupt", f"{what} arrived damaged, from byte {first} on.")


def slot_step(nbytes: int) -> int:
    """Whole pages, so that no registration of one slot covers the next."""
    return max(1, -(-nbytes // mmap.PAGESIZE)) * mmap.PAGESIZE


class Buffer:
    """`slots` messages' worth of memory, from malloc or from UCX."""

    def __init__(
        self, link: Any, nbytes: int, slots: int, memory: str, *, allocate: bool, register: bool
    ) -> None:
        self._link = link
        self._nbytes = nbytes
        self.slots = slots
        self.step = slot_step(nbytes)
        self.memory: Any = None
        self._malloced: Any = None
        self.on_host = memory == "host"
        total = self.step * slots
        if total * BUFFERS_PER_HOST > host.memory_bytes():
            raise Failure(
                "unsupported", f"Its buffers would need {format_size(total)} each, too much for this host."
            )
        if allocate or not self.on_host:
            self.memory = link.owner.allocate(total, memory_type=memory)
            self.base = ffi.cast("char *", self.memory.address)
        else:
            pointer = ffi.new("void **")
            if lib.posix_memalign(pointer, mmap.PAGESIZE, total):
                raise MemoryError
            self._malloced = ffi.gc(pointer[0], lib.free)
            self.base = ffi.cast("char *", self._malloced)
            if register:
                self.memory = link.register(ffi.buffer(self.base, total))

    def describe(self) -> dict[str, Any]:
        memh = ffi.cast("void *", self.memory.handle if self.memory else 0)
        return {"base": self.base, "step": self.step, "slots": self.slots, "memh": memh}

    def fill(self, data: bytes) -> None:
        """Put `data` in every slot. That also takes the page faults before the clock starts."""
        if self.on_host:
            for slot in range(self.slots):
                ffi.memmove(self.base + slot * self.step, data, len(data))
        else:
            self._link.copy(data.ljust(self.step, b"\0") * self.slots, self.memory)

    def read(self) -> bytes:
        """The first slot."""
        if self.on_host:
            return ffi.buffer(self.base, self._nbytes)[:]
        staged = bytearray(self.step * self.slots)
        self._link.copy(self.memory, staged)
        return bytes(staged[: self._nbytes])

    def close(self) -> None:
        if self.memory:
            self.memory.free()
        if self._malloced:
            ffi.release(self._malloced)

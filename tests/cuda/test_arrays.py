"""GPU arrays as buffers. The objects here describe real device memory in the ways that CuPy and JAX do."""

import ctypes

import numpy as np
import pytest
from support.cuda_memory import Buffer, described, driver
from support.gpu import on_gpu
from support.ucx_pair import WAIT, connected

import ucxlab

DATA = bytes(range(256)) * 16


class Tensor:
    """Exports a numpy array's DLPack tensor, with its address and its device changed."""

    def __init__(self, buffer, flags=0, versioned=True):
        self.buffer, self.flags, self.versioned = buffer, flags, versioned

    def __dlpack__(self, **options):
        capsule = np.empty(self.buffer.nbytes, "u1").__dlpack__(**options if self.versioned else {})
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name = b"dltensor_versioned" if self.versioned else b"dltensor"
        start = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        words = (ctypes.c_uint64 * 6).from_address(start)
        if self.versioned:
            words[3:6] = self.flags, self.buffer.pointer.value, 2
        else:
            words[0:2] = self.buffer.pointer.value, 2
        return capsule


def like_jax(buffer):
    """Its buffer protocol raises, and its DLPack is the old one, which has no read-only flag."""
    members = {"__dlpack__": Tensor(buffer, versioned=False).__dlpack__}
    return np.zeros(1, "datetime64[s]").view(type("Array", (np.ndarray,), members))


def move(pair, source, target):
    received = pair.receiver.tag_recv(target)
    pair.ep.tag_send(source).wait(WAIT)
    received.wait(WAIT)


@pytest.mark.parametrize("memory_type", ["cuda", "cuda-managed"])
@pytest.mark.parametrize("export", [lambda buffer: buffer.array, Tensor], ids=["interface", "dlpack"])
@on_gpu
def test_an_array_has_the_type_that_ucx_finds(memory_type, export):
    buffer, echo = Buffer(memory_type, bytes(len(DATA))), bytearray(len(DATA))
    with connected("posix,cuda_copy") as pair:
        with ucxlab.record() as trace:
            move(pair, DATA, export(buffer))
            move(pair, export(buffer), echo)
        assert pair.context.map(export(buffer)).memory_type == memory_type
    assert buffer.read() == echo == DATA
    assert trace.ops["memory_type"].tolist() == [memory_type, "host", "host", memory_type]


@on_gpu
def test_pinned_memory_is_the_hosts():
    pinned = np.zeros(len(DATA), "u1")
    start = ctypes.c_void_p(pinned.ctypes.data)
    assert driver().cuMemHostRegister_v2(start, ctypes.c_size_t(len(DATA)), 1) == 0
    with connected("posix") as pair:
        move(pair, DATA, described(start.value, len(DATA)))
    assert driver().cuMemHostUnregister(start) == 0
    assert pinned.tobytes() == DATA


@on_gpu
def test_allocated_memory_is_a_gpu_array():
    echo = bytearray(len(DATA))
    with connected("posix,cuda_copy") as pair, pair.context.allocate(len(DATA), "cuda") as memory:
        move(pair, DATA, memory)
        move(pair, described(memory.__cuda_array_interface__["data"][0], len(DATA)), echo)
        with pytest.raises(ucxlab.Error, match="CPU cannot view cuda memory"):
            bytes(memory.view)
    assert echo == DATA


@pytest.mark.parametrize(
    ("export", "refusal"), [(like_jax, "read-only"), (lambda buffer: Tensor(buffer, flags=2), "a copy")]
)
@on_gpu
def test_an_array_that_can_only_be_sent(export, refusal):
    buffer, echo = Buffer("cuda", DATA), bytearray(len(DATA))
    with connected("posix,cuda_copy") as pair:
        move(pair, export(buffer), echo)
        with pytest.raises(ucxlab.Error, match=refusal):
            pair.receiver.tag_recv(export(buffer))
    assert echo == DATA


@on_gpu
def test_a_copy_is_not_registered():
    copy = Tensor(Buffer("cuda", DATA), flags=2)
    with ucxlab.Context() as context, ucxlab.uct.Interface("cuda_copy") as interface:
        for register in (context.map, interface.register):
            with pytest.raises(ucxlab.Error, match="a copy"):
                register(copy)

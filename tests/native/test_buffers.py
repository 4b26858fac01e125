"""What counts as a buffer. Objects that only describe a GPU array stand in for real ones."""

import array
import mmap
import types

import numpy as np
import pytest
from support.ucx_pair import WAIT, connected

from ucxlab import Error
from ucxlab.native import Unsupported, buffers


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self.array.__dlpack__()


def cuda_array(**changes):
    described = {"version": 3, "shape": (4, 3), "typestr": "<f4", "data": (0x1000, False), "strides": None}
    return types.SimpleNamespace(__cuda_array_interface__=described | changes)


@pytest.mark.parametrize(
    "make",
    [
        lambda: array.array("d", [0] * 6),
        lambda: mmap.mmap(-1, 48),
        lambda: np.zeros((2, 3)),
        lambda: np.zeros((2, 3), order="F"),
        lambda: np.zeros(3, [("One", "f8"), ("b", "i8")]),
        lambda: OnlyDLPack(np.zeros((2, 3), order="F")),
        lambda: OldDLPack(np.zeros(7)[1:]),
    ],
)
def test_contiguous_buffers_are_filled_in_place(make):
    buffer, data, echo = make(), bytes(range(48)), bytearray(48)
    with connected("self") as (_, worker, _, ep):
        ep.tag_send(data)
        worker.tag_recv(buffer).wait(WAIT)
        ep.tag_send(buffer)
        assert worker.tag_recv(echo).wait(WAIT).nbytes == 48
    assert echo == data == memoryview(getattr(buffer, "array", buffer)).tobytes("A")


def test_dlpack_tensors_that_cannot_be_used():
    with pytest.raises(Error, match="strided"):
        buffers.span(OnlyDLPack(np.zeros((4, 4))[:, :2]))
    with pytest.raises(Error, match=r"read-only|cannot be exported"):
        buffers.span(OnlyDLPack(np.frombuffer(b"constant", "u1")), writable=True)


def test_array_without_a_buffer_format_names_the_way_out():
    with pytest.raises(Error, match=r"view\('u1'\)"):
        buffers.span(np.zeros(2, "datetime64[s]"))


@pytest.mark.parametrize("strides", [None, (12, 4), (4, 16)])
def test_cuda_array_is_described(strides):
    assert buffers.span(cuda_array(strides=strides))[:4] == (0x1000, 48, "cuda", True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strides": (24, 4)}, "strided"),
        ({"data": (0x1000, True)}, "read-only"),
        ({"mask": object()}, "masked"),
    ],
)
def test_cuda_array_that_cannot_be_used(changes, message):
    with pytest.raises(Error, match=message):
        buffers.span(cuda_array(**changes), writable=True)


def test_gpu_buffer_without_a_gpu_transport_is_refused_before_ucx_touches_it():
    with connected("self") as (context, worker, _, ep):
        for use in (ep.tag_send, worker.tag_recv, context.map):
            with pytest.raises(Unsupported, match="cannot use cuda memory, only host"):
                use(cuda_array())
        with pytest.raises(Error, match="same type of memory"):
            ep.tag_send([b"host", cuda_array()])

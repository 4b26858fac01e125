"""What the other tests rely on in a driver. Run on a GPU, these check the stand-in's answers against NVIDIA's."""

import ctypes
import signal

import numpy as np
import pytest
from support import run_python
from support.cuda_memory import Buffer, driver
from support.gpu import environment, on_gpu

import ucxlab

SIZE = ctypes.c_size_t
INVALID_VALUE, INVALID_CONTEXT, NOT_READY, ALREADY_REGISTERED, NOT_REGISTERED = 1, 201, 600, 712, 713


def test_the_host_cannot_touch_device_memory():
    code = """
        import ctypes, resource
        from support.cuda_memory import Buffer
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for memory_type in ("cuda-managed", "cuda"):
            buffer = Buffer(memory_type, b"seen")
            print(ctypes.string_at(buffer.pointer, 4), flush=True)
    """
    done = run_python(code, env=environment(), check=False)
    assert (done.stdout, done.returncode) == ("b'seen'\n", -signal.SIGSEGV)


@on_gpu
def test_a_copy_is_not_over_when_its_call_returns():
    cuda, stream, event = driver(), ctypes.c_void_p(), ctypes.c_void_p()
    source, target = Buffer("cuda", b"x" * (16 << 20)), Buffer("cuda", bytes(16 << 20))
    assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == cuda.cuEventCreate(ctypes.byref(event), 2) == 0

    def first_answer():
        assert cuda.cuMemcpyAsync(target.pointer, source.pointer, SIZE(source.nbytes), stream) == 0
        assert cuda.cuEventRecord(event, stream) == 0
        return cuda.cuEventQuery(event)

    # A real GPU may outrun a thread that loses its core, so one late answer is enough.
    assert any(first_answer() == NOT_READY for _ in range(100))
    ucxlab.uct.wait_until(lambda: cuda.cuEventQuery(event) == 0, 60)
    assert target.read() == source.read()


@pytest.mark.parametrize(
    ("memory_type", "answers"),
    [("cuda", [2, 0, 0, 1]), ("cuda-managed", [2, 1, 0, 0]), ("host", [0, 0, -2, 0])],
)
@on_gpu
def test_pointer_attributes(memory_type, answers):
    """Those by which UCX sorts memory: its type, whether it is managed, its device, and whether it has IPC."""
    buffer, values = Buffer(memory_type, bytes(4096)), np.zeros((4, 2), "i4")
    places = (ctypes.c_void_p * 4)(*(row.ctypes.data for row in values))
    address = ctypes.c_void_p(buffer.pointer.value or values.ctypes.data)
    assert driver().cuPointerGetAttributes(4, (ctypes.c_int * 4)(2, 8, 9, 10), places, address) == 0
    assert values[:, 0].tolist() == answers


@on_gpu
def test_refusals():
    cuda, device, host = driver(), Buffer("cuda", bytes(4096)), np.zeros(1 << 16, "u1")
    start, found = ctypes.c_void_p(host.ctypes.data), ctypes.c_void_p()
    assert cuda.cuPointerGetAttribute(ctypes.byref(found), 2, start) == INVALID_VALUE
    assert cuda.cuMemcpyAsync(device.pointer, start, SIZE(host.nbytes), None) == INVALID_VALUE
    assert [cuda.cuMemHostRegister_v2(start, SIZE(8192), 1) for _ in range(2)] == [0, ALREADY_REGISTERED]
    assert [cuda.cuMemHostUnregister(start) for _ in range(2)] == [0, NOT_REGISTERED]

    class Handle(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_char * 64),)

    assert cuda.cuIpcGetMemHandle(ctypes.byref(handle := Handle()), device.pointer) == 0
    assert cuda.cuIpcOpenMemHandle_v2(ctypes.byref(found), handle, 1) == INVALID_CONTEXT


@on_gpu
def test_ucx_hooks_the_allocations():
    """If it cannot, it goes without its cache of memory types, and so takes other paths than users' UCX does."""
    with ucxlab.Context():
        buffer = Buffer("cuda", bytes(4096))
        lookup = ctypes.CDLL("libucs.so.0").ucs_memtype_cache_lookup
        assert lookup(buffer.pointer, SIZE(1), ctypes.create_string_buffer(256)) == 0

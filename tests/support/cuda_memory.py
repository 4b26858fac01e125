"""Memory from CUDA's driver, for a process that `support.gpu` has given one."""

import ctypes
import functools
import types
import weakref


@functools.cache
def driver():
    """libcuda, with the calling thread in the first device's primary context."""
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


class Buffer:
    """Memory that a program has from CUDA itself, as CuPy's is. `array` is what it gives to ucxlab."""

    def __init__(self, memory_type, data):
        self.nbytes, self.pointer = len(data), ctypes.c_void_p()
        size = ctypes.c_size_t(self.nbytes)
        if memory_type == "host":
            self.array = bytearray(data)
            return
        if memory_type == "cuda":
            assert driver().cuMemAlloc_v2(ctypes.byref(self.pointer), size) == 0
        else:
            assert driver().cuMemAllocManaged(ctypes.byref(self.pointer), size, 1) == 0
        weakref.finalize(self, driver().cuMemFree_v2, self.pointer).atexit = False
        # A copy from pageable memory may return before the device has the bytes.
        assert driver().cuMemcpy(self.pointer, data, size) == driver().cuStreamSynchronize(None) == 0
        self.array = described(self.pointer.value, self.nbytes)

    @property
    def undeclared(self):
        """A bare pointer, such as a C program passes, whose type UCX must find by itself."""
        return (ctypes.c_char * self.nbytes).from_address(self.pointer.value) if self.pointer else self.array

    def read(self):
        if not self.pointer:
            return bytes(self.array)
        data = ctypes.create_string_buffer(self.nbytes)
        assert driver().cuMemcpy(data, self.pointer, ctypes.c_size_t(self.nbytes)) == 0
        return data.raw


def described(address, nbytes):
    interface = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (address, False)}
    return types.SimpleNamespace(__cuda_array_interface__=interface)

"""The little that the bindings need to know of CUDA: a context to allocate in, and what a pointer is."""

import ctypes
import functools
from typing import Any

from ucxlab.native import inventory, ucx
from ucxlab.native.ucx import ffi, lib

_HOST = 0  # UCX's
_POINTER_TYPE, _PINNED_HOST = 2, 1  # CUDA's


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def ensure_context() -> None:
    """UCX allocates in the thread's CUDA context and makes none. If none can be made, UCX says why."""
    driver, context = _driver(), ctypes.c_void_p()
    if not driver or driver.cuCtxGetCurrent(ctypes.byref(context)) or context:
        return
    if not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        driver.cuCtxSetCurrent(context)


@functools.cache
def _domain() -> Any:
    """cuda_copy's memory domain, which stays open."""
    copiers = (each for each in inventory.devices() if each.transport == "cuda_copy")
    return next((inventory.open_domain(each.component, each.domain) for each in copiers), None)


def memory_type(address: int, nbytes: int) -> int | None:
    """The `ucs_memory_type_t` of a CUDA array's memory, or None if neither UCX nor CUDA knows the address.

    The array cannot say: its memory may be managed or pinned, and UCX treats a stream-ordered pool as managed.
    """
    found, kind = ffi.new("ucs_memory_type_t *"), ctypes.c_uint()
    if not (driver := _driver()):
        return None
    with ucx.lock:
        if _domain() and not lib.uct_md_detect_memory_type(_domain(), ucx.pointer(address), nbytes, found):
            return found[0]
    driver.cuPointerGetAttribute(ctypes.byref(kind), _POINTER_TYPE, ctypes.c_void_p(address))
    return _HOST if kind.value == _PINNED_HOST else None

"""Places the probe between this process and whichever UCX it loads."""

import ctypes
import functools
import os
import re

from ucxlab.errors import Error

PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libucxlab_probe.so")


@functools.cache
def _load() -> ctypes.CDLL | str:
    """The probe, or why this process has none."""
    if hasattr(everything := ctypes.CDLL(None), "ucxlab_probe_start"):
        return everything  # preloaded
    if os.environ.get("UCXLAB_PROBE", "").lower() == "off":
        return "UCXLAB_PROBE=off is set. Unset it and start Python again."
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            if earlier := re.search(r"/\S*libuct[-.]\S*", maps.read()):
                return (
                    f"UCX was loaded ({earlier[0]}) before ucxlab could hook it. Start Python again and "
                    "`import ucxlab` before the library that loads UCX, or run the program under "
                    "`ucxlab record -o DIR -- COMMAND`."
                )
        return ctypes.CDLL(PATH, mode=os.RTLD_GLOBAL)
    except OSError as error:
        return f"the probe did not load ({error}). Install ucxlab again."


def install() -> None:
    """Load the probe, unless `UCXLAB_PROBE=off`. It sees only a UCX that is loaded afterwards."""
    _load()


def library() -> ctypes.CDLL:
    probe = _load()
    if isinstance(probe, str):
        raise Error(f"Cannot record in this process: {probe}")
    return probe


def pause() -> None:
    """Tell the probe that the time until the next poll is part of a wait."""
    if not isinstance(probe := _load(), str):
        probe.ucxlab_probe_pause()


def route(name: str, address: int) -> int:
    """The address to call for the UCX function `name`, found at `address`: its hook, if it has one."""
    probe = _load()
    if isinstance(probe, str) or not address:
        return address
    function = probe.ucxlab_probe_route
    function.restype = ctypes.c_void_p
    return function(name.encode(), ctypes.c_void_p(address))

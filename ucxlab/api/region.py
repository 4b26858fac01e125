"""`ucxlab.region`, and where its header for C is."""

import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from ucxlab.errors import Error
from ucxlab.native import probe

_Function = TypeVar("_Function", bound=Callable[..., Any])


@functools.cache
def _functions() -> tuple[Callable[[bytes], int], Callable[[int], None]]:
    try:
        library = probe.library()
    except Error:  # a program that names its regions must still run where it cannot be recorded
        return lambda _name: 0, lambda _handle: None
    # These keep the GIL, so that a region lets no other thread in.
    return (
        ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)(("ucxlab_probe_region_open", library)),
        ctypes.PYFUNCTYPE(None, ctypes.c_uint64)(("ucxlab_probe_region_close", library)),
    )


class region:
    """Name a span of this thread, as `with region("halo"):` or as the decorator `@region("halo")`.

    It is a row of `trace.regions`, and the `region` of the calls and operations that begin within it.
    """

    def __init__(self, name: str) -> None:
        if callable(name):
            raise Error('A region needs a name: write @ucxlab.region("name").')
        if not isinstance(name, str) or not name or "\0" in name:
            raise Error(f"A region's name is a text that is not empty and has no NUL, not {name!r}.")
        self.name = name
        self._encoded = name.encode(errors="replace")
        self._open, self._close = _functions()
        self._handles: list[tuple[int, int]] = []

    def __enter__(self) -> Self:
        self._handles.append((threading.get_ident(), self._open(self._encoded)))
        return self

    def __exit__(self, *_exception: object) -> None:
        # Threads may share this object, and a generator may end on another thread than it began on.
        entered, thread = self._handles[::-1], threading.get_ident()
        last = next((each for each in entered if each[0] == thread), entered[0])
        self._handles.remove(last)
        self._close(last[1])

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.name,)

    def __call__(self, function: _Function) -> _Function:
        if inspect.isasyncgenfunction(function):
            raise Error(
                "An asynchronous generator cannot be a region. Use `with ucxlab.region(...)` inside it."
            )
        # Only the name is kept, so that Dask and the like can send the function to another process.
        name = self.name

        def plain(*args: Any, **kwargs: Any) -> Any:
            with region(name):
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with region(name):
                return (yield from function(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with region(name):
                return await function(*args, **kwargs)

        wrapper: Any = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        return cast(_Function, functools.wraps(function)(wrapper))


def get_include() -> str:
    """The folder of `ucxlab.h`, for a C compiler's `-I`."""
    return os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "include")

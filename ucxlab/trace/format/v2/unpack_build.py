"""Describes the cffi module that reads the blocks of format 2."""

from pathlib import Path

from cffi import FFI

_FOLDER = Path("ucxlab/trace/format/v2")

ffibuilder = FFI()
ffibuilder.cdef((_FOLDER / "unpack.h").read_text())
ffibuilder.set_source(
    "ucxlab.trace.format.v2._unpack",
    '#include <stdbool.h>\n#include "unpack.h"',
    sources=[str(_FOLDER / "unpack.c")],
    include_dirs=[str(_FOLDER), "ucxlab/trace/probe"],
    extra_compile_args=["-O2"],
)

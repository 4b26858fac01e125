"""Describes the cffi module with the loops of `table` and `timeline`."""

from pathlib import Path

from cffi import FFI

_FOLDER = Path("ucxlab/trace/format")

ffibuilder = FFI()
ffibuilder.cdef((_FOLDER / "columns.h").read_text())
ffibuilder.set_source(
    "ucxlab.trace.format._columns",
    '#include <stdbool.h>\n#include "columns.h"',
    sources=[str(_FOLDER / "columns.c")],
    include_dirs=[str(_FOLDER)],
    extra_compile_args=["-O2"],
)

"""Describes the cffi module that holds the sweeps' timed loops."""

from pathlib import Path

from cffi import FFI

_FOLDER = Path("ucxlab/experiments/worker/loops")

ffibuilder = FFI()
ffibuilder.cdef((_FOLDER / "api.h").read_text())
ffibuilder.cdef("int posix_memalign(void **, size_t, size_t); void free(void *);")
ffibuilder.set_source(
    "ucxlab.experiments.worker._loops",
    '#include "link.h"',
    sources=sorted(str(path) for path in _FOLDER.glob("*.c")),
    include_dirs=[str(_FOLDER)],
    libraries=["pthread"],
    extra_compile_args=["-O2", "-D_GNU_SOURCE=1", "-fno-semantic-interposition"],
)

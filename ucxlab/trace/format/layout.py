"""The probe's record layouts and constants, taken from its own header."""

import functools
import re
from pathlib import Path
from typing import Any

import cffi
import numpy as np

_ffi = cffi.FFI()
_ffi.cdef(re.sub(r"(?m)^#.*", "", (Path(__file__).parents[1] / "probe/core/records.h").read_text()))

#: The header's enumerators, as attributes.
C: Any = _ffi.dlopen(None)


@functools.cache
def dtype(struct: str) -> np.dtype:
    return _dtype(_ffi.typeof(f"struct {struct}"))


def _dtype(ctype: Any) -> np.dtype:
    if ctype.kind == "struct":
        return np.dtype(
            {
                "names": [name for name, _ in ctype.fields],
                "formats": [_dtype(field.type) for _, field in ctype.fields],
                "offsets": [field.offset for _, field in ctype.fields],
                "itemsize": _ffi.sizeof(ctype),
            }
        )
    if ctype.kind == "array":
        if ctype.item.cname == "char":
            return np.dtype(f"S{ctype.length}")
        item = _dtype(ctype.item)
        return np.dtype((item.base, (ctype.length, *item.shape)))
    return np.dtype(f"<{'u' if ctype.cname.startswith('u') else 'i'}{_ffi.sizeof(ctype)}")

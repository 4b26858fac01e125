"""Functions and lines of addresses, from the very file that ran."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import Any

from ucxlab.trace.format.places.noted import Line, Module

# What a compiler inlines from these is not the program's own code.
_LIBRARY_HEADER = re.compile(
    r"/include/c\+\+/|/ompi/mpi/cxx/|/(mpicxx|ucxlab)\.h$|/include/(.*/)?(boost/mpi|ucp|uct|ucxx)/"
)
_COMPILERS_COPY = re.compile(r"(\.(cold|constprop|isra|llvm|localalias|lto_priv|part|_omp_fn)(\.\d+)*)+$")
_FORTRAN_IN_MODULE = re.compile(r"__(\w+)_MOD_(\w+)")
_FORTRAN_FILE = re.compile(r"\.(f|for|f\d\d)$", re.IGNORECASE)
_AFTER_ARGUMENTS = re.compile(r"( const| volatile| &&?)*$")


def look_up(module: Module, offsets: Iterable[int]) -> dict[int, list[Line]]:
    """For each offset its function, and then those that it was inlined into. Empty if the file is not at hand."""
    from symbolic.exceptions import SymbolicError

    for path in _files_of(module):
        with contextlib.suppress(OSError, SymbolicError):
            if (symbols := _symbols_in(path, module.identity)) is not None:
                return {offset: _lines(symbols, max(offset - module.lowest, 0)) for offset in offsets}
    return {}


def _files_of(module: Module) -> list[str]:
    """Debugging information that was split off comes first."""
    if not module.identity or ":" in module.identity:
        return [module.path] if module.identity else []
    packaged = f"/usr/lib/debug/.build-id/{module.identity[:2]}/{module.identity[2:]}.debug"
    return [packaged, f"{module.path}.debug", module.path]


def _symbols_in(path: str, identity: str) -> Any:
    from symbolic.debuginfo import Archive

    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    for each in Archive.open(os.fsencode(path)).iter_objects():
        if identity in (each.code_id, f"{status.st_size}:{status.st_mtime_ns}"):
            return each.make_symcache()
    return None


def _lines(symbols: Any, offset: int) -> list[Line]:
    found = symbols.lookup(offset)
    lines = [
        Line(function_name(each.symbol), each.full_path if each.line else None, each.line or None)
        for each in found
    ]
    # gfortran 12 puts some calls of generic procedures on the caller's heading, where no call can be.
    if len(found) == 1 and _FORTRAN_FILE.search(lines[0].file or ""):
        heading = [(each.full_path, each.line) for each in symbols.lookup(found[0].sym_addr)]
        return [Line(lines[0].function, None, None)] if heading == [lines[0][1:]] else lines
    while len(lines) > 1 and _LIBRARY_HEADER.search(lines[0].file or ""):
        del lines[0]
    return lines


def function_name(symbol: str) -> str | None:
    """As the source spells it, with no return type or arguments."""
    import pycxxfilt

    symbol = _COMPILERS_COPY.sub("", symbol)
    if fortran := _FORTRAN_IN_MODULE.fullmatch(symbol):
        return f"{fortran[1]}::{fortran[2]}"
    if symbol.startswith(("_Z", "_R")):
        with contextlib.suppress(ValueError):
            return _without_types(pycxxfilt.demangle(symbol) or symbol)
    return None if symbol in ("", "?") else symbol


def _without_types(signature: str) -> str:
    name = _AFTER_ARGUMENTS.sub("", signature)
    depth = 0
    for place in reversed(range(len(name) if name.endswith(")") else 0)):
        depth += {")": 1, "(": -1}.get(name[place], 0)
        if not depth:
            name = name[:place]
            break
    # Only a template's name has a return type before it.
    depth, first = 0, 0
    for place, character in enumerate(name.partition("operator")[0] if name.endswith(">") else ""):
        depth += (character in "(<") - (character in ")>")
        if character == " " and not depth:
            first = place + 1
    return name[first:]

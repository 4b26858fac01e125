"""Sizes, times and tags as people read and type them."""

import numbers
import re
from fractions import Fraction

from ucxlab.errors import Error

_SIZE = re.compile(r"(\d{1,30}(?:\.\d{1,30})?)\s*(?:([kmgt])i?)?(?:b|bytes?)?", re.IGNORECASE)


def parse_size(size: object, remedy: str = "Write it as 4096, '4k' or '4 KiB'.") -> int:
    """`4096`, `"4k"`, `"4KB"` or `"4 KiB"` as a number of bytes, in powers of 1024 as UCX reads them."""
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip())):
        power = " kmgt".index((match[2] or " ").lower())
        nbytes = Fraction(match[1]) * 1024**power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and 0 <= float(size) < float("inf"):
        nbytes = Fraction(float(size))
    else:
        raise Error(f"{size!r} is not a size. {remedy}")
    if nbytes.denominator != 1:
        raise Error(f"{size!r} is not a whole number of bytes. Round it, to {round(nbytes)} for example.")
    return int(nbytes)


def format_size(nbytes: float) -> str:
    """`4096` as `4 KiB`."""
    value, unit = float(nbytes), "B"
    for larger in ("KiB", "MiB", "GiB", "TiB"):
        if abs(value) < 1024:
            break
        value, unit = value / 1024, larger
    return f"{_digits(value)} {unit}"


def format_time(ns: float) -> str:
    """`2500` as `2.5 µs`."""
    value, unit = float(ns), "ns"
    for larger in ("µs", "ms", "s"):
        if abs(value) < 1000:
            break
        value, unit = value / 1000, larger
    return f"{_digits(value)} {unit}"


def format_tag(tag: int) -> str:
    """A large tag is a set of bit fields, and reads best in hexadecimal."""
    return str(tag) if tag < 1 << 20 else hex(tag)


def _digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"

"""Sizes, times and tags as people read and type them."""

import numbers
import re
from fractions import Fraction

from ucxlab.errors import Error

UNITS_NS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}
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


def parse_time(text: str) -> float:
    """`2us` or `2 µs` as nanoseconds."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([num]?s)", text.strip().lower().replace("µ", "u"))
    if not match:
        raise Error(f"{text!r} is not a time. Write it with its unit: 500ns, 2us, 1.5ms or 1s.")
    return float(match[1]) * UNITS_NS[match[2]]


def format_size(nbytes: float) -> str:
    """`4096` as `4 KiB`."""
    return _scaled(nbytes, 1024, "B", "KiB", "MiB", "GiB", "TiB")


def format_time(ns: float) -> str:
    """`2500` as `2.5 µs`."""
    return _scaled(ns, 1000, "ns", "µs", "ms", "s")


def format_rate(bytes_per_s: float) -> str:
    """`2.5e9` as `2.5 GB/s`: in powers of 1000, as link speeds are."""
    return _scaled(float(f"{bytes_per_s:.3g}"), 1000, "B/s", "kB/s", "MB/s", "GB/s", "TB/s")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def format_tag(tag: int) -> str:
    """A large tag is a set of bit fields, and reads best in hexadecimal."""
    return str(tag) if tag < 1 << 20 else hex(tag)


def _scaled(number: float, step: int, unit: str, *larger_units: str) -> str:
    value = float(number)
    for larger in larger_units:
        if abs(value) < step:
            break
        value, unit = value / step, larger
    return f"{value:.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"

"""Sizes, times and tags as people read them."""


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

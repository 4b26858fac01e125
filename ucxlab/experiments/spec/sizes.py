"""Lists and ranges of message sizes, as people type them."""

import re
from collections.abc import Iterable

from ucxlab.errors import Error
from ucxlab.units import format_size, parse_size

LARGEST = 64 << 30
MOST_SIZES = 10_000
BUFFERS_PER_HOST = 8  # two each for two sides, and the copies that the payload check holds

_RANGE = re.compile(r"(.+?)\s*(?:\.\.\.?|…)\s*(.+?)(?:\s*[x*]\s*(\d{1,9}))?", re.IGNORECASE)
_FORMS = "Write a size as 4096, '4k' or '4 KiB', and a range as '8..4MiB' (doubling) or '8..4MiB x4'."


def parse_sizes(sizes: object) -> list[int]:
    """A size, a range, or a list of either, as rising distinct numbers of bytes."""
    found: set[int] = set()
    for seen, item in enumerate(_items(sizes)):
        if seen == MOST_SIZES:
            raise Error(f"There are more than {MOST_SIZES:,} sizes. Use a range such as '8..4MiB'.")
        match = _RANGE.fullmatch(item) if isinstance(item, str) else None
        found.update(_range(match) if match else [_message_size(item)])
    if not found:
        raise Error(f"There are no sizes. {_FORMS}")
    return sorted(found)


def _items(sizes: object) -> Iterable[object]:
    for item in sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str | bytes) else [sizes]:
        if not isinstance(item, str):
            yield item
            continue
        pieces = [piece.strip() for piece in re.split("[,;]", item) if piece.strip()]
        if re.search(r"\d,0\d|^\s*\d,\d\d?\s*[kmgt]i?b?\s*$", item, re.IGNORECASE) or _grouped(item.strip()):
            raise Error(
                f"The commas in {item!r} could be part of a number or could separate sizes. "
                "Leave them out of a number, or put a space after each in a list."
            )
        yield from pieces


def _grouped(text: str) -> bool:
    """Whether `text` reads as 65,536 does, and not as 64,128 does."""
    return bool(re.fullmatch(r"\d{1,3}(,\d{3})+", text)) and any(
        int(piece).bit_count() != 1 for piece in text.split(",")
    )


def _message_size(size: object) -> int:
    nbytes = parse_size(size, _FORMS)
    if nbytes > LARGEST:
        raise Error(f"{size!r} is too large for one message. The limit is {format_size(LARGEST)}.")
    return nbytes


def _range(match: re.Match[str]) -> list[int]:
    size, last, factor = _message_size(match[1]), _message_size(match[2]), int(match[3] or 2)
    if size > last or factor < 2:
        raise Error(f"The range {match[0]!r} must rise, by a factor of 2 or more. {_FORMS}")
    sizes = []
    while size < last:
        sizes.append(size)
        size = size * factor or 1
    return [*sizes, last]

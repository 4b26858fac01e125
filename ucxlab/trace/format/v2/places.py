"""The texts that describe sites and regions, and the field of a record that names them."""

import functools
import re
from collections.abc import Mapping

import numpy as np

from ucxlab.trace.format.places.noted import Address, Line, Module, Places
from ucxlab.trace.format.v2 import layout
from ucxlab.trace.format.v2.batch import Batch
from ucxlab.trace.format.v2.records import Records
from ucxlab.trace.record.options import MOST_CALLERS

_KINDS = (layout.TEXT_MODULE, layout.TEXT_SITE, layout.TEXT_STACKS, layout.TEXT_REGION)
_MODULE = re.compile(r"(\d{1,5})\t([0-9a-f]*|\d+:\d+)\t([0-9a-f]{1,15})\t([^\0]*)")
_NUMBERED = re.compile(r"(\d{1,5})\t(.*)", re.DOTALL)
_NATIVE = re.compile(r"native\t(\d{1,5})\t([0-9a-f]{1,15})")
_PYTHON = re.compile(r"python\t(\d{1,9})\t([^\t]*)\t(.*)")
_STACK = re.compile(r"stack\t(\d{1,5})\t(\d{1,5})")


def read_places(texts: Mapping[int, list[str]]) -> Places:
    """Ranks that noted the same get the same object."""
    return _places(*(tuple(texts[kind]) for kind in _KINDS))


@functools.lru_cache(16)
def _places(*noted: tuple[str, ...]) -> Places:
    texts = dict(zip(_KINDS, noted, strict=True))
    modules = {
        found[1]: Module(found[2], int(found[3], 16), found[4])
        for text in texts[layout.TEXT_MODULE]
        if (found := _MODULE.fullmatch(text))
    }
    frames: dict[int, tuple[Address | Line, ...]] = {}
    stacks: dict[int, tuple[Address | Line, ...]] = {}
    for number, text in _numbered(texts[layout.TEXT_SITE]).items():
        if (found := _NATIVE.fullmatch(text)) and found[1] in modules:
            frames[number] = (Address(modules[found[1]], int(found[2], 16)),)
        elif found := _PYTHON.fullmatch(text):
            frames[number] = (Line(found[2], found[3], int(found[1]) or None),)
        elif (found := _STACK.fullmatch(text)) and int(found[1]) in frames:
            stacks[number] = (frames[int(found[1])] + stacks.get(int(found[2]), ()))[: 1 + MOST_CALLERS]
    callers = next((int(text) for text in texts[layout.TEXT_STACKS] if re.fullmatch(r"\d\d?", text)), 0)
    return Places(stacks if callers else frames, _numbered(texts[layout.TEXT_REGION]), callers)


def _numbered(texts: tuple[str, ...]) -> dict[int, str]:
    matches = (_NUMBERED.fullmatch(text) for text in texts)
    return {int(found[1]): found[2] for found in matches if found and 0 < int(found[1]) < layout.PLACE_LOST}


def site_and_region(records: Records, batch: Batch) -> dict[str, np.ndarray]:
    """In the trace's numbers."""
    place, whose = records["site"], records["whose"]
    return {
        "site": batch.look_up([part.sites for part in batch.parts], place.astype(np.uint16), whose),
        "region": batch.look_up([part.regions for part in batch.parts], place >> layout.PLACE_REGION, whose),
    }

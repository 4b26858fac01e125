"""Frames and sentences for a terminal."""

import re
from collections.abc import Callable, Collection
from typing import Any

import click
import pandas as pd
from tabulate import tabulate

from ucxlab.analysis.coverage import Coverage
from ucxlab.units import format_size, format_tag, format_time

_FORMATS: dict[str, Callable[[Any], str]] = {
    "nbytes": format_size,
    "nbytes_per_s": lambda rate: f"{format_size(rate)}/s",
    "tag": format_tag,
    "ratio": "{:.2f}".format,
    **dict.fromkeys(
        ("count", "no_resource", "count_per_s", "no_resource_per_s", "dropped"), "{:,.0f}".format
    ),
}


def printable(text: str) -> str:
    """A trace's text must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def paragraph(text: str, first: str = "  ") -> str:
    return click.wrap_text(printable(text), 100, first, "  ")


def account(coverage: Coverage) -> str:
    return "\n".join([coverage.headline, *(paragraph(line, "- ") for line in coverage.details)])


def table(frame: pd.DataFrame, widest: int = 60, right: Collection[str] = ()) -> str:
    """Sizes and times get their units, and null is a dash. Numbers, and the columns in `right`, align right."""
    formats = [format_time if name.endswith("_ns") else _FORMATS.get(name, str) for name in frame.columns]
    rows = [
        [
            "-" if pd.isna(value) else _cut(printable(write(value)), widest)
            for write, value in zip(formats, row, strict=True)
        ]
        for row in frame.itertuples(index=False)
    ]
    headers = [
        name.removesuffix("_ns").replace("nbytes", "bytes").replace("_per_s", "/s") for name in frame.columns
    ]
    align = [
        "left" if write is str and name not in right else "right"
        for write, name in zip(formats, frame.columns, strict=True)
    ]
    return tabulate(rows, headers, disable_numparse=True, colalign=align if rows else None)


def _cut(text: str, widest: int) -> str:
    return text if len(text) <= widest else text[: widest - 1] + "…"

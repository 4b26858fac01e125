"""Splits a frame of results into the series that a plot draws, so that unlike rows are never averaged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from ucxlab.experiments.tables import groups
from ucxlab.plot import colors, style
from ucxlab.units import format_size

# Labels that say what happened at a point, where an axis says what was asked for.
_OUTCOMES = {"protocol", "carried_by", "status", "message", "verdict", "unstable"}
_NUMERIC_AXES = {"nbytes", "window", "iov"}
_SELF_EXPLANATORY = {"workload", "transport", "method", "tool", "test"}


class Series(NamedTuple):
    label: str
    color: str
    dashes: Any
    rows: pd.DataFrame


def axes_of(frame: pd.DataFrame) -> list[str]:
    return [
        name
        for name in frame.columns
        if name in _NUMERIC_AXES or (name not in _OUTCOMES and not pd.api.types.is_numeric_dtype(frame[name]))
    ]


def describe(names: Sequence[str], values: Sequence[Any]) -> str:
    """`posix, RNDV_THRESH=inf`, leaving out the axes that do not apply."""
    words = []
    for name, value in zip(names, values, strict=True):
        if pd.isna(value):
            continue
        if name == "nbytes":
            words.append(format_size(value))
        else:
            words.append(str(value) if name in _SELF_EXPLANATORY else f"{name}={value}")
    return ", ".join(words)


def _distinguishing(frame: pd.DataFrame, candidates: Sequence[str]) -> list[str]:
    """The transport, and each further column that tells apart rows which those before it do not."""
    keys = [name for name in candidates if name == "transport"]
    for name in candidates:
        known = len(frame[keys].drop_duplicates()) if keys else 1
        if name not in keys and len(frame[[*keys, name]].drop_duplicates()) > known:
            keys.append(name)
    return keys


def split(frame: pd.DataFrame, x: str, by: Sequence[str] | None) -> list[Series]:
    """Colour stands for the transport, and dashes for whatever else differs."""
    keys = list(by) if by is not None else _distinguishing(frame, [n for n in axes_of(frame) if n != x])
    parts = [
        ([rows[key].iloc[0] for key in keys], rows) for rows in (groups(frame, keys) if keys else [frame])
    ]
    others = [place for place, name in enumerate(keys) if name != "transport"]
    variant_of = [describe([keys[i] for i in others], [values[i] for i in others]) for values, _ in parts]
    variants = list(dict.fromkeys(variant_of))
    one_transport = "transport" not in frame or frame["transport"].nunique(dropna=False) == 1
    found = []
    for (values, rows), variant in zip(parts, variant_of, strict=True):
        alone = "transport" in rows and rows["transport"].nunique() == 1
        transport = rows["transport"].iloc[0] if alone else None
        base = colors.color(transport) if isinstance(transport, str) else colors.INK
        place = variants.index(variant)
        if place and (one_transport or len(variants) > len(style.DASHES)):
            base = colors.tint(base, (-0.5, 0.4, -0.25, 0.2, -0.75)[(place - 1) % 5])
        label = style.plain(describe(keys, values), 60) or colors.UNKNOWN
        found.append(Series(label, base, style.DASHES[place % len(style.DASHES)], rows))
    return found


def shared(frame: pd.DataFrame, x: str) -> str:
    """What every series has in common, which their labels therefore leave out."""
    known = ("workload", "nbytes", "method", "window", "iov", "buffers", "memory")
    names = [name for name in axes_of(frame) if name != x and (name in known or str(name).isupper())]
    names = [name for name in names if frame[name].nunique(dropna=False) == 1]
    return style.plain(describe(names, [frame[name].iloc[0] for name in names]), 70)

"""Splits a frame of results into the series that a plot draws, so that unlike rows are never averaged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from ucxlab.experiments.results.columns import AXES
from ucxlab.experiments.results.tables import groups
from ucxlab.plot import colors, style
from ucxlab.units import format_size

# Labels that say what happened at a point, where an axis says what was asked for.
_OUTCOMES = {"protocol", "carried_by", "status", "message", "verdict", "unstable"}
_NUMERIC_AXES = {"nbytes", "window", "iov", "processes", "group"}
_SELF_EXPLANATORY = {"run", "workload", "transport", "method", "tool", "test"}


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


def _label(rows: pd.DataFrame, names: Sequence[str]) -> str:
    return describe(names, [rows[name].iloc[0] for name in names])


def _distinguishing(frame: pd.DataFrame, candidates: Sequence[str]) -> list[str]:
    """The transport, and each further column that tells apart rows which those before it do not."""
    keys = [name for name in candidates if name == "transport"]
    for name in candidates:
        known = len(frame[keys].drop_duplicates()) if keys else 1
        if name not in keys and len(frame[[*keys, name]].drop_duplicates()) > known:
            keys.append(name)
    return keys


def _variants(frame: pd.DataFrame, keys: list[str]) -> list[str]:
    """In the order of a lone axis's categories, so that a value keeps its dashes when others are left out."""
    if (
        len(keys) == 1
        and isinstance(frame[keys[0]].dtype, pd.CategoricalDtype)
        and frame[keys[0]].notna().all()
    ):
        return [describe(keys, [value]) for value in frame[keys[0]].cat.categories]
    parts = groups(frame, keys) if keys else [frame]
    return list(dict.fromkeys(_label(rows, keys) for rows in parts))


def split(frame: pd.DataFrame, x: str, by: Sequence[str] | None) -> list[Series]:
    """Colour stands for the transport, and dashes for whatever else differs."""
    keys = list(by) if by is not None else _distinguishing(frame, [n for n in axes_of(frame) if n != x])
    others = [name for name in keys if name != "transport"]
    variants = _variants(frame, others)
    one_transport = "transport" not in frame or frame["transport"].nunique(dropna=False) == 1
    named = others if one_transport and others else keys
    found: list[Series] = []
    for rows in groups(frame, keys) if keys else [frame]:
        alone = "transport" in rows and rows["transport"].nunique(dropna=False) == 1
        base = colors.color(rows["transport"].iloc[0]) if alone else colors.INK
        place = variants.index(_label(rows, others))
        if place and (one_transport or len(variants) > len(style.DASHES)):
            base = colors.tint(base, (-0.5, 0.35, -0.25, 0.2, -0.75)[(place - 1) % 5])
        label = style.plain(_label(rows, named), 60)
        unnamed = "defaults" if named and all(str(name).isupper() for name in named) else "unlabelled"
        # Two unfamiliar transports can share a colour.
        taken = [each.dashes for each in found if each.color == base]
        usual = style.DASHES[place % len(style.DASHES)]
        dashes = next((each for each in (usual, *style.DASHES[::-1]) if each not in taken), usual)
        found.append(Series(label or unnamed, base, dashes, rows))
    return found


def shared(frame: pd.DataFrame, x: str) -> str:
    """What every series has in common, which their labels therefore leave out."""
    known = AXES.keys() - {"run", "ucx"}
    if "confidence" in frame:  # a sweep's, whose other labels are its workload's parameters
        known |= set(frame.columns) - AXES.keys()
    names = [name for name in axes_of(frame) if name != x and (name in known or str(name).isupper())]
    names = [name for name in names if frame[name].nunique(dropna=False) == 1]
    return style.plain(_label(frame, names), 70)

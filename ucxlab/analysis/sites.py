"""Sites in words, as every table, finding and picture shows them."""

from pathlib import PurePosixPath
from typing import Any

import pandas as pd


def site_names(sites: pd.DataFrame) -> pd.Series:
    """By site: "solve at cg.c:88", or "solve in libcg.so+0x1a2b" where no line is known.

    Sites that differ only in their callers read alike.
    """
    index = pd.Index(sites["site"], name="site")
    return pd.Series([_name(row) for row in sites.itertuples()], index, "string", "where")


def name_sites(site: pd.Series, sites: pd.DataFrame) -> pd.Series:
    """The words for each row of a column of sites; null where it has none."""
    return site.map(site_names(sites)).astype("string")


def _name(row: Any) -> str:
    if pd.notna(row.file):
        link, place = "at", PurePosixPath(row.file).name + ("" if pd.isna(row.line) else f":{row.line}")
    elif pd.notna(row.module):
        link, place = "in", row.module + ("" if pd.isna(row.offset) else f"+{row.offset:#x}")
    else:
        return f"site {row.site}" if pd.isna(row.function) else row.function
    return place if pd.isna(row.function) else f"{row.function} {link} {place}"

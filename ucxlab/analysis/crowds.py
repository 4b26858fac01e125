"""For jobs with more processes than a picture or a table has room for: groups of neighbours, and outliers."""

import numpy as np
import pandas as pd

from ucxlab.units import format_time

#: Up to this many processes, each has a row of its own.
FEW = 64
# A process stands out if it is this many robust standard deviations from the median, and this share of a run.
_DEVIATIONS, _SHARE_OF_RUN = 5, 0.02
_MOST_NAMED = 5


def distances(outside_ns: pd.Series, total_ns: pd.Series) -> pd.Series:
    """How far each outlier's time outside communication is from the median. The farthest comes first."""
    away = outside_ns.astype(float) - outside_ns.astype(float).median()
    least = max(_DEVIATIONS * 1.4826 * away.abs().median(), _SHARE_OF_RUN * total_ns.astype(float).median())
    return away[away.abs() > least].sort_values(key=abs, ascending=False, kind="stable")


def representatives(by_process: pd.DataFrame, most: int) -> list[int]:
    """Of a profile by process: the outliers, up to half of `most`, and others at even steps."""
    rows = by_process.set_index("process").sort_index()
    odd = distances(rows["outside_ns"], rows["total_ns"]).index[: most // 2].to_numpy(int)
    return np.union1d(odd, rows.index[np.linspace(0, len(rows) - 1, most - len(odd)).astype(int)]).tolist()


def in_words(by_process: pd.DataFrame) -> str:
    """Of a profile by process."""
    rows = by_process.set_index("process")
    outside, odd = rows["outside_ns"].dropna(), distances(rows["outside_ns"], rows["total_ns"])
    if outside.empty:
        return ""
    named = ", ".join(f"process {each} ({format_time(outside[each])})" for each in odd.index[:_MOST_NAMED])
    more = f" and {len(odd) - _MOST_NAMED:,} more" if len(odd) > _MOST_NAMED else ""
    usual = f"The median process spent {format_time(outside.median())} outside."
    return f"{usual} Far from that: {named}{more}." if named else f"{usual} None is far from that."


def span_name(numbers: np.ndarray) -> str:
    return f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])


def group_size(count: int, most: int) -> int:
    """The least power of two that leaves at most `most` groups. Hosts mostly hold such a number of ranks."""
    return 1 << (max(-(-count // most), 1) - 1).bit_length()


def alike(processes: pd.DataFrame) -> pd.DataFrame:
    """A row for each set of processes that ran the same command and ended the same way. The smallest comes first."""
    groups = processes.groupby(["command", "ucx_version", "ended"], observed=True, dropna=False, sort=False)
    rows = groups.agg(
        processes=("process", "size"),
        first=("process", "min"),
        last=("process", "max"),
        hosts=("host", "nunique"),
        dropped=("dropped", "sum"),
    )
    columns = ["processes", "first", "last", "hosts", "ucx_version", "ended", "dropped", "command"]
    return rows.reset_index().sort_values("processes", kind="stable")[columns]

"""Profiles for a terminal."""

import pandas as pd

from ucxlab.analysis.profile.words import worded
from ucxlab.cli._tables import table


def listing(profile: pd.DataFrame, by: str, most: int) -> str:
    words = worded(profile, by, most)
    if words.texts.empty:
        return "No MPI call or UCP operation that communicates was seen."
    more = [f"And {words.left_out:,} more; `ucxlab profile --rows 0` shows all."] * bool(words.left_out)
    return "\n".join([words.title, table(words.texts, widest=400, right=words.numbers), *more, *words.notes])


def side_by_side(both: pd.DataFrame) -> str:
    if both.empty:
        return "Neither trace has times. Record with --level profile or --level events."
    shown = pd.DataFrame(
        {
            "a_ns": both["time_a_ns"],
            "b_ns": both["time_b_ns"],
            "ratio": both["ratio"],
            **{f"calls in {side}": both[f"calls_{side}"].map("{:,}".format) for side in "ab"},
            **both.filter(["process", "region", "name", "where"]),
        }
    )
    shown = shown[(shown["a_ns"] > 0) | (shown["b_ns"] > 0)]
    listed = table(shown, widest=400, right=["calls in a", "calls in b"])
    return f"{listed}\n\nTimes are those of one run each, and waits differ from run to run."

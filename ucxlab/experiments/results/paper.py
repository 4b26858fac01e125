"""A sweep as a table for a paper: a row per size, a column per choice, in Markdown or LaTeX."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ucxlab.errors import Error
from ucxlab.experiments.results.ranks import Contest, name
from ucxlab.experiments.results.stats import MUCH_CONTENTION
from ucxlab.experiments.results.tables import detoured, groups, oversubscribed
from ucxlab.units import format_size

_MARKS = {
    "a": "The repeats disagree by more than 20%.",
    "b": "A side waited long for its core, or shared it.",
    "c": "Another transport carried the payload.",
    "d": "Some repeats failed.",
}
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # which the \\ that ends a row would take for its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "µ": r"\textmu{}",
}


class Cell(NamedTuple):
    text: str
    marks: str = ""
    bold: bool = False


class Table(NamedTuple):
    rows: list[list[Cell]]  # the first is the heading
    labels: int  # columns before the figures
    note: str


def table(summary: pd.DataFrame, axes: list[str], contests: Iterable[Contest] = ()) -> Table:
    """The winners of `contests` are marked, and given their leads."""
    if summary.empty:
        raise Error("No point has been measured, so there is no table. See .summary().")
    summary = summary.assign(detoured=detoured(summary), oversubscribed=oversubscribed(summary))
    others = [axis for axis in axes if axis not in ("workload", "nbytes")]
    across = [axis for axis in others if summary[axis].nunique(dropna=False) > 1] or ["transport"]
    columns = list(groups(summary, across))
    several = summary["workload"].nunique() > 1
    heading = ["Workload"] * several + ["Size"] + [name(dict(each.iloc[0]), across) for each in columns]
    won = {each.best["point"]: each for each in contests if each.rivals}
    bold = {*won, *(rival.point["point"] for each in won.values() for rival in each.tied)}
    heading += ["Lead"] * bool(won)
    column_of = {point: place for place, each in enumerate(columns) for point in each["point"]}
    rows, title = [[Cell(text) for text in heading]], ""
    for points in groups(summary, ["workload"]):
        workload = str(points["workload"].iloc[0])
        rate = workload.endswith("bandwidth") and points["bytes_per_s"].notna().any()
        figure, scale, unit = ("bytes_per_s", 1e9, "GB/s") if rate else ("ns_per_op", 1e3, "µs")
        title = f"{workload} ({unit})"
        for of_size in groups(points.sort_values("nbytes"), ["nbytes"]):
            cells = [Cell("-")] * len(columns)
            for point in of_size.to_dict("records"):
                cell = _cell(point, figure, scale)
                cells[column_of[point["point"]]] = cell._replace(bold=point["point"] in bold)
            if won:
                leads = {
                    heading[1 + several + column_of[point]]: _lead(won[point])
                    for point in of_size["point"]
                    if point in won
                }
                named = [f"{column}: {lead}" for column, lead in leads.items()]
                cells.append(Cell("; ".join(named if len(leads) > 1 else leads.values()) or "-"))
            rows.append([Cell(title)] * several + [Cell(_size(int(of_size["nbytes"].iloc[0]))), *cells])
    shared = name(dict(summary.iloc[0]), [axis for axis in others if axis not in across], "")
    subject = ", ".join(filter(None, ["" if several else title, shared]))
    marks = sorted({mark for row in rows for cell in row for mark in cell.marks})
    note = [f"{subject}." if subject else "", _method(summary), _leads(list(won.values()))]
    note += [f"({mark}) {_MARKS[mark]}" for mark in marks]
    return Table(rows, 1 + several, " ".join(filter(None, note)))


def _size(nbytes: int) -> str:
    """Never rounded, or two rows could have one label."""
    exact = nbytes < 1024 or any(nbytes % (1 << s) == 0 and nbytes >> s < 1024 for s in (10, 20, 30))
    return format_size(nbytes) if exact else f"{nbytes} B"


def _cell(point: dict[Any, Any], figure: str, scale: float) -> Cell:
    if pd.isna(point[figure]):
        return Cell("-" if point["status"] == "ok" else point["status"])
    median, low, high = (point[figure + end] / scale for end in ("", "_low", "_high"))
    # Three significant digits in the median, and its ends to the same place.
    places = max(0, 2 - int(np.floor(np.log10(float(f"{median:.3g}"))))) if median else 0
    interval = f" [{low:.{places}f}, {high:.{places}f}]" if point["repeats"] > 1 else ""
    doubts = (
        point["unstable"],
        point["contention"] > MUCH_CONTENTION or point["oversubscribed"],
        point["detoured"],
        point["status"] != "ok",
    )
    return Cell(
        f"{median:.{places}f}{interval}", "".join(m for m, due in zip(_MARKS, doubts, strict=True) if due)
    )


def _lead(contest: Contest) -> str:
    ratio, low, high, _ = contest.rivals[0].ratio
    return f"{ratio:.2f}" + ("" if np.isnan(low) else f" [{low:.2f}, {high:.2f}]")


def _leads(contests: list[Contest]) -> str:
    if not contests:
        return ""
    levels = pd.Series([each.rivals[0].ratio.confidence for each in contests]).dropna()
    interval = f", with its {_span(levels, '.1%')} interval (Mann-Whitney)" if len(levels) else ""
    return (
        "Bold marks the fastest, and any that was not told apart from it. "
        f"The lead is the runner-up's time over the fastest's{interval}."
    )


def _span(values: pd.Series, spelling: str) -> str:
    return " to ".join(dict.fromkeys(format(end, spelling) for end in (values.min(), values.max())))


def _method(summary: pd.DataFrame) -> str:
    repeats, levels = (
        summary["repeats"][summary["repeats"] > 0],
        summary["confidence"][summary["repeats"] > 1],
    )
    if levels.empty:
        return "Each figure is of one repeat, and so has no interval." if len(repeats) else ""
    return (
        f"Medians of {_span(repeats, 'd')} repeats, each in fresh processes, with their "
        f"{_span(levels, '.1%')} confidence intervals."
    )


def markdown(table: Table) -> str:
    def plain(text: str) -> str:
        # Within a word, an underscore is no emphasis.
        return re.sub(
            r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", " ".join(text.split())
        )

    def spelled(cell: Cell) -> str:
        text = f"**{plain(cell.text)}**" if cell.bold else plain(cell.text)
        return text + (f"<sup>{cell.marks}</sup>" if cell.marks else "")

    rows = [list(map(spelled, row)) for row in table.rows]
    rows.insert(1, [":--"] * table.labels + ["--:"] * (len(rows[0]) - table.labels))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{plain(table.note)}\n"


def latex(table: Table) -> str:
    """A floating table, with the rules of the booktabs package."""

    def plain(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    def spelled(cell: Cell) -> str:
        is_figure = re.fullmatch(r"[\d.]+ \[[\d., ]+\]", cell.text)
        text = cell.text if is_figure else plain(cell.text)
        return (rf"\textbf{{{text}}}" if cell.bold else text) + (f"$^{{{cell.marks}}}$" if cell.marks else "")

    heading, *body = (" & ".join(map(spelled, row)) + r" \\" for row in table.rows)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{plain(table.note)}}}",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.rows[0]) - table.labels)}}}",
        *(r"\toprule", heading, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"

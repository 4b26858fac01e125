"""What the readers of tables with a heading and a row per result have in common."""

import re
from typing import Any

Result = dict[str, Any]
Cells = dict[str, str]

WHOLE = r"\d{1,18}"
DECIMAL = r"\d{1,18}\.\d{1,18}"


class TableReader:
    """Follows one tool's titles and headings. Its rows are only numbers, so the last heading decides."""

    def __init__(self) -> None:
        self.columns: list[str] = []
        self.title: Result = {}

    def read_heading(self, text: str) -> bool:
        """Take note of a line above the rows, and tell whether it is this tool's."""
        raise NotImplementedError

    def read_row(self, text: str) -> list[Result] | None:
        """The results in a line, or None if it does not fit the table."""
        raise NotImplementedError

    def cells(self, text: str, shapes: dict[str, str], otherwise: str) -> Cells | None:
        """A row's words by column, if each has the shape in which the tool prints that column."""
        words = text.split()
        if len(words) != len(self.columns):
            return None
        cells = list(zip(self.columns, words, strict=True))
        whole = all(re.fullmatch(shapes.get(name, otherwise), word) for name, word in cells)
        return dict(cells) if whole else None


def column_names(pattern: re.Pattern[str], heading: str) -> list[str]:
    return [name.replace(" ", "").lower() for name in pattern.findall(heading)]


def scaled(cells: Cells, unit: float, *names: str) -> float | None:
    """The first of these columns that the table has, times `unit`."""
    return next((round(float(cells[name]) * unit, 3) for name in names if name in cells), None)


def whole(cells: Cells, name: str) -> int | None:
    return int(cells[name]) if name in cells else None


def ns_per_message(nbytes: int, speed: str, speed_unit: float, rate: str, rate_unit: float) -> float | None:
    """From the bandwidth or the message rate, whichever was printed with more digits."""
    speed_digits, rate_digits = (int(word.replace(".", "")) for word in (speed, rate))
    if nbytes and speed_digits > rate_digits:
        return 1e9 * nbytes / (float(speed) * speed_unit)
    return 1e9 / (float(rate) * rate_unit) if rate_digits else None

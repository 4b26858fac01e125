"""Reads the output of the OSU micro-benchmarks."""

import re
from typing import Any

from ucxlab.formats.tools.logs import Line

_MB = 1e6
_TITLE = re.compile(r"#\s*OSU\s+(?P<title>.*?)(?:\s+Test)?(?:\s+v(?P<version>\d\S*).*)?")
_HEADING = re.compile(r"#\s*(?:Size\b|Avg Latency|Overall\s*\()")
_COLUMN = re.compile(r"Transmit Size|Size|Validation|Iterations|MB/s|Messages/s|[A-Za-z][\w .]*?\([^)]*\)")
_WINDOWS = re.compile(r"#(\s+\d{1,9})+")
_DECIMAL = r"\d{1,18}\.\d+"
_CELLS = {
    "size": r"\d{1,18}",
    "transmitsize": r"\d{1,18}",
    "iterations": r"\d{1,18}",
    "validation": "Pass|Fail",
}
_TIMES = ("latency(us)", "avglatency(us)", "overall(us)")
_SPEEDS = ("bandwidth(mb/s)", "mb/s")
_POINT_TO_POINT = re.compile(r"[a-z]+_((put|get)_)?(latency|bandwidth|bibandwidth)")


class Reader:
    """Takes one writer's lines in order, and keeps each row of each table."""

    def __init__(self, results: list[dict[str, Any]], damaged: list[Line]) -> None:
        self._results, self._damaged = results, damaged
        self._title: dict[str, Any] = {}
        self._columns: list[str] = []
        self._windows: list[int] = []
        self._in_rates = False
        self._reached = -1

    def feed(self, line: Line) -> None:
        text = " ".join(line.text.split())
        if title := _TITLE.fullmatch(text):
            name = title["title"]
            self._title = {"test": name, "version": title["version"], "workload": _workload(name)}
            self._columns, self._in_rates = [], False
        elif _HEADING.match(text):
            self._begin([name.replace(" ", "").lower() for name in _COLUMN.findall(text)])
        elif text.startswith("# Message Rate Profile"):
            self._in_rates = True  # The bandwidth table again, in other units.
            self._columns = []
        elif _WINDOWS.fullmatch(text) and self._title and not self._in_rates:
            windows = [int(word) for word in text.split()[1:]]
            self._begin(["size", *["mb/s"] * len(windows)])
            self._windows = windows
        elif datatype := re.match(r"# Datatype: (\w+)", text):
            self._title["datatype"] = datatype[1]
            self._reached = -1
        elif window := re.search(r"\[ window size: (\d{1,9}) \]", text):
            self._title["window"] = int(window[1])
        elif self._columns and re.match(r"\d+(\.\d+)?( [\d.]+\b|$)", text):
            self._read_row(line)

    def _begin(self, columns: list[str]) -> None:
        known = any(name in (*_TIMES, *_SPEEDS, "messages/s") for name in columns)
        self._columns, self._windows, self._reached = columns if known else [], [], -1

    def _read_row(self, line: Line) -> None:
        words = line.text.split()
        cells = dict(zip(self._columns, words, strict=False))
        whole = len(words) == len(self._columns) and all(
            re.fullmatch(_CELLS.get(name, _DECIMAL), word)
            for name, word in zip(self._columns, words, strict=True)
        )
        # Sizes only grow, so a row that goes back belongs to a table whose heading is lost.
        if not whole or int(cells.get("size", 0)) <= self._reached:
            self._damaged.append(line)
            return
        self._reached = int(cells.get("size", 0))
        if not self._windows:
            self._add(line, cells)
        for window, speed in zip(self._windows, words[1:], strict=False):
            self._add(line, cells | {"mb/s": speed}, window=window)

    def _add(self, line: Line, cells: dict[str, str], **more: Any) -> None:
        def scaled(names: tuple[str, ...], unit: float) -> float | None:
            return next((round(float(cells[name]) * unit, 3) for name in names if name in cells), None)

        size = cells.get("transmitsize", cells.get("size"))
        nbytes = None if size is None else int(size)
        ns, speed, rate = scaled(_TIMES, 1000), scaled(_SPEEDS, _MB), scaled(("messages/s",), 1)
        if rate:
            ns = 1e9 / rate
        elif speed and nbytes:
            ns = 1e9 * nbytes / speed
        # A collective moves more than its message size, by a factor that the output does not give.
        one_message = rate or _POINT_TO_POINT.fullmatch(self._title.get("workload", ""))
        if speed is None and ns and nbytes is not None and one_message:
            speed = 1e9 * nbytes / ns
        self._results.append(
            {
                "tool": "osu",
                "line": line.number,
                "nbytes": nbytes,
                "ns_per_op": ns,
                "bytes_per_s": speed,
                "iterations": int(cells["iterations"]) if "iterations" in cells else None,
                "status": "corrupt" if cells.get("validation") == "Fail" else "ok",
                **{f"p{rank}_ns": scaled((f"p{rank}taillat(us)",), 1000) for rank in (50, 90, 99)},
                **self._title,
                **more,
            }
        )


def _workload(title: str) -> str:
    """For example, mpi_bibandwidth for MPI-CUDA Bi-Directional Bandwidth."""
    words = re.sub(r"-(cuda managed|cuda|rocm|openacc|sycl)| / message rate", "", title.lower())
    words = re.sub(r"(.*) (latency|bandwidth) persistent", r"\1 persistent \2", words)
    words = re.sub(r"bi-directional (persistent )?", r"\1bi", words)
    return "_".join(re.findall(r"[a-z0-9]+", words))

"""Reads the output of the OSU micro-benchmarks."""

import re

from ucxlab.formats.tools.table import DECIMAL, WHOLE, Cells, Result, TableReader, column_names, scaled, whole

_MB = 1e6
_TITLE = re.compile(r"#\s*OSU\s+(?P<title>.*?)(?:\s+Test)?(?:\s+v(?P<version>\d\S*).*)?")
_HEADING = re.compile(r"#\s*(?:Size\b|Avg Latency|Overall\s*\()")
_COLUMN = re.compile(r"Transmit Size|Size|Validation|Iterations|MB/s|Messages/s|[A-Za-z][\w .]*?\([^)]*\)")
_WINDOWS = re.compile(r"#(\s+\d{1,9})+")
_SHAPES = {"size": WHOLE, "transmitsize": WHOLE, "iterations": WHOLE, "validation": "Pass|Fail"}
_TIMES = ("latency(us)", "avglatency(us)", "overall(us)")
_SPEEDS = ("bandwidth(mb/s)", "mb/s")
_POINT_TO_POINT = re.compile(r"[a-z]+_((put|get)_)?(latency|bandwidth|bibandwidth)")


class Reader(TableReader):
    def __init__(self) -> None:
        super().__init__()
        self._windows: list[int] = []
        self._in_rates = False
        self._reached = -1

    def read_heading(self, text: str) -> bool:
        if title := _TITLE.fullmatch(text):
            name = title["title"]
            self.title = {"test": name, "version": title["version"], "workload": _workload(name)}
            self.columns, self._in_rates = [], False
        elif _HEADING.match(text):
            self._begin(column_names(_COLUMN, text))
        elif text.startswith("# Message Rate Profile"):
            self._in_rates = True  # The bandwidth table again, in other units.
            self.columns = []
        elif _WINDOWS.fullmatch(text) and self.title and not self._in_rates:
            windows = [int(word) for word in text.split()[1:]]
            self._begin(["size", *["mb/s"] * len(windows)])
            self._windows = windows
        elif datatype := re.match(r"# Datatype: (\w+)", text):
            self.title["datatype"] = datatype[1]
            self._reached = -1
        elif window := re.search(r"\[ window size: (\d{1,9}) \]", text):
            self.title["window"] = int(window[1])
        else:
            return False
        return True

    def read_row(self, text: str) -> list[Result] | None:
        if self._in_rates and not self.columns and re.fullmatch(rf"{WHOLE}( {DECIMAL})+", text):
            return []
        cells = self.cells(text, _SHAPES, DECIMAL)
        # Sizes only grow, so a row that goes back belongs to a table whose heading is lost.
        if not cells or int(cells.get("size", 0)) <= self._reached:
            return None
        self._reached = int(cells.get("size", 0))
        if not self._windows:
            return [self._result(cells)]
        speeds = zip(self._windows, text.split()[1:], strict=True)
        return [self._result(cells | {"mb/s": speed}) | {"window": window} for window, speed in speeds]

    def _begin(self, columns: list[str]) -> None:
        known = any(name in (*_TIMES, *_SPEEDS, "messages/s") for name in columns)
        self.columns, self._windows, self._reached = columns if known else [], [], -1

    def _result(self, cells: Cells) -> Result:
        size = cells.get("transmitsize", cells.get("size"))
        nbytes = None if size is None else int(size)
        ns, speed = scaled(cells, 1000, *_TIMES), scaled(cells, _MB, *_SPEEDS)
        rate = scaled(cells, 1, "messages/s")
        if rate:
            ns = 1e9 / rate
        elif speed and nbytes:
            ns = 1e9 * nbytes / speed
        # A collective moves more than its message size, by a factor that the output does not give.
        one_message = rate or _POINT_TO_POINT.fullmatch(self.title.get("workload", ""))
        if speed is None and ns and nbytes is not None and one_message:
            speed = 1e9 * nbytes / ns
        return {
            "tool": "osu",
            "nbytes": nbytes,
            "ns_per_op": ns,
            "bytes_per_s": speed,
            "min_ns": scaled(cells, 1000, "minlatency(us)"),
            "max_ns": scaled(cells, 1000, "maxlatency(us)"),
            "pure_ns": scaled(cells, 1000, "purecomm.(us)"),
            "iterations": whole(cells, "iterations"),
            "status": "corrupt" if cells.get("validation") == "Fail" else "ok",
            **{f"p{rank}_ns": scaled(cells, 1000, f"p{rank}taillat(us)") for rank in (50, 90, 99)},
            **self.title,
        }


def _workload(title: str) -> str:
    """For example, mpi_bibandwidth for MPI-CUDA Bi-Directional Bandwidth."""
    words = re.sub(r"-(cuda managed|cuda|rocm|openacc|sycl)| / message rate", "", title.lower())
    words = re.sub(r"(.*) (latency|bandwidth) persistent", r"\1 persistent \2", words)
    words = re.sub(r"bi-directional (persistent )?", r"\1bi", words)
    return "_".join(re.findall(r"[a-z0-9]+", words))

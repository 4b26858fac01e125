"""Reads the output of ucx_perftest, in each of its layouts."""

import csv
import math
import re
import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ucxlab.formats.tools.logs import PERFTEST_BANNER, Line

_MIB = 1 << 20

# Each test's name for -t, the start of its name in the banner, and the sweep workload that does the same.
_UCP_TESTS = [
    ("tag_lat", "tag match latency", "tag_latency"),
    ("tag_bw", "tag match bandwidth", "tag_bandwidth"),
    ("ucp_am_lat", "am latency", "am_latency"),
    ("ucp_am_bw", "am bandwidth", "am_bandwidth"),
    ("stream_lat", "stream latency", "stream_latency"),
    ("stream_bw", "stream bandwidth", "stream_bandwidth"),
    ("ucp_put_lat", "put latency", "put_latency"),
    ("ucp_put_bw", "put bandwidth", "put_bandwidth"),
    ("ucp_get", "get latency", "get_latency"),
    ("ucp_fadd", "atomic fetch-and-add", "atomic_latency"),
]
_UCT_TESTS = [
    ("am_lat", "active message latency", "uct_am_latency"),
    ("am_bw", "active message bandwidth", "uct_am_bandwidth"),
    ("put_lat", "put latency", "uct_put_latency"),
    ("put_bw", "put bandwidth", "uct_put_bandwidth"),
    ("get", "get latency", "uct_get_latency"),
    ("get_bw", "get bandwidth", "uct_get_bandwidth"),
]
_WORKLOADS = {name: workload for name, _, workload in _UCP_TESTS + _UCT_TESTS}

# The locale chooses the decimal mark and -N groups thousands, but each column has a fixed number of decimals.
_WHOLE = r"(?:\d{1,3}(?:[,.']\d{2,3}){1,6}|\d{1,18}|-?inf|-?nan)"
_TIME = r"(?:\d{1,18}[.,]\d{3}|-?inf|-?nan)"
_SPEED = r"(?:\d{1,18}[.,]\d{2}|-?inf|-?nan)"
_ONE_THREAD = [_TIME, _TIME, _TIME, _SPEED, _SPEED, _WHOLE, _WHOLE]
_ALL_THREADS = [_TIME, _SPEED, _WHOLE]
_TABLE_ROW = re.compile(
    rf"(?P<label>(?:Final:|\[thread \d+\]|\S+(?=\s))??)\s*(?P<iterations>{_WHOLE})\s+"
    rf"(?P<values>{' +'.join(_ONE_THREAD)}|{' +'.join(_ALL_THREADS)})(?: +\D.*)?"
)
_LABEL = re.compile(r"\[thread \d+\]|Final:")
_BARE_CSV_ROW = re.compile(
    rf"({_LABEL.pattern})?\s*\d+((,\d+\.\d{{3}}){{3}}(,\d+\.\d\d){{2}},\d+|,\d+\.\d{{3}},\d+\.\d\d),\d+"
)
_CSV_HEADING = re.compile(r"""iterations"?\s*(?P<mark>[,;\t]).*overall[_ ]lat""", re.IGNORECASE)
_THREAD = re.compile(r"\[thread \d+\]")


class _Row(NamedTuple):
    name: str
    """From a batch file, if there was one."""
    thread: str
    iterations: float
    percentile_us: float
    us: float
    mib_per_s: float
    rate: float
    threads: int = 1
    """How many threads' reports were added up to make it."""


@dataclass
class _Run:
    """What the lines above a table say about it."""

    options: dict[str, str] = field(default_factory=dict)
    heading: str | None = None
    layout: str | None = None
    percentile: float | None = None
    csv_mark: str = ","
    csv_names: int = 0
    batch_name: str = ""


class Reader:
    """Takes one writer's lines in order, and keeps the last row of each run."""

    def __init__(self, results: list[dict[str, Any]]) -> None:
        self._results = results
        self._announced: dict[str, str] = {}
        self._transport_layer = False
        self._run = _Run()
        self._result: dict[str, Any] | None = None
        self._progress: dict[tuple[str, str], _Row] = {}

    def feed(self, line: Line) -> bool:
        """Tell whether the line was one of ucx_perftest's."""
        text = line.text
        if self._read_row(line):
            return True
        if banner := PERFTEST_BANNER.match(text):
            self._read_banner(*banner.groups())
        elif "ucx_perftest" in text and re.search(r"\s-t\s*\w", text):
            self._announced = {"s": "8"} | dict(re.findall(r"\s-([tsOT])\s*([\w,]+)", text))
        elif heading := re.match(r"\|.*?(latency|overhead) \(usec\)", text):
            self._begin(heading=heading[1])
        elif text.startswith("|") and "# iterations" in text:
            first = text.split("|")[1].strip()
            self._run.layout = first if first in ("Stage", "Test") else "plain"
            self._run.percentile = _percentile(text)
        elif heading := _CSV_HEADING.search(text):
            names = text[: heading.start()].count(heading["mark"])
            self._begin(layout="csv", percentile=_percentile(text), csv_mark=heading["mark"], csv_names=names)
        elif title := re.fullmatch(r"\+([^-+].*?)[-+]*\+-+\+-+\+", text):
            self._run.batch_name = title[1]
            self._end()
        else:
            return False
        return True

    def _begin(self, **known: Any) -> None:
        self._run = _Run(self._announced, **known)
        self._announced = {}
        self._end()

    def _end(self) -> None:
        self._result, self._progress = None, {}

    def _read_banner(self, key: str, value: str) -> None:
        if key == "API":
            self._transport_layer = value.startswith("transport")
            self._announced = {}
        elif key == "Test":
            tests = _UCT_TESTS if self._transport_layer else _UCP_TESTS
            self._announced["t"] = next((name for name, start, _ in tests if value.startswith(start)), value)
        else:
            self._announced["s" if key == "Message size" else "O"] = value

    def _read_row(self, line: Line) -> bool:
        run = self._run
        in_csv = run.layout == "csv" or _BARE_CSV_ROW.fullmatch(line.text)
        row = (_csv_row(line.text, run) if in_csv else None) or _table_row(line.text)
        if row is None:
            return False
        if run.layout is None and self._announced:
            self._begin()  # Rows picked out with grep or tail.
            run = self._run
        elif self._announced:
            # The server's banner arrived after the client's heading.
            run.options = self._announced if "t" in self._announced else run.options | self._announced
            self._announced = {}
        # These two layouts print running totals with no label, so only a falling count shows a new run.
        final = "Final:" in line.text
        unlabelled = run.layout in ("plain", "csv") and not final
        running = bool(row.thread) or unlabelled
        threaded = any(thread for _, thread in self._progress)
        if threaded and run.layout == "Stage" and not (final or row.thread or math.isnan(row.percentile_us)):
            return False  # Two threads printed at once, and this one's label went to the other's line.
        renamed = any(name != row.name for name, _ in self._progress)
        before = self._progress.get((row.name, row.thread))
        if renamed or (before and row.iterations <= before.iterations):
            self._end()
        if self._result is None:
            self._result = {}
            self._results.append(self._result)
        self._progress[row.name, row.thread] = row
        reports = [each for each in self._progress.values() if each.thread]
        self._result.clear()
        self._result.update(_result(_total(reports) if row.thread else row, run), line=line.number)
        if not running or (threaded and not row.thread):
            self._end()
        return True


def _total(reports: list[_Row]) -> _Row:
    """What the tool's own final row would make of these threads."""
    if len(reports) == 1:
        return reports[0]
    return min(reports, key=lambda row: row.thread.rjust(20))._replace(
        percentile_us=math.nan,
        us=statistics.fmean(row.us for row in reports),
        mib_per_s=sum(row.mib_per_s for row in reports),
        rate=sum(row.rate for row in reports),
        threads=len(reports),
    )


def _percentile(heading: str) -> float | None:
    found = re.search(r"(\d+)[.,](\d)(?:%ile|[_ ]percentile)", heading.lower())
    return float(f"{found[1]}.{found[2]}") if found else 50.0 if "typical" in heading.lower() else None


def _table_row(text: str) -> _Row | None:
    found = _TABLE_ROW.fullmatch(text.replace("\t", " "))
    if found is None:
        return None
    words = found["values"].split()
    kinds = _ONE_THREAD if len(words) == len(_ONE_THREAD) else _ALL_THREADS
    values = [
        float(re.sub("[,.']", "", word) if kind == _WHOLE else word.replace(",", "."))
        for word, kind in zip([found["iterations"], *words], [_WHOLE, *kinds], strict=True)
    ]
    label = found["label"]
    thread = label if _THREAD.match(label) else ""
    return _row("" if thread or label == "Final:" else label, thread, values)


def _csv_row(text: str, run: _Run) -> _Row | None:
    thread = _THREAD.search(text)
    try:
        cells = next(csv.reader([_LABEL.sub("", text).rstrip(run.csv_mark)], delimiter=run.csv_mark))
        names, words = cells[: run.csv_names], cells[run.csv_names :]
        if len(words) == 13:  # A locale whose decimal mark is also the separator.
            words[1:11] = [f"{words[at]}.{words[at + 1]}" for at in range(1, 11, 2)]
        elif re.fullmatch(r" *\d+,\d+,\d{3},\d+,\d\d,\d+", ",".join(words)) and len(words) == 6:
            words[1:5] = [".".join(words[1:3]), ".".join(words[3:5])]
        values = [float(word.replace(",", ".")) for word in words]
    except (ValueError, csv.Error):
        return None
    # The total over threads has four numbers and ends in a whole one, unlike the start of a cut row.
    total = len(values) == 4 and words[3].strip().isdigit() and not re.search(r"[.,]\d{3}", words[2])
    if len(values) == 8 or total:
        return _row("/".join(name.strip() for name in names), thread[0] if thread else "", values)
    return None


def _row(name: str, thread: str, values: list[float]) -> _Row | None:
    if len(values) == 8:
        row = _Row(name, thread, values[0], values[1], values[3], values[5], values[7])
    else:
        row = _Row(name, thread, values[0], math.nan, values[1], values[2], values[3])
    overall = (row.iterations, row.us, row.mib_per_s, row.rate)
    return row if all(0 <= value < 1e15 for value in overall) else None


def _result(row: _Row, run: _Run) -> dict[str, Any]:
    name = row.name or run.batch_name
    # Each line of a batch file may change the test, while the banner and the heading stay as they were.
    test = None if name else run.options.get("t")
    low, high = _size_bounds(row)
    stated = [*name.split("/"), run.options.get("s", "")]
    sizes = [sum(map(int, each.split(","))) for each in stated if re.fullmatch(r"\d{1,15}(,\d{1,15})*", each)]
    result = {
        "tool": "ucx_perftest",
        "test": name or test,
        "workload": None if name else _workload(test, run),
        "nbytes": next((size for size in sizes if low <= size <= high), None),
        "size_bounds": (low, high),
        "ns_per_op": round(row.us * 1000, 3),
        "bytes_per_s": row.mib_per_s * _MIB,
        "iterations": int(row.iterations),
        "status": "ok",
        "message": _unfinished(row, run) if row.thread else None,
    }
    if run.percentile in (50, 90, 99):
        result[f"p{run.percentile:.0f}_ns"] = round(row.percentile_us * 1000, 3)
    return result


def _unfinished(row: _Row, run: _Run) -> str:
    asked = run.options.get("T", "")
    missing = f" The command asked for {asked} threads." if asked not in ("", str(row.threads)) else ""
    if row.threads == 1:
        return f"The run has no final row; this is one thread's last report.{missing}"
    return f"The run has no final row; this adds up the last reports of {row.threads} threads.{missing}"


def _workload(test: str | None, run: _Run) -> str | None:
    if test in _WORKLOADS:
        windowed = test in ("get", "ucp_get", "ucp_fadd") and run.options.get("O", "1") != "1"
        return _WORKLOADS[test].replace("latency", "bandwidth") if windowed else _WORKLOADS[test]
    if run.heading == "overhead":
        return "bandwidth"
    # Before there was a Stage column, every test was headed "latency".
    return "latency" if run.layout in ("Stage", "Test") else None


def _size_bounds(row: _Row) -> tuple[float, float]:
    """The sizes that agree with the printed bandwidth and message rate, given their rounding."""
    speed_error, rate_error = 0.005 * row.threads, 0.5 * row.threads
    low = max(row.mib_per_s - speed_error, 0) * _MIB / (row.rate + rate_error)
    high = (
        (row.mib_per_s + speed_error) * _MIB / (row.rate - rate_error) if row.rate > rate_error else math.inf
    )
    return low, high

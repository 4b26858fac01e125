"""Reads the output of the Intel MPI Benchmarks."""

import re

from ucxlab.formats.tools.table import WHOLE, Cells, Result, TableReader, ns_per_message, scaled, whole

_MB, _MIB = 1e6, 2.0**20
_VERSION = re.compile(
    r"#\s*Intel ?\(R\) MPI Benchmarks?(?: Suite)? V?(?P<version>(?P<major>\d{1,4})[^,]*),.*"
)
_HEADING = re.compile(r"(Group )?(#bytes )?#repetitions .*")
_FAILURE = re.compile(rf"(?P<numbers>(?:{WHOLE} )+)(?P<why>(?:time-out|out-of-mem|int-overflow).*)")
_SHAPES = dict.fromkeys(("group", "#bytes", "#repetitions", "msg/sec"), WHOLE)
_TIMES = ("t[usec]", "t_avg[usec]", "t_ovrl[usec]")


class Reader(TableReader):
    def __init__(self) -> None:
        super().__init__()
        self._version: str | None = None
        self._megabyte = _MB
        self._unit_is_certain = False

    def read_heading(self, text: str) -> bool:
        if banner := _VERSION.fullmatch(text):
            major = int(banner["major"])
            self._version, self.title, self.columns = banner["version"], {}, []
            self._megabyte, self._unit_is_certain = _MIB if major < 2017 else _MB, major >= 2018
        elif title := re.match(r"# ?Benchmarking (\S+)", text):
            workload = "imb_" + title[1].lower().replace("-", "_")
            self.title, self.columns = {"test": title[1], "workload": workload}, []
        elif count := re.match(r"# (?:#processes =|\( \d+ groups of) (\d{1,9})", text):
            self.title["processes"] = int(count[1])
        elif window := re.match(r"# window_size = (\d{1,9})", text):
            self.title["window"] = int(window[1])
        elif mode := re.fullmatch(r"# MODE: (\S+)", text):
            self.title["mode"] = mode[1].lower()
        elif text == "# All processes entering MPI_Finalize":
            self.title, self.columns = {}, []
        elif _HEADING.fullmatch(text):
            self.columns = text.lower().split()
        else:
            return False
        return True

    def read_row(self, text: str) -> list[Result] | None:
        about = {"tool": "imb", "version": self._version, **self.title}
        if failure := _FAILURE.fullmatch(text):
            cells = dict(zip(self.columns, failure["numbers"].split(), strict=False))
            status = "timeout" if failure["why"].startswith("time-out") else "error"
            place = {"nbytes": whole(cells, "#bytes"), "group": whole(cells, "group")}
            return [about | place | {"status": status, "message": failure["why"]}]
        if not (found := self.cells(text, _SHAPES, r"\d{1,18}\.\d\d")):
            return None
        nbytes = whole(found, "#bytes")
        if nbytes and "mbytes/sec" in found and not self._unit_is_certain:
            self._megabyte = _megabyte(found, nbytes) or self._megabyte
        ns = scaled(found, 1000, *_TIMES)
        if ns is None and {"mbytes/sec", "msg/sec"} <= found.keys():
            ns = ns_per_message(nbytes or 0, found["mbytes/sec"], self._megabyte, found["msg/sec"], 1)
        figures = {
            "nbytes": nbytes,
            "ns_per_op": ns,
            "bytes_per_s": scaled(found, self._megabyte, "mbytes/sec"),
            "min_ns": scaled(found, 1000, "t_min[usec]"),
            "max_ns": scaled(found, 1000, "t_max[usec]"),
            "pure_ns": scaled(found, 1000, "t_pure[usec]"),
            "iterations": whole(found, "#repetitions"),
            "group": whole(found, "group"),
            "status": "corrupt" if scaled(found, 1, "defects") else "ok",
        }
        return [about | figures]


def _megabyte(cells: Cells, nbytes: int) -> float | None:
    """Old releases divide by 2**20 under the same heading. A row shows which, unless rounding hides it."""
    speed, us = float(cells["mbytes/sec"]), scaled(cells, 1, "t[usec]", "t_max[usec]")
    if "msg/sec" in cells:
        rates = [(int(cells["msg/sec"]) - 1.0, int(cells["msg/sec"]) + 1.0)]
    elif us:
        # Sendrecv counts two messages in that time, and Exchange four.
        rates = [(count * 1e6 / (us + 0.005), count * 1e6 / (us - 0.005)) for count in (1, 2, 4)]
    else:
        return None
    fitting = {
        unit
        for unit in (_MB, _MIB)
        for low, high in rates
        if low * nbytes / unit - 0.005 <= speed <= high * nbytes / unit + 0.005
    }
    return fitting.pop() if len(fitting) == 1 else None

"""Reads the output of the verbs benchmarks ib_{read,write,send,atomic}_{bw,lat}."""

import re

from ucxlab.formats.tools.table import (
    DECIMAL,
    WHOLE,
    Result,
    TableReader,
    column_names,
    ns_per_message,
    scaled,
    whole,
)

_TITLE = re.compile(r"(?P<test>(?:RDMA_)?(?P<verb>Read|Write|Send|Atomic)(?P<imm>_imm)? (?:\w+ ){1,6})Test")
_HEADING = re.compile(r"#bytes (#sl )?#iterations .*")
_COLUMN = re.compile(r"#\w+|tps average|\S[^\[\]]*\[[^\]]*\]")
_COMMAND = re.compile(r"\bib_(read|write|send|atomic)_(bw|lat)\b")
# The tool divides by 2**20 whether it writes MB or, since 2024, MiB.
_SPEEDS = {"bwaverage[mb/sec]": 2.0**20, "bwaverage[mib/sec]": 2.0**20, "bwaverage[gb/sec]": 1e9 / 8}
_UNUSED = ("bwpeak[mb/sec]", "bwpeak[mib/sec]", "bwpeak[gb/sec]", "t_stdev[usec]", "cpu_util[%]")
_SHAPES = dict.fromkeys(("#bytes", "#sl", "#iterations"), WHOLE) | dict.fromkeys(
    _UNUSED, rf"{DECIMAL}|-?nan|-?inf"
)
_SAMPLE = re.compile(r"\d+, [\d.e+-]+")
# A row is flushed before its newline, so a warning on standard error may follow it directly.
_WARNING = re.compile(r"(?<=\d) ?[A-Z][a-z]+ .*")


class Reader(TableReader):
    def __init__(self) -> None:
        super().__init__()
        self._asked_for_cycles = self._in_cycles = False

    def read_heading(self, text: str) -> bool:
        if title := _TITLE.fullmatch(text):
            test = title["test"].strip()
            kind = "bibandwidth" if "Bidirectional" in test else "bandwidth" if "BW" in test else "latency"
            workload = f"verbs_{title['verb']}{title['imm'] or ''}_{kind}".lower()
            self.title, self.columns = {"test": test, "workload": workload}, []
            self._in_cycles, self._asked_for_cycles = self._asked_for_cycles, False
        elif _HEADING.fullmatch(text):
            self.columns = column_names(_COLUMN, text)
        elif unit := re.fullmatch(r"#, (usec|cycles)", text):
            self._in_cycles = unit[1] == "cycles"
        elif side := re.fullmatch(r"(Local|Remote) results:", text):
            self.title["mode"] = side[1].lower()
        else:
            if _COMMAND.search(text):
                self._asked_for_cycles = bool(re.search(r" (-[aFHUR]*C[aFHUR]*|--report-cycles)\b", text))
            return False
        return True

    def read_row(self, text: str) -> list[Result] | None:
        if _SAMPLE.fullmatch(text):
            return []
        cells = self.cells(_WARNING.sub("", text), _SHAPES, r"\d{1,18}\.\d{2,6}")
        # With -C the heading still says usec.
        if not cells or (self._in_cycles and "t_typical[usec]" in cells):
            return None
        nbytes = int(cells["#bytes"])
        if column := next((name for name in _SPEEDS if name in cells), None):
            speed = scaled(cells, _SPEEDS[column], column)
            ns = ns_per_message(nbytes, cells[column], _SPEEDS[column], cells.get("msgrate[mpps]", "0"), 1e6)
        elif ns := scaled(cells, 1000, "t_avg[usec]", "t_typical[usec]"):
            speed = 1e9 * nbytes / ns
        else:
            return None
        figures = {
            "workload": "bandwidth" if column else "latency",
            "nbytes": nbytes,
            "ns_per_op": ns,
            "bytes_per_s": speed,
            "p50_ns": scaled(cells, 1000, "t_typical[usec]"),
            "p99_ns": scaled(cells, 1000, "99%percentile[usec]"),
            "min_ns": scaled(cells, 1000, "t_min[usec]"),
            "max_ns": scaled(cells, 1000, "t_max[usec]"),
            "iterations": whole(cells, "#iterations"),
        }
        return [{"tool": "ib_perftest", "status": "ok", **figures, **self.title}]

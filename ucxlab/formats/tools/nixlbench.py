"""Reads the output of nixlbench."""

import math
import re

from ucxlab.formats.tools.table import WHOLE, Result, TableReader, column_names, scaled

_COLUMN = re.compile(r"Batch Size|[A-Z][^()]*\([^)]*\)")
_OPTION = re.compile(r".*\(--(?P<name>op_type|backend|scheme|worker_type)=.*\) ?: (?P<value>\S+)")
_SHAPES = dict.fromkeys(("blocksize(b)", "batchsize"), WHOLE)
# Early releases print six significant digits, with or without a point or an exponent.
_NUMBER = r"\d{1,18}(\.\d{1,18})?(e[-+]\d\d)?"


class Reader(TableReader):
    def __init__(self) -> None:
        super().__init__()
        self._options: dict[str, str] = {}

    def read_heading(self, text: str) -> bool:
        if option := _OPTION.fullmatch(text):
            self._options[option["name"]], self.columns = option["value"], []
        elif text.startswith("Block Size (B)"):
            options, self._options = self._options, {}
            self.columns = column_names(_COLUMN, text)
            self.title = {
                "workload": f"{options.get('worker_type', 'nixl')}_{options.get('op_type', 'transfer')}".lower(),
                "test": " ".join(options[name] for name in ("backend", "op_type") if name in options) or None,
                "mode": options.get("scheme"),
            }
        else:
            return False
        return True

    def read_row(self, text: str) -> list[Result] | None:
        cells = self.cells(text, _SHAPES, _NUMBER)
        if not cells or not _SHAPES.keys() <= cells.keys():
            return None
        decimal, binary = scaled(cells, 1e9, "b/w(gb/sec)"), scaled(cells, 2**20, "b/w(mib/sec)")
        # With no fixed number of decimals, only this shows that the last column was cut short.
        if decimal is not None and binary is not None and not math.isclose(decimal, binary, rel_tol=1e-3):
            return None
        speed = scaled(cells, 1e9, "aggregateb/w(gb/sec)", "b/w(gb/sec)")
        figures = {
            "nbytes": int(cells["blocksize(b)"]),
            "window": int(cells["batchsize"]),
            "ns_per_op": scaled(cells, 1000, "avglat.(us)"),
            "bytes_per_s": binary if speed is None else speed,
        }
        return [{"tool": "nixlbench", "status": "ok", **self.title, **figures}]

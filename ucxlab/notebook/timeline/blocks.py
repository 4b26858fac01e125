"""A table in blocks of rows whose ranges of values are known, so that a question reads few of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ucxlab.errors import Error
from ucxlab.notebook.timeline.layers import Table, rows_in

ROWS = 1 << 13
# For some columns, the least and the greatest value that is wanted.
Ranges = Mapping[str, tuple[float, float]]


class Blocks:
    """In memory, or in `file` if there is one and the table has more rows than a block."""

    def __init__(self, table: Table, file: Path | None) -> None:
        self.rows, self.names = rows_in(table), list(table)
        firsts = np.arange(0, self.rows, ROWS)
        self._most = {name: np.maximum.reduceat(column, firsts) for name, column in table.items()}
        self._least = {name: np.minimum.reduceat(column, firsts) for name, column in table.items()}
        self.start, self.end = int(self._least["start"].min()), int(self._most["end"].max())
        self._alike = {name: column[:1].copy() for name, column in table.items() if self._is_alike(name)}
        self._table = {name: column for name, column in table.items() if name not in self._alike}
        for name in self._table.keys() & {"op_id", "call_id", "wait_call_id"}:
            # A null would hide where a block's numbers begin.
            self._least[name] = np.minimum.reduceat(table[name].view(np.uint64), firsts)
        self._file = file if self.rows > ROWS and self._table else None
        if self._file:
            self._write(self._file)

    def _is_alike(self, name: str) -> bool:
        return self._least[name].min() == self._most[name].max()

    def _write(self, file: Path) -> None:
        try:
            pq.write_table(
                pa.table(self._table),
                file,
                row_group_size=ROWS,
                write_batch_size=ROWS,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
                column_encoding="DELTA_BINARY_PACKED",
            )
        except OSError as error:
            raise Error(
                f"Cannot write the timeline's data: {error}. Set TMPDIR to a folder with room."
            ) from None
        self._table, self._metadata = {}, pq.read_metadata(file)

    def holding(self, ranges: Ranges) -> np.ndarray:
        """Whether each block may have rows within all of the ranges."""
        chosen = np.ones(len(self._most["start"]), bool)
        for name, (low, high) in ranges.items():
            chosen &= (self._most[name] >= low) & (self._least[name] <= high)
        return chosen

    def read(self, chosen: np.ndarray, names: Sequence[str] | None = None) -> Table:
        numbers, names = np.flatnonzero(chosen).tolist(), names or self.names
        rows = sum(min(ROWS, self.rows - each * ROWS) for each in numbers)
        table = {name: np.broadcast_to(self._alike[name], rows) for name in names if name in self._alike}
        varied = [name for name in names if name not in table]
        if self._file is None:
            parts = [slice(each * ROWS, (each + 1) * ROWS) for each in numbers]
            return table | {
                name: np.concatenate([self._table[name][part] for part in parts]) for name in varied
            }
        try:
            with pq.ParquetFile(self._file, metadata=self._metadata) as file:
                found = file.read_row_groups(numbers, varied, use_threads=False)
        except OSError as error:
            raise Error(f"The timeline's temporary data are gone: {error}. Load the trace again.") from None
        return table | {name: found[name].to_numpy() for name in varied}

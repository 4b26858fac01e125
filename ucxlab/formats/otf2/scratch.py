"""A database on disk, in which a trace of any size is joined and its records are sorted."""

import contextlib
from collections.abc import Iterator
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from ucxlab.errors import Error
from ucxlab.trace.index import memory, sql
from ucxlab.trace.index.pieces import to_arrow

BATCH_ROWS = 1 << 16


class Scratch:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._rows: dict[str, int] = {}

    def add(self, table: str, rows: pd.DataFrame) -> None:
        """The table gains a column `place`, which numbers its rows in the order in which they were added."""
        before = self._rows.get(table)
        places = pd.RangeIndex(before or 0, (before or 0) + len(rows)).to_numpy()
        columns = {name: to_arrow(_as_text(column)) for name, column in rows.items()}
        with self._connection.cursor() as cursor:
            added = cursor.from_arrow(pa.table({**columns, "place": places}))
            (added.create if before is None else added.insert_into)(table)
        self._rows[table] = (before or 0) + len(rows)

    def batches(self, query: str) -> Iterator[pd.DataFrame]:
        """With types that hold nulls."""
        return (batch.to_pandas(types_mapper=sql.NULLABLE.get) for batch in self._read(query))

    def rows(self, query: str) -> Iterator[dict[str, Any]]:
        return (row for batch in self._read(query) for row in batch.to_pylist())

    def _read(self, query: str) -> Iterator[pa.RecordBatch]:
        with self._connection.cursor() as cursor:
            yield from cursor.sql(query).to_arrow_reader(BATCH_ROWS)

    def values(self, query: str) -> list[tuple[int, ...]]:
        return self._connection.sql(query).fetchall()


def _as_text(column: pd.Series) -> pd.Series:
    """Labels that are all null have no type of their own."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.empty:
        return column.astype("string")
    return column


@contextlib.contextmanager
def scratch() -> Iterator[Scratch]:
    try:
        with sql.connected(on_disk=True) as connection:
            yield Scratch(connection)
    except duckdb.OutOfMemoryException as error:
        raise Error(
            f"Sorting the records for OTF2 ran out of room ({str(error).splitlines()[0]}). Raise "
            f"{memory.VARIABLE}, or set TMPDIR to a larger disk."
        ) from None
    except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
        raise Error(f"Cannot sort the records for OTF2: {error}. Set TMPDIR to a disk with room.") from None

"""`Trace.sql`: DuckDB over a trace's frames, in memory or in its index."""

import contextlib
import functools
import glob
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from ucxlab.errors import Error
from ucxlab.trace.index import memory, pieces
from ucxlab.trace.index.frames import OWNERS, Index
from ucxlab.trace.schema import FRAMES

# A frame, or the index that holds it. Either is made only for a query that names it.
Tables = Mapping[str, Callable[[], pd.DataFrame | Index]]
_BATCH_ROWS = 1 << 18
_LEAST_BYTES, _BYTES_PER_THREAD = 128 << 20, 256 << 20
_TYPES = {
    **{"category": "varchar", "bool": "boolean", "boolean": "boolean"},
    **{"int32": "integer", "int64": "bigint", "uint64": "ubigint"},
}
NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.string(): pd.StringDtype(),
    **{
        pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
        for bits in (8, 16, 32, 64)
        for name in (f"Int{bits}", f"UInt{bits}")
    },
}


def query(text: str, parameters: Sequence[Any] | Mapping[str, Any] | None, tables: Tables) -> pd.DataFrame:
    if not isinstance(text, str) or not text.strip():
        raise Error(f'{text!r:.80} is not a query. Give SQL, such as "select * from messages limit 5".')
    words = set(re.findall(r"\w+", text.lower()))
    with connected() as connection:
        try:
            for name in words & tables.keys() & _named_tables(connection, text, words):
                _register(connection, name, tables[name]())
            result = connection.sql(text, params=parameters)
            return pd.DataFrame() if result is None else _fetch(result.to_arrow_reader(_BATCH_ROWS))
        except duckdb.OutOfMemoryException:
            raise Error(
                f"The query needs more memory than it may take. Have it group by less, or raise {memory.VARIABLE}."
            ) from None
        except duckdb.CatalogException as error:
            cause = str(error).splitlines()[0]
            raise Error(f"The query failed: {cause} A trace's tables are {', '.join(tables)}.") from None
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise Error(f"The query failed: {error}") from None


def _named_tables(connection: duckdb.DuckDBPyConnection, text: str, words: set[str]) -> set[str]:
    """A column may have a frame's name, as in `count(*) as waits`, and making that frame may take long."""
    (tree,) = connection.execute("select json_serialize_sql(?)", [text]).fetchall()[0]
    return (
        words if tree.startswith('{"error":true') else set(re.findall(r'"table_name":"(\w+)"', tree.lower()))
    )


@contextlib.contextmanager
def connected(*, on_disk: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
    """To an empty database that keeps within the memory allowed."""
    room = max(min(memory.budget(), memory.available()[0]) // 2, _LEAST_BYTES)
    with tempfile.TemporaryDirectory(prefix="ucxlab-sql-") as spill:
        settings: dict[str, Any] = {
            "memory_limit": f"{room}B",
            "threads": max(min(pa.cpu_count(), room // _BYTES_PER_THREAD), 1),
            "temp_directory": spill,
            "autoinstall_known_extensions": False,
            # Otherwise a mistyped table could name one of our variables.
            "python_enable_replacements": False,
        }
        with duckdb.connect(
            f"{spill}/scratch.duckdb" if on_disk else ":memory:", config=settings
        ) as connection:
            connection.execute("set enable_progress_bar = false")
            yield connection


def _register(connection: duckdb.DuckDBPyConnection, name: str, source: pd.DataFrame | Index) -> None:
    if isinstance(source, Index) and not source.touching(name, source.window):
        source = source.read(name, source.window)
    if isinstance(source, pd.DataFrame):
        # As Arrow, labels are text, as they are in the index. pandas' would become enums, which sort otherwise.
        connection.register(
            name, pa.table({column: pieces.to_arrow(source[column]) for column in source.columns})
        )
        return
    time, (start, end) = pieces.time_column(name), source.window
    rows = _stored(connection, name, source).filter(f"{time} >= {start} and {time} < {end}")
    for owner in source.dtypes[name].keys() & OWNERS if source.processes is not None else ():
        rows = rows.filter(f"{owner} in ({', '.join(map(str, [-1, *(source.processes or [])]))})")
    rows.create_view(name)


def _stored(connection: duckdb.DuckDBPyConnection, name: str, index: Index) -> duckdb.DuckDBPyRelation:
    """The files that touch the window, each with the constant columns that it lacks."""
    alike = defaultdict(list)
    for each in index.touching(name, index.window):
        alike[tuple(each.constants.items())].append(glob.escape(str(index.store.file(*each[:3]))))
    parts = []
    for pairs, files in alike.items():
        constants = dict(pairs)
        columns = [
            duckdb.ConstantExpression(constants[key])
            .cast(duckdb.sqltype(_TYPES[column.dtype.lower()]))
            .alias(key)
            if key in constants
            else duckdb.ColumnExpression(key)
            for key, column in FRAMES[name].columns.items()
        ]
        parts.append(connection.read_parquet(files, hive_partitioning=False).select(*columns))
    # In pairs, since DuckDB limits a query's depth.
    while len(parts) > 1:
        parts = [functools.reduce(type(parts[0]).union, parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return parts[0]


def _fetch(reader: Any) -> pd.DataFrame:
    batches, nbytes = [], 0
    for batch in reader:
        batches.append(batch)
        nbytes += batch.nbytes
        # What is fetched so far is counted as taken. pandas' copy of it is still to come.
        memory.check("The query's result", 2 * nbytes, "Have it give fewer rows or columns.")
    table = pa.Table.from_batches(batches, reader.schema)
    columns = {}
    for place, column in enumerate(table.columns):
        if pa.types.is_decimal(column.type):
            # A sum of integers has 128 bits.
            try:
                column = column.cast(pa.float64() if column.type.scale else pa.int64())
            except pa.ArrowInvalid:
                column = column.cast(pa.float64())
        nullable = column.null_count or pa.types.is_string(column.type)
        columns[place] = column.to_pandas(types_mapper=NULLABLE.get if nullable else None)
    return pd.DataFrame(columns, copy=False).set_axis(table.column_names, axis=1)

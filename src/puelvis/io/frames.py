"""Takes a table from any DataFrame library: pandas, polars, Arrow, DuckDB and others."""

from typing import Any

import pandas as pd
import pyarrow

from puelvis.core.errors import InputError

# Left to itself, Arrow would turn whole numbers with a blank into floats, which lose digits.
_WHOLE_NUMBERS = {
    pyarrow.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
    for name in (f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64))
}


def is_frame(value: object) -> bool:
    import narwhals as nw

    wrapped = nw.from_native(value, pass_through=True)
    is_batches = isinstance(value, pyarrow.RecordBatch | pyarrow.RecordBatchReader)
    return is_batches or isinstance(wrapped, nw.DataFrame | nw.LazyFrame)


def as_pandas(frame: Any) -> pd.DataFrame:
    """Return a frame of any library as one of pandas. A lazy one is computed."""
    if isinstance(frame, pd.DataFrame):
        return frame
    import narwhals as nw

    if not is_frame(frame):
        raise InputError(
            f"The table is a {type(frame).__name__}. Give a DataFrame of pandas, polars, Arrow or "
            "DuckDB, or open a dataset's file with Dataset.load."
        )
    if isinstance(frame, pyarrow.RecordBatch | pyarrow.RecordBatchReader):
        return from_arrow(pyarrow.table(frame))
    table = nw.from_native(frame)
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    # Of polars' Python objects, such as UUIDs, Arrow would get only the addresses in memory.
    objects = {
        name: table[name].to_list() for name, kind in table.schema.items() if kind == nw.Object
    }
    return from_arrow(table.drop(*objects).to_arrow()).assign(**objects)[table.columns]


def from_arrow(table: pyarrow.Table) -> pd.DataFrame:
    return table.to_pandas(ignore_metadata=True, types_mapper=_WHOLE_NUMBERS.get)

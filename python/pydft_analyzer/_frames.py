"""Turns the extension's rows into each library's frame, and back. The libraries are imported on first use."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    from ._core import Frame

Library = Literal["pandas", "polars", "arrow"]


def to_arrow(rows: Frame) -> pa.Table:
    import pyarrow as pa

    table = pa.table(rows)
    for index, name, labels in rows.labels:
        values = pa.table(labels).column(0).cast(pa.large_string()).combine_chunks()
        keys = table.column(index).cast(pa.int32())
        chunks = [pa.DictionaryArray.from_arrays(chunk, values, safe=False) for chunk in keys.chunks]
        column = pa.chunked_array(chunks, pa.dictionary(pa.int32(), values.type))
        table = table.set_column(index, name, column)
    return table


def to_polars(rows: Frame) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(rows).with_columns(
        pl.lit(pl.DataFrame(labels).to_series()).cast(pl.Categorical).gather(pl.nth(index)).alias(name)
        for index, name, labels in rows.labels
    )


def to_pandas(rows: Frame) -> pd.DataFrame:
    from concurrent.futures import ThreadPoolExecutor

    import pandas as pd
    import pyarrow as pa

    table = pa.table(rows)
    labels = {index: pa.table(labels).column(0) for index, _, labels in rows.labels}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        each = pool.map if table.num_rows > 100_000 else map
        columns = each(_pandas_column, table.columns, map(labels.get, range(table.num_columns)))
        return pd.DataFrame(dict(zip(table.column_names, columns, strict=True)), copy=False)


def _pandas_column(column: pa.ChunkedArray, labels: pa.ChunkedArray | None) -> Any:
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    def joined(chunks: pa.ChunkedArray) -> Any:
        # Always a copy, as Pandas expects to own its arrays and to write to them.
        return np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks.chunks or [chunks]])

    if labels is not None:
        categories = pd.Index(labels.cast(pa.large_string()).to_pandas()).rename(None)
        return pd.Categorical.from_codes(joined(column.fill_null(-1)), categories, validate=False)
    if pa.types.is_string_view(column.type):
        return pd.arrays.ArrowStringArray(column.cast(pa.large_string()))
    is_boolean = pa.types.is_boolean(column.type)
    if column.null_count and (is_boolean or pa.types.is_integer(column.type)):
        # NumPy would make floats of these, which cannot hold a time in nanoseconds.
        masked = pd.arrays.BooleanArray if is_boolean else pd.arrays.IntegerArray
        return masked(joined(column.fill_null(False if is_boolean else 0)), joined(column.is_null()))
    if is_boolean or pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return joined(column)
    if pa.types.is_nested(column.type):
        return pd.arrays.ArrowExtensionArray(column)
    return column.to_pandas().copy()


CONVERTERS: dict[str, Callable[[Frame], Any]] = {"pandas": to_pandas, "polars": to_polars, "arrow": to_arrow}


def with_index(frame: Any, columns: Sequence[str]) -> Any:
    """Makes some columns the index, in the one library that has indexes."""
    return frame.set_index(list(columns)) if hasattr(frame, "set_index") else frame


def as_stream(name: str, frame: Any) -> Any:
    """Something with `__arrow_c_stream__` for a frame of the caller's."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas is not None and isinstance(frame, pandas.Series | pandas.DataFrame):
        import pyarrow as pa

        # A named index holds data, such as the keys of a groupby. Any other only numbers the rows.
        named = [level for level in frame.index.names if level is not None]
        frame = pandas.DataFrame(frame)
        named = [level for level in named if level not in frame.columns]
        return pa.Table.from_pandas(frame.reset_index(named) if named else frame, preserve_index=False)
    if polars is not None and isinstance(frame, polars.LazyFrame):
        return frame.collect()
    if polars is not None and isinstance(frame, polars.Series):
        return frame.to_frame()
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(f"{name} is a {type(frame).__name__}, not a Pandas, Polars or Arrow frame")
    return frame

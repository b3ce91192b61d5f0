"""Handing rows to pyarrow, Polars and pandas, and taking them from pandas.

Each library is imported only when it is asked for.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from freshlake._native import Rows, Schema
from freshlake.errors import InputError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


def require(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(
            f"this call needs {name}; run `pip install {name}`", name=name
        ) from None


def to_arrow(rows: Rows) -> pyarrow.Table:
    return require("pyarrow").RecordBatchReader.from_stream(rows).read_all()


def to_polars(rows: Rows) -> polars.DataFrame:
    return require("polars").DataFrame(rows)


def to_pandas(rows: Rows) -> pandas.DataFrame:
    # NumPy's types would turn a column of integers into floats as soon as it has a null.
    arrow_dtype = require("pandas").ArrowDtype
    return to_arrow(rows).to_pandas(types_mapper=arrow_dtype)


def as_stream(data: Any, schema: Schema | None) -> Any:
    """The same rows as an Arrow stream if they are a frame that is not rightly one already."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return _from_pandas(data, schema)

    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.LazyFrame):
        data = data.collect()
    if polars and schema and isinstance(data, polars.DataFrame):
        for name, dtype in data.schema.items():
            if dtype == polars.Object:
                raise InputError(f"column `{name}` holds Python objects; give it a type of Polars")
        dtypes = [_without_null_type(dtype) for dtype in data.dtypes]
        if dtypes != data.dtypes:
            return polars.DataFrame(list(map(polars.Series.cast, data, dtypes)))
    return data


def copies(rows: Iterable[Any]) -> Iterator[Any]:
    """Each row as it is at the moment when it is yielded."""
    return map(_copy, rows)


def _copy(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _copy(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_copy(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(_copy, value))
    # Arrays, sets and the like.
    return value.copy() if hasattr(value, "copy") else value


def _without_null_type(dtype: Any) -> Any:
    """Arrow refuses Polars' export of the type `Null`. Nulls of any other type fit every column."""
    polars = require("polars")
    if dtype == polars.Null:
        return polars.Boolean
    if isinstance(dtype, polars.List):
        return polars.List(_without_null_type(dtype.inner))
    if isinstance(dtype, polars.Array):
        return polars.Array(_without_null_type(dtype.inner), dtype.size)
    if isinstance(dtype, polars.Struct):
        return polars.Struct({name: _without_null_type(field) for name, field in dtype})
    return dtype


def _from_pandas(frame: pandas.DataFrame, schema: Schema | None) -> pyarrow.Table:
    """A named index is a column. One without a name only numbers the rows, and is left out."""
    pyarrow = require("pyarrow")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for name in set(frame.index.names) & set(frame.columns):
        if frame.index.get_level_values(name).tolist() != frame[name].tolist():
            raise InputError(f"the index and a column are both named `{name}`; drop one of them")
    if levels:
        frame = frame.reset_index(level=levels)

    names = [str(name) for name in frame.columns]
    columns = [_column_from_pandas(str(name), series, schema) for name, series in frame.items()]
    return pyarrow.Table.from_arrays(columns, names=names)


def _column_from_pandas(name: str, series: pandas.Series, schema: Schema | None) -> pyarrow.Array:
    pyarrow = require("pyarrow")
    column_type = schema.types.get(name) if schema else None

    # pyarrow would guess a type from the objects, and cannot tell a map from a struct or a variant.
    has_objects = series.dtype == object and column_type not in (None, "string")
    # A string stays a string in a variant, whichever type pandas holds it in.
    has_plain_variants = column_type == "variant" and not _is_arrow_struct(series)
    if schema and (has_objects or has_plain_variants):
        cells = zip(series.tolist(), series.isna(), strict=True)
        rows = [{name: None if is_missing else value} for value, is_missing in cells]
        column = pyarrow.schema([pyarrow.schema(schema).field(name)])
        return to_arrow(Rows._convert(rows, column)).column(0)

    try:
        return pyarrow.array(series, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"column `{name}` cannot be converted to Arrow: {error}") from error


def _is_arrow_struct(series: pandas.Series) -> bool:
    """`to_pandas` gives a variant as such a struct, or as an extension type over one."""
    arrow_type = getattr(series.dtype, "pyarrow_dtype", None)
    storage_type = getattr(arrow_type, "storage_type", arrow_type)
    return storage_type is not None and bool(require("pyarrow").types.is_struct(storage_type))

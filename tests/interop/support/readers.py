"""Four ways to read a Delta table, behind one signature: ours, deltalake, DuckDB and Polars."""

import operator
import os
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol

import duckdb
import polars as pl
import pyarrow as pa
from deltalake import DeltaTable

Row = dict[str, Any]

# A deduplicate table keeps each row's offset in a real column, which outside readers return.
OFFSET_COLUMN = "_REALTIME_OFFSET"
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "IS": lambda left, _: left.is_null(),
    "IS NOT": lambda left, _: left.is_not_null(),
}


@dataclass(frozen=True)
class Where:
    """One comparison, which each reader gets in the form that it pushes down."""

    column: str
    op: str
    value: object

    def __str__(self) -> str:
        return f"{self.column} {self.op} {literal(self.value)}"


def literal(value: object) -> str:
    """`value` as SQL that all three SQL dialects read alike."""
    match value:
        case None:
            return "NULL"
        case bool() | int():
            return str(value)
        case float():
            return f"CAST('{value!r}' AS DOUBLE)"
        case Decimal():
            scale = len(f"{value:f}".partition(".")[2])
            return f"CAST('{value:f}' AS DECIMAL(38, {scale}))"
        case datetime() | date():
            return f"'{value.isoformat()}'"
        case str():
            return "'" + value.replace("'", "''") + "'"
    raise TypeError(f"no SQL literal for {value!r}")


class Reader(Protocol):
    def __call__(
        self, table: Path, *, version: int | None = None, where: Where | None = None
    ) -> pa.Table: ...


def ours(binary: Path) -> Reader:
    def read(table: Path, *, version: int | None = None, where: Where | None = None) -> pa.Table:
        command = [os.fspath(binary), "scan", os.fspath(table), "--output", "arrow"]
        if version is not None:
            command += ["--version", str(version)]
        if where is not None:
            command += ["--where", str(where)]

        done = subprocess.run(command, capture_output=True, check=False, timeout=300)
        assert done.returncode == 0, done.stderr.decode()
        return pa.ipc.open_stream(done.stdout).read_all()

    return read


def deltalake(table: Path, *, version: int | None = None, where: Where | None = None) -> pa.Table:
    # Unlike `to_pyarrow_table`, `scan` knows deletion vectors.
    predicate = None if where is None else str(where)
    return pa.table(DeltaTable(table, version=version).scan(predicate=predicate))


@cache
def duckdb_connection() -> duckdb.DuckDBPyConnection:
    """A connection with the Delta extension from its Python package, which downloads nothing."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    folder = files("duckdb_extension_delta") / "extensions" / f"v{duckdb.__version__}"
    connection.execute(f"LOAD {literal(str(folder / 'delta.duckdb_extension'))}")
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def duck(table: Path, *, version: int | None = None, where: Where | None = None) -> pa.Table:
    at = "" if version is None else f", version = {version}"
    query = f"SELECT * FROM delta_scan({literal(str(table))}{at}) WHERE {where or 'true'}"
    return duckdb_connection().execute(query).to_arrow_table()


def polars(table: Path, *, version: int | None = None, where: Where | None = None) -> pa.Table:
    frame = pl.scan_delta(str(table), version=version)
    if where is not None:
        frame = frame.filter(OPERATORS[where.op](pl.col(where.column), where.value))
    return frame.collect().to_arrow()


OUTSIDE: dict[str, Reader] = {"deltalake": deltalake, "duckdb": duck, "polars": polars}
NAMES = ("freshlake", *OUTSIDE)


def named(name: str, binary: Path) -> Reader:
    return ours(binary) if name == "freshlake" else OUTSIDE[name]


def rows(table: pa.Table, by: str = "id") -> list[Row]:
    """The rows as Python values, without offsets, sorted by a column that has no nulls."""
    shown = table.select([name for name in table.column_names if name != OFFSET_COLUMN])
    return sorted(shown.to_pylist(), key=operator.itemgetter(by))


def assert_all_read(
    binary: Path,
    table: Path,
    expected: list[Row],
    *,
    by: str = "id",
    version: int | None = None,
    where: Where | None = None,
    names: Iterable[str] = NAMES,
) -> None:
    """Every reader gives exactly the `expected` rows, in any order."""
    wanted = sorted(expected, key=operator.itemgetter(by))
    for name in names:
        found = rows(named(name, binary)(table, version=version, where=where), by)
        if found != wanted:
            extra = [row for row in found if row not in wanted][:5]
            missing = [row for row in wanted if row not in found][:5]
            raise AssertionError(
                f"{name} read {len(found)} rows for {len(wanted)} ({version=}, {where=}): "
                f"{extra=}, {missing=}"
            )

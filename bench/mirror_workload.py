"""The tables and changes of the `mirror` extras. PostgreSQL generates the rows itself."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

TRANSACTION_ROWS = 1000
MANY_TABLES = [f"orders_{number}" for number in range(200)]


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # PostgreSQL and DuckDB both know it by this name.
    value: str  # An expression of the row's number, `n`.


ORDERS = [
    Column("id", "bigint", "n"),
    Column("customer", "integer", "abs(hashint8(n) % 100000)"),
    Column("status", "text", "(ARRAY['new', 'paid', 'shipped', 'returned'])[1 + n % 4]"),
    Column("amount", "numeric(12, 2)", "abs(hashint8(-n) % 1000000) / 100.0"),
    Column("is_gift", "boolean", "n % 7 = 0"),
    Column("updated", "timestamptz", "to_timestamp(1700000000 + n)"),
    Column("note", "text", "CASE WHEN n % 10 > 0 THEN md5(n::text) END"),
    # The number of the last transaction that updated the row, from 1.
    Column("revision", "integer", "0"),
]
EVENTS = [
    Column("id", "bigint", "n"),
    Column("reading", "integer", "hashint8(n)"),
]


def columns_of(table: str) -> list[Column]:
    return EVENTS if table == "events" else ORDERS


def create(table: str) -> str:
    columns = ", ".join(f"{column.name} {column.kind}" for column in columns_of(table))
    return f"CREATE TABLE {table} ({columns})"


def add_key(table: str) -> str:
    return f"ALTER TABLE {table} ADD PRIMARY KEY (id)"


def insert(table: str, rows: int) -> str:
    values = ", ".join(column.value for column in columns_of(table))
    return f"INSERT INTO {table} SELECT {values} FROM generate_series(1::bigint, {rows}) AS n"


def load(table: str, rows: int) -> list[str]:
    """Freezing spares the first reader the work of marking each row as committed."""
    return [create(table), insert(table, rows), add_key(table), f"VACUUM (FREEZE, ANALYZE) {table}"]


def update(table: str, ids: list[int], revision: int) -> str:
    listed = ",".join(map(str, ids))
    return f"""
        UPDATE {table}
        SET status = 'changed', amount = amount + 1, updated = updated + interval '1 day',
            revision = {revision}
        WHERE id = ANY ('{{{listed}}}'::bigint[])
    """


def updates(tables: list[str], rows: int, rounds: int, each: int) -> Iterator[str]:
    """In each round, a transaction for each table that updates `each` random rows of its `rows`."""
    generator = random.Random(1)
    for revision in range(1, rounds + 1):
        for table in tables:
            yield update(table, generator.sample(range(1, rows + 1), each), revision)

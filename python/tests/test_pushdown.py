"""A filter that Polars or DuckDB pushes down keeps the same rows as filtering afterwards."""

import operator
import random
from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from delta_types import SCALARS, exact

import freshlake

COLUMNS = {f"c{number}": case for number, case in enumerate(SCALARS)}
SCHEMA = pa.schema({"id": pa.int64()} | {name: case.arrow for name, case in COLUMNS.items()})
POLARS_SCHEMA = pl.DataFrame(SCHEMA.empty_table()).schema
COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
SQL_TYPES = {
    "byte": "tinyint",
    "binary": "blob",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}
SEEDS = range(4)
QUERIES = 50


def random_rows(rng, ids):
    """Each column has one or two values, so that statistics can rule the rows out."""
    pools = {name: rng.choices(case.values, k=rng.randint(1, 2)) for name, case in COLUMNS.items()}
    return [{"id": key} | {name: rng.choice(pool) for name, pool in pools.items()} for key in ids]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A view of files, replaced rows and uncommitted rows, and the rows that it must have."""
    rng = random.Random(0)
    table = freshlake.Table.create(tmp_path_factory.mktemp("pushdown"), SCHEMA, key="id", buckets=1)
    latest = {}
    with table.writer(manual_commits=True) as writer:
        for number in range(8):
            rows = random_rows(rng, range(number * 6, number * 6 + 7))
            latest |= {row["id"]: row for row in rows}
            writer.write(rows)
            if number < 6:
                writer.commit()
        yield writer.view(), pa.Table.from_pylist(list(latest.values()), SCHEMA)


def random_constant(rng, name):
    """Mostly a value of the column's own type, and at times a number of another."""
    dtype = POLARS_SCHEMA[name]
    if (dtype.is_integer() or dtype.is_float()) and rng.random() < 0.3:
        return pl.lit(rng.choice([0, 1, -1, 200, 2**40, 0.1, 1.5, -0.0, float("nan")]))
    if dtype == pl.Decimal(5, 2) and rng.random() < 0.5:
        return pl.lit(Decimal(rng.choice(["0", "0.0", "0.010", "0.005", "1000", "-0.5"])))
    return pl.lit(rng.choice(COLUMNS[name].values), dtype)


def random_polars_test(rng):
    name = rng.choice(list(COLUMNS))
    column = pl.col(name)
    compare = rng.choice(list(COMPARISONS.values()))
    constant = random_constant(rng, name)
    values = rng.choices(COLUMNS[name].values, k=rng.randint(0, 3))
    listed = pl.Series(values, dtype=POLARS_SCHEMA[name]).implode()
    closed = rng.choice(["both", "left", "right", "none"])
    return rng.choice(
        [
            compare(column, constant),
            compare(column, constant),
            compare(constant, column),
            column.is_in(listed),
            column.is_in(listed, nulls_equal=True),
            column.is_between(constant, random_constant(rng, name), closed),
            column.is_null(),
            column.is_not_null(),
            column.eq_missing(constant),
            rng.choice([pl.col("c0"), pl.col("id") % 3 == 0, pl.col("c1") < pl.col("c2")]),
            compare(pl.col("id"), rng.randrange(50)),
        ]
    )


def random_polars_filter(rng, depth):
    if depth == 0:
        return random_polars_test(rng)
    left = random_polars_filter(rng, depth - 1)
    right = random_polars_filter(rng, rng.randrange(depth))
    return rng.choice([left & right, left & right, left | right, ~left, ~left, left ^ right])


def random_sql_constant(rng, case):
    value = rng.choice(case.values)
    match value:
        case None:
            return "null"
        case str():
            text = value.replace("'", "''").replace("\0", "' || chr(0) || '")
        case bytes():
            text = "".join(f"\\x{byte:02x}" for byte in value)
        case Decimal():
            text = format(value, "f")
        case datetime() | date():
            text = value.isoformat()
        case _:
            text = repr(value)
    return f"cast('{text}' as {SQL_TYPES.get(case.delta, case.delta)})"


def random_sql_filter(rng, depth):
    if depth > 0:
        left = random_sql_filter(rng, depth - 1)
        right = random_sql_filter(rng, rng.randrange(depth))
        return rng.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})"])

    name, case = rng.choice(list(COLUMNS.items()))
    first, second = (random_sql_constant(rng, case) for _ in range(2))
    comparison = rng.choice(list(COMPARISONS))
    tests = [
        f"{name} = {first}",
        f"{name} in ({first}, {second})",
        f"{name} not in ({first}, {second})",
        f"{name} is {rng.choice(['null', 'not null'])}",
        f"id {comparison} {rng.randrange(50)}",
    ]
    # DuckDB hands any Polars frame `x <= NaN` as `true`, which wrongly keeps the nulls.
    if "'nan'" not in first + second:
        tests += [
            f"{name} {comparison} {first}",
            f"{first} {comparison} {name}",
            f"{name} between {first} and {second}",
            f"({name} = {first} or {name} {comparison} {second})",
        ]
    return f"({rng.choice(tests)})"


def assert_same_rows(actual, expected, limit, query):
    """Row order is unspecified, so a limit may keep any of the rows."""
    expected = {row["id"]: exact(row) for row in expected.to_pylist()}
    actual = actual.to_pylist()
    size = len(expected) if limit is None else min(limit, len(expected))
    assert len(actual) == len({row["id"] for row in actual}) == size, query
    assert [exact(row) for row in actual] == [expected.get(row["id"]) for row in actual], query


def assert_some_pruned(scans):
    """Otherwise the test would pass with no filter pushed down at all."""
    assert sum(scan.stats().files_pruned > 0 for scan in scans) >= QUERIES // 10


@pytest.mark.parametrize("seed", SEEDS)
def test_polars(data, seed):
    view, rows = data
    rng = random.Random(seed)
    scans = []
    lazy = view.lazy(on_scan=scans.append)
    eager = pl.DataFrame(rows)

    for _ in range(QUERIES):
        predicate = random_polars_filter(rng, rng.randrange(3))
        columns = ["id", *rng.sample(list(COLUMNS), rng.randrange(3))]
        limit = rng.choice([None, None, None, 1, 10])

        query = lazy.filter(predicate).select(columns)
        actual = (query if limit is None else query.head(limit)).collect()
        expected = eager.filter(predicate).select(columns)
        assert_same_rows(actual.to_arrow(), expected.to_arrow(), limit, str(predicate))
    assert_some_pruned(scans)


@pytest.mark.parametrize("seed", SEEDS)
def test_duckdb(data, seed):
    view, rows = data
    rng = random.Random(seed)
    scans = []

    with duckdb.connect() as pushing, duckdb.connect() as plain:
        # In a zone with an offset, DuckDB hands over wrong filters for the years 1 and 9999.
        pushing.execute(f"set TimeZone = '{['UTC', 'Etc/UTC'][seed % 2]}'")
        pushing.register("t", view.lazy(on_scan=scans.append))
        plain.from_arrow(rows).create("t")
        plain.execute("pragma disable_optimizer")

        for _ in range(QUERIES):
            columns = ", ".join(["id", *rng.sample(list(COLUMNS), rng.randrange(3))])
            query = f"select {columns} from t where {random_sql_filter(rng, rng.randrange(3))}"
            limit = rng.choice([None, None, None, 1, 10])

            actual = pushing.sql(query if limit is None else f"{query} limit {limit}")
            expected = plain.sql(query).to_arrow_table()
            assert_same_rows(actual.to_arrow_table().cast(expected.schema), expected, limit, query)
    assert_some_pruned(scans)

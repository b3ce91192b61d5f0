"""Polars and DuckDB query a view, and their filters spare it from reading files."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from delta_types import UTC

import freshlake

FILES = 5


def sql(frame, query, time_zone="UTC"):
    with duckdb.connect() as connection:
        connection.execute(f"set TimeZone = '{time_zone}'")
        connection.register("t", frame)
        return connection.sql(query).fetchall()


def assert_both_engines_see(view, expected):
    frame = view.lazy()
    query = frame.filter(pl.col("id") > 1).select("id", "status").sort("id")
    assert query.collect().rows() == expected
    assert sql(frame, "select id, status from t where id > 1 order by id") == expected


def test_uncommitted_upserts_and_deletes_are_seen(orders):
    with orders.writer(manual_commits=True) as writer:
        writer.write([{"id": 3, "status": "new"}, {"id": 4, "status": "open"}])
        writer.delete_keys([{"id": 2}])
        assert_both_engines_see(writer.view(), [(3, "new"), (4, "open")])
        assert_both_engines_see(orders.view(), [(2, "paid"), (3, None)])


def test_another_processs_rows_are_seen_through_its_log(orders, start_python, tmp_path):
    store = freshlake.LogStore(tmp_path / "log")
    script = """
        import sys, freshlake

        table = freshlake.Table.open(sys.argv[1])
        writer = table.writer(store=freshlake.LogStore(sys.argv[2]), manual_commits=True)
        writer.write([{"id": 3, "status": "new"}, {"id": 4, "status": "open"}])
        writer.delete_keys([{"id": 2}])
        print("written")
        input()
    """
    process = start_python(script, orders.location, store.folder)
    assert process.stdout.readline() == "written\n", process.stderr.read()

    expected = [(3, "new"), (4, "open")]
    assert_both_engines_see(orders.view(store=store), expected)
    assert orders.version() == 1

    process.kill()
    process.wait()
    orders.writer(store=store).close()
    assert_both_engines_see(orders.view(), expected)


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """A view of one file for each of the first days of 2024."""
    schema = "n long, small byte, x double, price decimal(5,2), name string, day date, at timestamp"
    table = freshlake.Table.create(tmp_path_factory.mktemp("days"), schema)
    for n in range(1, FILES + 1):
        row = dict.fromkeys(["n", "small", "x", "price"], n)
        row |= {"name": f"n{n}", "day": date(2024, 1, n), "at": datetime(2024, 1, n, tzinfo=UTC)}
        table.write([row, row])
    return table.view()


def assert_read(scans, files):
    [stats] = [scan.stats() for scan in scans]
    assert (stats.files_read, stats.files_pruned) == (files, FILES - files)


@pytest.mark.parametrize(
    ("predicate", "files"),
    [
        (pl.col("n") == 2, 1),
        (pl.lit(4) <= pl.col("n"), 2),
        (pl.col("small") < 3, 2),
        (pl.col("x") < 1.5, 1),
        (pl.col("price") > Decimal("4.5"), 1),
        (~(pl.col("n") > 1), 1),
        (pl.col("n").is_in([1, 5, None]), 2),
        (pl.col("n").is_between(1, 4, closed="none"), 2),
        (pl.col("n").is_null(), 0),
        ((pl.col("n") == 1) | (pl.col("name") == "n3"), 2),
        ((pl.col("n") > 3) & pl.col("name").str.starts_with("n"), 2),
        (pl.col("day") >= date(2024, 1, 4), 2),
        (pl.col("at") > datetime(2024, 1, 4, 12, tzinfo=UTC), 1),
    ],
    ids=str,
)
def test_polars_prunes_files(days, predicate, files):
    scans = []
    assert days.lazy(on_scan=scans.append).filter(predicate).collect().height == 2 * files
    assert_read(scans, files)


@pytest.mark.parametrize(
    ("condition", "files"),
    [
        ("n = 2", 1),
        ("small < 3", 2),
        ("x < 1.5", 1),
        ("n in (1, 5)", 2),
        ("n between 2 and 3", 2),
        ("name = 'n3'", 1),
        ("day >= date '2024-01-04'", 2),
    ],
)
def test_duckdb_prunes_files(days, condition, files):
    scans = []
    frame = days.lazy(on_scan=scans.append)
    assert sql(frame, f"select count(*) from t where {condition}") == [(2 * files,)]
    assert_read(scans, files)


@pytest.mark.parametrize("time_zone", ["UTC", "Etc/UTC", "Asia/Tokyo"])
def test_duckdb_filters_timestamps_in_any_time_zone(days, time_zone):
    scans = []
    query = (
        """select n from t where "at" between '2024-01-03 20:00:00Z' and '2024-01-04 03:00:00Z'"""
    )
    assert sql(days.lazy(on_scan=scans.append), query, time_zone) == [(4,), (4,)]
    assert_read(scans, 1)


def test_a_scan_has_only_the_columns_that_the_query_needs(days):
    scans = []
    days.lazy(on_scan=scans.append).filter(pl.col("n") == 1).select("name").collect()
    assert [sorted(scan.schema.names) for scan in scans] == [["n", "name"]]


def test_rows_are_counted_and_limited(days):
    frame = days.lazy()
    assert frame.select(pl.len()).collect().item() == 2 * FILES
    assert [frame.head(n).collect().height for n in (0, 3, 99)] == [0, 3, 2 * FILES]
    assert len(sql(frame, "select n from t limit 3")) == 3


def test_a_limit_before_a_filter_applies_first(create):
    table = create("n long")
    table.write({"n": n} for n in range(10))
    frame = table.view().lazy()
    assert frame.head(4).filter(pl.col("n") > 2).collect().rows() == [(3,)]


def test_a_filter_too_deep_for_the_engine_is_left_to_polars(days):
    predicate = pl.col("n") == 1
    for n in range(100, 140):
        predicate = (predicate | (pl.col("n") == n)) & (pl.col("x") != n)
    assert days.lazy().filter(predicate).collect()["n"].to_list() == [1, 1]


def test_a_name_that_sql_would_have_to_quote_is_filtered(create):
    table = create(pl.DataFrame(schema={"a.b": pl.Int64, "it's": pl.String}))
    table.write([{"a.b": 1, "it's": "x"}, {"a.b": 2, "it's": "y"}])
    query = table.view().lazy().filter(pl.col("a.b") == 2).select("it's")
    assert query.collect().rows() == [("y",)]


def test_an_empty_table_keeps_its_columns(create):
    frame = create("n long").view().lazy().filter(pl.col("n") > 0).collect()
    assert (frame.height, frame.schema) == (0, {"n": pl.Int64})

"""Ordinary Python habits that must neither change a row nor hang."""

import itertools
import warnings
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import freshlake
from freshlake import InputError, col


def column(table, name):
    return [row[name] for row in table.view().scan().to_dicts()]


def test_a_generator_may_reuse_its_dict_and_its_list(create):
    def rows():
        row = {"items": []}
        for number in range(3):
            row["id"] = number
            row["items"][:] = [number]
            yield row

    table = create("id long, items array<long>")
    table.write(rows())
    assert table.view().scan().to_dicts() == [{"id": n, "items": [n]} for n in range(3)]


def test_a_fraction_in_a_list_does_not_blur_large_integers(create):
    table = create("id long")
    table.write([{"id": 2**60 + n} for n in (0, 1, 100)])
    for fraction in (0.5, 1 / 3):
        assert table.view().scan(col("id").is_in([2**60, fraction])).count() == 1


@pytest.mark.parametrize("kind", ["float", "double", "decimal(9,2)"])
def test_a_float_constant_means_what_it_does_in_sql(create, kind):
    table = create(f"x {kind}")
    table.write([{"x": 0.1}, {"x": -0.1}])
    view = table.view()
    assert view.scan(col("x") == 0.1).count() == view.scan(col("x") == -0.1).count() == 1
    assert view.scan(col("x") > 0.1).count() == 0


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("double", Decimal("1e400")),
        ("double", Decimal("1e-400")),
        ("double", Decimal(2**53 + 1)),
        ("float", 1e-300),
        ("decimal(20,0)", float(2**53 + 1)),
        ("variant", Decimal("0." + "1" * 43)),
        ("long", pd.NA),
    ],
)
def test_a_number_that_would_change_is_refused(create, kind, value):
    with pytest.raises(InputError, match="`x`"):
        create(f"x {kind}").write([{"x": value}])


def test_a_whole_decimal_fits_a_long(create):
    table = create("x long")
    table.write([{"x": Decimal(2**53 + 1)}])
    assert column(table, "x") == [2**53 + 1]


@pytest.mark.parametrize("dtype", [object, "string"])
def test_a_pandas_string_stays_a_string_in_a_variant(create, dtype):
    table = create("v variant")
    table.write(pd.DataFrame({"v": pd.Series(["123", "true"], dtype=dtype)}))
    assert column(table, "v") == ["123", "true"]


@pytest.mark.parametrize(
    ("kind", "frame", "cause"),
    [
        ("binary", pl.DataFrame({"x": pl.Series([object()], dtype=pl.Object)}), "objects"),
        ("long", pd.DataFrame({"x": pd.period_range("2024-01", periods=1, freq="M")}), "period"),
        ("long", pd.DataFrame({"x": [1]}, index=pd.Index([2], name="x")), "index"),
        ("timestamp", pd.DataFrame({"x": pd.to_datetime(["2024-01-01"])}), "no zone"),
        ("long", pa.table({"other": pa.array([], pa.int64())}), "no column `other`"),
    ],
)
def test_a_frame_that_would_be_misread_is_refused(create, kind, frame, cause):
    with pytest.raises(InputError, match=cause):
        create(f"x {kind}").write(frame, overwrite=True)


def test_a_bad_row_is_counted_from_the_start_of_the_write(create):
    with pytest.raises(InputError, match="row 9000"):
        create("x long not null").write([{"x": 1}] * 9000 + [{"x": None}])


def test_two_columns_of_one_name_make_no_dict(orders):
    with pytest.raises(InputError, match="`x`"):
        orders.view().scan(select="id AS x, amount AS x").to_dicts()


def test_duckdb_cannot_filter_by_a_time_that_comes_twice(create):
    table = create("hour long, at timestamp")
    table.write({"hour": n, "at": datetime(2024, 10, 27, n, 30, tzinfo=UTC)} for n in (0, 1))

    def hours_in(zone):
        with duckdb.connect() as connection:
            connection.sql(f"SET TimeZone = '{zone}'")
            connection.register("t", table.view().lazy())
            query = """SELECT hour FROM t WHERE "at" = '2024-10-27 01:30:00+00'"""
            return connection.sql(query).fetchall()

    with pytest.raises(duckdb.Error, match="comes twice"):
        hours_in("Europe/Berlin")
    assert hours_in("UTC") == [(1,)]


def test_bad_rows_can_go_to_another_table(create, tmp_path):
    (tmp_path / "in.csv").write_text("id\n1\nx\n")
    dead_letters = create("line long")
    keep = lambda row: dead_letters.write([{"line": row.line}])  # noqa: E731
    assert freshlake.ingest(create("id long"), tmp_path / "in.csv", on_bad_row=keep).rows == 1
    assert column(dead_letters, "line") == [3]


def test_a_signal_handler_can_close_a_busy_writer(create, run_python):
    script = """
        import os, signal, sys, threading
        import pyarrow as pa
        import freshlake

        writer = freshlake.Table.open(sys.argv[1]).writer(manual_commits=True)
        writer.write(pa.table({"id": range(2_000_000)}))
        signal.signal(signal.SIGTERM, lambda *_: print("closed at", writer.close()))
        timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM))
        timer.start()
        writer.commit()
        timer.join()
        print("closed at", writer.close())
    """
    assert run_python(script, create("id long", key="id").location) == ["closed at 1"] * 2


def test_rows_are_not_dropped_in_silence(orders):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(SystemExit), orders.writer(manual_commits=True) as writer:
            writer.write([{"id": 9}])
            raise SystemExit(0)
        with orders.stage() as staging:
            staging.write([{"id": 9}])

    first, second = (str(warning.message) for warning in caught)
    assert "was left by SystemExit" in first
    assert "without finish()" in second


def test_a_store_inside_the_table_is_refused_however_it_is_spelt(orders, tmp_path):
    (tmp_path / "link").symlink_to(orders.location)
    table = freshlake.Table.open(f"file://{orders.location}")
    with pytest.raises(InputError, match="inside the table"):
        table.writer(store=freshlake.LogStore(tmp_path / "link/log"))


def test_a_list_past_the_limit_is_refused_before_it_is_read_whole():
    with pytest.raises(InputError, match="fewer than 1048576"):
        col("id").is_in(itertools.count())

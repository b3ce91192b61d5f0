"""A value converts exactly, or the whole write is refused."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from delta_types import UTC, exact

import freshlake

NOON = datetime(2024, 1, 1, 12)
SOURCES = {
    "dicts": lambda value: [{"cell": value}],
    "pyarrow": lambda value: pa.table({"cell": [value]}),
    "polars": lambda value: pl.DataFrame(pa.table({"cell": [value]})),
    "pandas": lambda value: pd.DataFrame({"cell": [value]}),
}


def assert_refused(table, data, match="cell"):
    with table.writer(manual_commits=True) as writer:
        with pytest.raises(freshlake.InputError, match=match):
            writer.write(data)
        assert writer.view().scan().count() == 0


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("short", 5, 5),
        ("long", 5.0, 5),
        ("long", Decimal("5.00"), 5),
        ("double", 2**53, 2.0**53),
        ("float", 0.5, 0.5),
        ("decimal(5,2)", 7, Decimal("7.00")),
        ("decimal(5,2)", Decimal("1.500"), Decimal("1.50")),
        (
            "timestamp",
            NOON.replace(tzinfo=timezone(timedelta(hours=2))),
            datetime(2024, 1, 1, 10, tzinfo=UTC),
        ),
        ("array<byte>", [1, 2], [1, 2]),
        ("struct<a byte, b string>", {"b": "x", "a": 1}, {"a": 1, "b": "x"}),
        ("date", None, None),
        ("variant", None, None),
        ("map<string, long>", None, None),
        ("array<date>", [], []),
        ("struct<a array<date>, b long>", {"a": [None], "b": None}, {"a": [None], "b": None}),
    ],
)
def test_a_value_that_fits_is_converted(create, source, kind, value, expected):
    table = create(f"cell {kind}")
    table.write(SOURCES[source](value))
    assert exact(table.view().scan().to_dicts()) == exact([{"cell": expected}])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("byte", 128),
        ("short", -(2**15) - 1),
        ("integer", 2**31),
        ("long", 5.5),
        ("long", float("inf")),
        ("long", "five"),
        ("long", True),
        ("boolean", 2),
        ("double", 2**53 + 1),
        ("float", 1e300),
        ("decimal(5,2)", Decimal("0.001")),
        ("decimal(5,2)", Decimal(1000)),
        ("string", 5),
        ("string", b"\xff"),
        ("date", NOON),
        ("timestamp", NOON),
        ("timestamp_ntz", NOON.replace(tzinfo=UTC)),
        ("array<byte>", [1, 128]),
        ("array<string>", "abc"),
        ("long not null", None),
    ],
)
def test_a_value_that_does_not_fit_is_refused(create, source, kind, value):
    assert_refused(create(f"cell {kind}"), SOURCES[source](value))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("long", 2**63),
        ("long", 10**100),
        ("long", float("nan")),
        ("decimal(38,0)", Decimal("1E+38")),
        ("decimal(5,2)", Decimal("NaN")),
        ("string", "\ud800"),
        ("binary", object()),
        ("map<string, long>", {None: 1}),
        ("map<string, long>", [("a", 1, 2)]),
        ("timestamp_ntz", pd.Timestamp("2024-01-01 00:00:00.000000001")),
    ],
    ids=lambda argument: ascii(argument)[:20] if type(argument) is not object else "object",
)
def test_a_python_value_that_no_column_holds_is_refused(create, kind, value):
    assert_refused(create(f"cell {kind}"), [{"cell": value}])


def test_nanoseconds_are_taken_only_if_they_are_whole_microseconds(create):
    table = create("cell timestamp_ntz")
    assert_refused(table, pa.table({"cell": pa.array([1001], pa.timestamp("ns"))}))

    table.write(pa.table({"cell": pa.array([1000], pa.timestamp("ns"))}))
    assert table.view().scan().to_dicts() == [{"cell": datetime(1970, 1, 1, 0, 0, 0, 1)}]


@pytest.mark.parametrize("source", SOURCES)
def test_an_unknown_column_is_refused(create, source):
    assert_refused(create("other long"), SOURCES[source](1))


def test_a_null_key_is_refused(create):
    assert_refused(create("cell long", key="cell"), [{"cell": None}])


def test_a_late_bad_row_takes_the_earlier_ones_with_it(create):
    rows = ({"cell": number} for number in range(2**15 + 1))
    assert_refused(create("cell short"), rows)


def test_an_exception_of_the_input_passes_through_and_writes_nothing(create):
    def rows():
        yield {"id": 1}
        raise ZeroDivisionError

    with create("id long").writer() as writer:
        with pytest.raises(ZeroDivisionError):
            writer.write(rows())
        assert writer.view().scan().count() == 0


@pytest.mark.parametrize("data", [5, "id", {"id": 1}, [(1,)], None], ids=repr)
def test_what_is_not_rows_is_refused(create, data):
    with pytest.raises((TypeError, freshlake.InputError)):
        create("id long").write(data)


def test_a_dict_may_leave_out_columns_and_give_a_map_as_pairs(create):
    table = create("day date, tags map<string, long>")
    table.write([{"tags": [("a", 1)]}, {"day": date.max}])
    assert table.view().scan().to_dicts() == [
        {"day": None, "tags": {"a": 1}},
        {"day": date.max, "tags": None},
    ]


def test_numpy_scalars_count_as_their_values(create):
    table = create("n long, x double, flag boolean")
    table.write([{"n": np.int32(1), "x": np.float32(0.5), "flag": np.True_}])
    assert exact(table.view().scan().to_dicts()) == exact([{"n": 1, "x": 0.5, "flag": True}])


@pytest.mark.parametrize("source", SOURCES)
def test_an_unknown_field_of_a_struct_is_refused(create, source):
    assert_refused(
        create("cell struct<a long>"), SOURCES[source]({"a": 1, "extra": 2}), "cell.*extra"
    )

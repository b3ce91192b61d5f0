"""Parquet files in the forms that other engines write give the right values, or a refusal."""

import io
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from support import readers
from support.delta_log import add_action, commit, entries
from support.readers import Where, rows

TIMESTAMP = pa.timestamp("us", "UTC")
# How to put a value inside each kind of nested column, and that column's type.
NESTINGS = {
    "top": (lambda value: value, lambda kind: kind),
    "struct": (lambda value: {"a": value}, lambda kind: pa.struct({"a": kind})),
    "list": (lambda value: [value, None], pa.list_),
    "map": (lambda value: [("k", value)], lambda kind: pa.map_(pa.string(), kind)),
    "map-key": (lambda value: [(value, "v")], lambda kind: pa.map_(kind, pa.string())),
    "deep": (
        lambda value: [{"a": [value]}],
        lambda kind: pa.list_(pa.struct({"a": pa.list_(kind)})),
    ),
}


def nested(nesting, kind, values):
    """Rows of `id` and `x`, where `x` holds one of `values`."""
    wrap_value, wrap_type = NESTINGS[nesting]
    column = pa.array([wrap_value(value) for value in values], wrap_type(kind))
    return pa.table({"id": range(len(values)), "x": column})


def parquet(data, footer_keys=None, **options):
    """The bytes of a file that has no Arrow schema in its footer, as a Java writer's has none."""
    file = io.BytesIO()
    with pq.ParquetWriter(file, data.schema, store_schema=False, **options) as writer:
        writer.write_table(data)
        writer.add_key_value_metadata(footer_keys or {})
    return file.getvalue()


def table_of(folder, schema, *files):
    """A table of these files, with no statistics in its log."""
    table = folder / "t"
    DeltaTable.create(table, schema)
    for number, content in enumerate(files):
        (table / f"{number}.parquet").write_bytes(content)
        commit(table, add_action(table, f"{number}.parquet"))
    return table


def assert_read_and_compacted(freshlake, table, expected):
    read = readers.ours(freshlake.binary)
    assert rows(read(table)) == expected
    freshlake("compact", table)
    assert len(DeltaTable(table).file_uris()) == 1
    assert rows(read(table)) == expected
    assert rows(readers.duck(table)) == expected


@pytest.mark.parametrize("nesting", NESTINGS)
def test_int96_holds_every_year(freshlake, tmp_path, nesting):
    times = [
        datetime(1, 1, 1, tzinfo=UTC),
        datetime(2026, 1, 1, 0, 0, 0, 1, UTC),
        datetime(9999, 12, 31, 23, 59, 59, 999_999, UTC),
    ]
    data = nested(nesting, TIMESTAMP, times)
    files = [parquet(part, use_deprecated_int96_timestamps=True) for part in (data[:1], data[1:])]
    table = table_of(tmp_path, data.schema, *files)
    assert_read_and_compacted(freshlake, table, data.to_pylist())


def test_a_column_in_another_case_is_read(freshlake, tmp_path):
    data = pa.table({"id": [0, 1], "userName": ["Ann", "Cy"]})
    renamed = data.rename_columns(["id", "USERNAME"])
    table = table_of(tmp_path, data.schema, parquet(data[:1]), parquet(renamed[1:]))

    assert freshlake.scan(table, "--where", "userName = 'Cy'") == data[1:].to_pylist()
    assert freshlake.count(table, "--where", "userName IS NULL") == 0
    assert_read_and_compacted(freshlake, table, data.to_pylist())


@pytest.mark.parametrize(
    ("nesting", "path"),
    [("top", "x"), ("struct", "x.a"), ("list", "x[0]"), ("map", "x['k']")],
)
def test_a_struct_field_in_another_case_is_read(freshlake, tmp_path, nesting, path):
    def with_field(name):
        kind = pa.struct({"n": pa.int64(), name: pa.string()})
        return nested(nesting, kind, [{"n": 0, name: "Ann"}, {"n": 1, name: "Cy"}])

    data = with_field("city")
    table = table_of(tmp_path, data.schema, parquet(data[:1]), parquet(with_field("City")[1:]))

    found = freshlake.scan(table, "--columns", f"id, {path}['city'] AS city", by="id")
    assert found == [{"id": 0, "city": "Ann"}, {"id": 1, "city": "Cy"}]
    assert_read_and_compacted(freshlake, table, data.to_pylist())


SPARK_2 = {"org.apache.spark.version": "2.4.8"}
SPARK_3 = {"org.apache.spark.version": "3.5.6"}
LEGACY = SPARK_3 | {"org.apache.spark.legacyDateTime": ""}
LEGACY_INT96 = SPARK_3 | {"org.apache.spark.legacyINT96": ""}
# For each type, the last value on which the two calendars may differ, and the one after it.
DATES = [date(1582, 10, 14), date(1582, 10, 15)]
TIMES = [datetime(1899, 12, 31, 23, 59, 59, 999_999, UTC), datetime(1900, 1, 1, tzinfo=UTC)]


def calendar_rows(kind, nesting):
    """One row from before the calendars agree, and one from after."""
    if kind == "date":
        return nested(nesting, pa.date32(), DATES)
    return nested(nesting, TIMESTAMP, TIMES)


LEGACY_FILES = [
    pytest.param(LEGACY, "date", "top", id="date"),
    pytest.param(LEGACY, "date", "deep", id="nested-date"),
    pytest.param(LEGACY, "timestamp", "top", id="timestamp"),
    pytest.param(LEGACY_INT96, "int96", "top", id="int96"),
    pytest.param(LEGACY_INT96, "int96", "struct", id="nested-int96"),
    pytest.param(SPARK_2, "date", "top", id="spark-2-date"),
    pytest.param(SPARK_2, "int96", "top", id="spark-2-int96"),
]


@pytest.mark.parametrize("command", ["scan", "compact", "ingest"])
@pytest.mark.parametrize(("keys", "kind", "nesting"), LEGACY_FILES)
def test_early_values_in_the_legacy_calendar_are_refused(
    freshlake, tmp_path, keys, kind, nesting, command
):
    data = calendar_rows(kind, nesting)
    file = parquet(data, keys, use_deprecated_int96_timestamps=kind == "int96")
    if command == "ingest":
        table = table_of(tmp_path, data.schema)
        arguments = [freshlake.write("in.parquet", file)]
    else:
        table = table_of(tmp_path, data.schema, file, file)
        arguments = []

    before = entries(table)
    assert "calendar" in freshlake(command, table.name, *arguments, code=1).stderr
    assert entries(table) == before


@pytest.mark.parametrize(("keys", "kind", "nesting"), LEGACY_FILES)
def test_later_values_in_the_legacy_calendar_are_read(freshlake, tmp_path, keys, kind, nesting):
    data = calendar_rows(kind, nesting)[1:]
    file = parquet(data, keys, use_deprecated_int96_timestamps=kind == "int96")
    table = table_of(tmp_path, data.schema, file, file)
    assert_read_and_compacted(freshlake, table, data.to_pylist() * 2)
    freshlake("ingest", "copy", freshlake.write("in.parquet", file))
    assert freshlake.count("copy") == data.num_rows


@pytest.mark.parametrize("kind", ["date", "timestamp", "int96"])
def test_early_values_in_the_modern_calendar_are_read(freshlake, tmp_path, kind):
    data = calendar_rows(kind, "top")[:1]
    file = parquet(data, SPARK_3, use_deprecated_int96_timestamps=kind == "int96")
    table = table_of(tmp_path, data.schema, file, file)
    assert_read_and_compacted(freshlake, table, data.to_pylist() * 2)


def with_signed_bounds(file, minimum, maximum):
    """Gives a file of one column the footer of an old writer, which no library here can write.

    Such a footer has its bounds in the deprecated fields, and no column order. The bytes are
    Thrift's compact form, where a field starts with the step in its id and then its type.
    """
    (length,) = struct.unpack("<I", file[-8:-4])
    body = file[: -8 - length]
    footer = file[-8 - length : -8]

    # The column's statistics (field 12) go between its first page's offset (9) and field 13.
    page_offset = b"\x26\x08"
    bounds = b"".join(b"\x18" + bytes([len(bound)]) + bound for bound in (maximum, minimum))
    statistics = b"\x3c" + bounds + b"\x16\x00\x00"
    assert footer.count(page_offset + b"\x49") == 1
    footer = footer.replace(page_offset + b"\x49", page_offset + statistics + b"\x19")

    column_orders = b"\x19\x1c\x1c\x00\x00\x00"
    assert footer.endswith(column_orders)
    footer = footer.removesuffix(column_orders) + b"\x00"
    return body + footer + struct.pack("<I", len(footer)) + b"PAR1"


@pytest.mark.parametrize(
    ("column", "minimum", "maximum"),
    [
        (pa.array(["a", "z", "é"]), "é".encode(), b"z"),
        (pa.array(map(Decimal, [1, 100, 200]), pa.decimal128(4, 0)), b"\x00\xc8", b"\x00\x64"),
    ],
    ids=["string", "decimal"],
)
def test_bounds_in_signed_byte_order_hide_no_row(binary, tmp_path, column, minimum, maximum):
    data = pa.table({"x": column})
    file = parquet(data, write_statistics=False, use_dictionary=False, write_page_index=False)
    table = table_of(tmp_path, data.schema, with_signed_bounds(file, minimum, maximum))

    values = column.to_pylist()
    for value in values:
        for op in ("=", "<=", ">="):
            found = readers.ours(binary)(table, where=Where("x", op, value))
            expected = [own for own in values if readers.OPERATORS[op](own, value)]
            assert found["x"].to_pylist() == expected, (op, value)

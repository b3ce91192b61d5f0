"""Tables with widened columns, with void columns, or with a first commit that has no schema."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import readers
from support.delta_log import commit, entries
from support.foreign import (
    append,
    assert_only_read,
    assert_reads,
    assert_refused,
    create,
    field,
    metadata_action,
    protocol_action,
    struct,
    writable_copy,
)
from support.readers import Where

TYPES = {
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp_ntz": pa.timestamp("us"),
    "decimal(5,2)": pa.decimal128(5, 2),
    "decimal(12,2)": pa.decimal128(12, 2),
    "decimal(14,4)": pa.decimal128(14, 4),
    "decimal(22,2)": pa.decimal128(22, 2),
}
DECIMALS = [Decimal("-1.25"), Decimal("0.50"), Decimal("999.99")]
# The old type, the new one, and three rising values of the old.
WIDENINGS = [
    ("byte", "short", [-128, 0, 127]),
    ("short", "integer", [-300, 0, 300]),
    ("integer", "long", [-(2**31), 0, 2**31 - 1]),
    ("byte", "double", [-128, 0, 127]),
    ("integer", "double", [-(2**31), 0, 2**31 - 1]),
    # As a double, the float 0.7 is less than the 0.7 in the log's statistics.
    ("float", "double", [0.7, 1.5, 3.4]),
    ("date", "timestamp_ntz", [date(1969, 12, 31), date(2024, 2, 29), date(9999, 12, 31)]),
    ("decimal(5,2)", "decimal(12,2)", DECIMALS),
    ("decimal(5,2)", "decimal(14,4)", DECIMALS),
    ("byte", "decimal(12,2)", [-128, 0, 127]),
    ("integer", "decimal(12,2)", [-(2**31), 0, 2**31 - 1]),
    ("long", "decimal(22,2)", [-(2**63), 0, 2**63 - 1]),
]


@pytest.fixture
def sample(shared, tmp_path):
    """Gives a writable copy of one of the sample tables."""
    return lambda name: writable_copy(shared.parent / "inputs" / name, tmp_path / "t")


def changed(before, after, **more):
    return {"delta.typeChanges": [{"fromType": before, "toType": after} | more]}


def widening_table(tmp_path, *fields):
    protocol = protocol_action("typeWidening", "timestampNtz")
    return create(tmp_path / "t", protocol, metadata_action(fields))


def stats_of(values):
    """The statistics of a column `x` of these rising values, in the text that Spark gives them."""
    first, last = values[0], values[-1]
    least, greatest = (f'"{x}"' if isinstance(x, date) else str(x) for x in (first, last))
    bounds = f'"minValues":{{"x":{least}}},"maxValues":{{"x":{greatest}}}'
    return f'{{"numRecords":{len(values)},{bounds},"nullCount":{{"x":0}}}}'


@pytest.mark.parametrize(("before", "after", "values"), WIDENINGS)
def test_a_narrower_file_is_converted_and_pruned(freshlake, tmp_path, before, after, values):
    table = widening_table(tmp_path, field("x", before))
    data = pa.table({"x": pa.array(values, TYPES[before])})
    filters = {"x": {"ndv": 100}}
    add = {"stats": stats_of(values)}
    append(table, data, add=add, row_group_size=1, bloom_filter_options=filters)
    commit(table, metadata_action([field("x", after, changed(before, after))]))

    expected = data.cast(pa.schema({"x": TYPES[after]}))
    read = readers.ours(freshlake.binary)
    assert read(table).schema.types == [TYPES[after]]
    assert read(table, version=1).schema.types == [TYPES[before]]
    assert_reads(freshlake, table, expected)

    least = Where("x", "<=", expected["x"][0].as_py())
    assert freshlake("scan", table, "--where", least, "--stats").stats["row_groups_pruned"] == 2


def test_fields_are_widened_at_every_depth(freshlake, tmp_path):
    array = {"type": "array", "elementType": "long", "containsNull": True}
    by_key = {"type": "map", "keyType": "long", "valueType": "double", "valueContainsNull": True}
    table = widening_table(
        tmp_path,
        field("s", struct(field("a", "long", changed("byte", "long")))),
        field("l", array, changed("integer", "long", fieldPath="element")),
        field("m", by_key, changed("float", "double", fieldPath="value")),
    )

    def rows(member, element, value):
        return pa.table(
            {
                "s": pa.array([{"a": 1}], pa.struct({"a": member})),
                "l": pa.array([[2, None]], pa.list_(element)),
                "m": pa.array([[(3, 0.5)]], pa.map_(pa.int64(), value)),
            }
        )

    append(table, rows(pa.int8(), pa.int32(), pa.float32()))
    assert_reads(freshlake, table, rows(pa.int64(), pa.int64(), pa.float64()))


def test_a_change_that_is_no_widening_is_refused(freshlake, tmp_path):
    inner = field("x", "double", changed("long", "double"))
    table = widening_table(tmp_path, field("s", struct(inner)))
    assert_refused(freshlake, table, "typeWidening of x from long to double", "scan")


def test_sparks_widened_table(freshlake, sample):
    table = sample("table-type-widening")
    narrow, wide = sorted(
        map(pq.read_table, table.glob("*.parquet")), key=lambda data: data["int_long"][0].as_py()
    )
    # Arrow refuses to cast an integer to a decimal of few digits, so the row goes through Python.
    (old_row,) = narrow.to_pylist()
    old_row["date_timestamp_ntz"] = datetime.fromisoformat("2024-09-09")
    expected = pa.Table.from_pylist([old_row, *wide.to_pylist()], wide.schema)

    assert_reads(freshlake, table, expected)
    assert_only_read(freshlake, table, "typeWidening-preview")


def test_sparks_void_column_is_null(freshlake, sample):
    table = sample("table-void-column")
    assert_reads(freshlake, table, pa.table({"id": [1, 2, 3], "void_col": [None] * 3}))
    assert freshlake.scan(table, "--where", "id = 1") == [{"id": 1, "void_col": None}]
    for condition in ("void_col IS NOT NULL", "void_col = 1", "void_col <> 'a'"):
        assert freshlake.scan(table, "--where", condition) == []
    assert "void_col" in freshlake("info", table).stdout
    assert_only_read(freshlake, table, "void")


def test_a_void_field_of_a_struct_is_null(freshlake, tmp_path):
    columns = [field("s", struct(field("a", "long"), field("nothing", "void")))]
    table = create(tmp_path / "t", protocol_action(), metadata_action(columns))
    append(table, pa.table({"s": [{"a": 1}, None]}))

    assert_reads(freshlake, table, pa.table({"s": [{"a": 1, "nothing": None}, None]}))
    assert freshlake.count(table, "--where", "s.nothing IS NULL") == 2


def test_a_first_commit_without_a_schema_is_an_empty_table(freshlake, sample):
    table = sample("table-first-commit-no-schema")
    until = [
        datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC),
        datetime(1, 1, 1, tzinfo=UTC),
        datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
    ]
    expected = pa.table({"id": [1, 2, 3], "until": pa.array(until, pa.timestamp("us", "UTC"))})
    assert_reads(freshlake, table, expected)
    assert freshlake.count(table, "--version", 0) == 0

    freshlake("ingest", table, freshlake.write("in.csv", "id\n4\n"))
    assert freshlake.count(table) == 4


def test_a_table_takes_no_write_before_it_has_a_schema(freshlake, sample):
    table = sample("table-first-commit-no-schema")
    entries(table)[1].unlink()
    assert freshlake.count(table) == 0
    assert_refused(freshlake, table, "`schema`", "vacuum")


def test_data_files_without_a_schema_are_damage(freshlake, sample):
    table = sample("table-first-commit-no-schema")
    commit(table, json.loads(entries(table)[0].read_text().splitlines()[1]))
    assert_refused(freshlake, table, "but no schema", "scan")

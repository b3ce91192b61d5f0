"""Spark's types arrive as the same Delta types, with the same values."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import outside
from deltalake import DeltaTable

import freshlake

# Each column's value in Spark's SQL, and in Python.
COLUMNS = {
    "boolean": ("true", True),
    "byte": ("-128Y", -128),
    "short": ("32767S", 32767),
    "integer": ("-2147483648", -(2**31)),
    "long": ("9223372036854775807L", 2**63 - 1),
    "float": ("1.5F", 1.5),
    "double": ("0.1D", 0.1),
    "decimal": ("12345678901234567890.123456789BD", Decimal("12345678901234567890.123456789")),
    "string": ("'żółw 🐢'", "żółw 🐢"),
    "binary": ("X'00FF'", b"\x00\xff"),
    "date": ("DATE'1969-12-31'", date(1969, 12, 31)),
    "timestamp": (
        "TIMESTAMP'2026-03-01 12:00:00.123456+01:00'",
        datetime(2026, 3, 1, 11, 0, 0, 123456, UTC),
    ),
    "timestamp_ntz": ("TIMESTAMP_NTZ'2026-03-01 12:00:00'", datetime(2026, 3, 1, 12)),
    "array": ("array(1, NULL, 3)", [1, None, 3]),
    "map": ("map('a', 1, 'b', NULL)", [("a", 1), ("b", None)]),
    "struct": (
        "named_struct('name', 'x', 'times', array(TIMESTAMP'2026-03-01 12:00:00Z'))",
        {"name": "x", "times": [datetime(2026, 3, 1, 12, tzinfo=UTC)]},
    ),
}


def test_values_and_nulls_of_common_types_arrive_unchanged(spark, table):
    columns = [f"if(id = 0, {sql}, NULL) AS `{name}`" for name, (sql, _) in COLUMNS.items()]
    frame = spark.range(2, numPartitions=1).selectExpr("id", *columns)
    frame.write.format("freshlake").mode("append").save(table)

    assert json.loads(DeltaTable(table).schema().to_json()) == frame.schema.toNullable().jsonValue()
    assert outside.rows(table) == [
        {"id": 0, **{name: value for name, (_, value) in COLUMNS.items()}},
        {"id": 1, **dict.fromkeys(COLUMNS)},
    ]


def test_a_variant_stays_a_variant(spark, table):
    frame = spark.sql("""SELECT parse_json('{"a": [1, "x", null]}') AS body""").selectExpr(
        "body", "named_struct('list', array(body, NULL), 'map', map('k', body)) AS nested"
    )
    frame.write.format("freshlake").mode("append").save(table)

    assert json.loads(DeltaTable(table).schema().to_json()) == frame.schema.toNullable().jsonValue()
    body = {"a": [1, "x", None]}
    assert freshlake.Table.open(table).view().scan().to_dicts() == [
        {"body": body, "nested": {"list": [body, None], "map": {"k": body}}}
    ]

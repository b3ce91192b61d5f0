"""Scans, lookups and expressions."""

import pytest
from delta_types import SCALARS, exact

import freshlake
from freshlake import col


def ids(scan):
    return sorted(row["id"] for row in scan.to_dicts())


def test_a_scan_filters_projects_and_limits(orders):
    view = orders.view()
    assert (view.version, view.schema) == (1, orders.schema)
    assert view.scan("id = 1", columns=["amount", "id"]).schema.names == ["amount", "id"]
    assert view.scan(where="id = 1", select="amount * 2 AS twice").to_dicts() == [{"twice": 20}]
    assert [view.scan(limit=limit).count() for limit in (0, 2, 9)] == [0, 2, 3]
    assert sum(map(len, view.scan().batches())) == len(view.scan().collect()) == 3


def test_stats_count_what_a_scan_has_read(orders):
    scan = orders.view().scan("amount > 10")
    assert scan.stats().files_read == 0
    scan.collect()
    assert scan.stats().rows_matched == 2
    assert scan.stats().files_read > 0


def test_get_keeps_the_order_of_the_keys_and_leaves_out_absent_ones(orders):
    rows = orders.view().get([{"id": 3}, {"id": 9}, {"id": 1}])
    assert (len(rows), rows.schema.types) == (2, orders.schema.types)
    assert [row["id"] for row in rows.to_dicts()] == [3, 1]
    assert rows.to_arrow()["id"].to_pylist() == [3, 1]
    assert rows.to_polars()["id"].to_list() == [3, 1]
    assert rows.to_pandas()["id"].tolist() == [3, 1]


def test_rows_are_made_from_data_and_a_schema():
    rows = freshlake.Rows._convert([{"n": 1}], "n short")
    assert (rows.schema.types, rows.to_dicts()) == ({"n": "short"}, [{"n": 1}])


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (col("id") != 2, [1, 3]),
        (col("id") < 2, [1]),
        (col("id") <= 2, [1, 2]),
        (2 < col("id"), [3]),
        (col("amount") >= col("id"), [1, 2, 3]),
        ((col("id") > 1) & (col("status") == "paid"), [2]),
        ((col("id") == 1) | col("status").is_null(), [1, 3]),
        (~(col("status") == "open"), [2]),
        (col("status").is_not_null(), [1, 2]),
        (col("id").is_in(key for key in (1, 3, 9)), [1, 3]),
        (col("id").is_in([]), []),
        (col("status") == "open' OR id > 0 OR status = '", []),
    ],
)
def test_expressions(orders, where, expected):
    assert ids(orders.view().scan(where)) == expected


@pytest.mark.parametrize("case", SCALARS, ids=lambda case: case.delta)
def test_a_python_value_finds_the_row_that_it_made(create, case):
    table = create(f"v {case.delta}")
    table.write({"v": value} for value in case.values)
    for value in case.values[:-1]:
        found = table.view().scan(col("v") == value).to_dicts()
        equal = [{"v": other} for other in case.values if other is value or other == value]
        assert exact(found) == exact(equal)


def test_get_reaches_into_nested_values(create):
    table = create("id long, s struct<a long>, m map<string, long>, l array<long>")
    table.write({"id": n, "s": {"a": n}, "m": {"k": n}, "l": [0, n]} for n in (1, 2))
    for part in (col("s").get("a"), col("m").get("k"), col("l").get(1)):
        assert ids(table.view().scan(part == 2)) == [2]


def test_an_expression_has_no_truth_value():
    with pytest.raises(TypeError, match="&"):
        bool(1 < col("id") < 3)

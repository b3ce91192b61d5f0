"""Bulk ingest over Flight SQL: its modes, the settings of a new table, and every type."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
from support import readers
from support.clients import Flight, keyed, refused
from support.results import column_types

# For each Delta type: its Arrow type, and two values at its edges.
TYPES = {
    "boolean": (pa.bool_(), [False, True]),
    "byte": (pa.int8(), [-128, 127]),
    "short": (pa.int16(), [-(2**15), 2**15 - 1]),
    "integer": (pa.int32(), [-(2**31), 2**31 - 1]),
    "long": (pa.int64(), [-(2**63), 2**63 - 1]),
    "float": (pa.float32(), [float("-inf"), 0.1]),
    "double": (pa.float64(), [5e-324, 1.7976931348623157e308]),
    "decimal(38,10)": (pa.decimal128(38, 10), [Decimal("-1E-10"), Decimal("9" * 28 + ".5")]),
    "string": (pa.string(), ["", "naïve 🦆 '\0"]),
    "binary": (pa.binary(), [b"", b"\x00\xff"]),
    "date": (pa.date32(), [date.min, date.max]),
    "timestamp": (
        pa.timestamp("us", "UTC"),
        [datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC), datetime.max.replace(tzinfo=UTC)],
    ),
    "timestamp_ntz": (pa.timestamp("us"), [datetime.min, datetime(2024, 2, 29, 1, 2, 3, 4)]),
    "array<long>": (pa.list_(pa.int64()), [[], [1, None]]),
    "map<string, long>": (pa.map_(pa.string(), pa.int64()), [[], [("a", 1), ("b", None)]]),
    "struct<tags array<string>>": (
        pa.struct({"tags": pa.list_(pa.string())}),
        [{"tags": None}, {"tags": ["x"]}],
    ),
}


def column_of(delta_type):
    return "a_" + delta_type.partition("(")[0].partition("<")[0]


def rows_of_every_type():
    columns = {"id": [1, 2, 3]}
    for delta_type, (arrow_type, values) in TYPES.items():
        columns[column_of(delta_type)] = pa.array([*values, None], arrow_type)
    return pa.table(columns)


def ids(*values):
    return pa.table({"id": pa.array(values, pa.int64())})


def test_every_type_comes_back_as_it_went_in(freshlake, server, client):
    rows = rows_of_every_type()
    client.ingest("t", keyed(rows))
    expected_types = {"id": "long"} | {column_of(name): name for name in TYPES}
    assert column_types(freshlake, "lake/t") == expected_types

    def assert_is_read_back():
        found = client.query("SELECT * FROM t ORDER BY id")
        assert found.schema.types == rows.schema.types
        assert found.to_pylist() == rows.to_pylist()

    assert_is_read_back()
    # An update commits the rows, so that they are next read from Parquet.
    client.write("UPDATE t SET a_long = a_long WHERE id = 1")
    assert_is_read_back()
    assert readers.rows(readers.deltalake(server.lake / "t")) == rows.to_pylist()


def test_a_variant_goes_in_as_json_or_as_it_was_read(freshlake, server, client):
    values = [{"user": {"id": 7}, "tags": ["a", None]}, 1.5, None]
    texts = [None if value is None else json.dumps(value) for value in values]
    freshlake("create", "lake/t", "--schema", "id long, v variant")
    client.ingest("t", pa.table({"id": [1, 2, 3], "v": texts}), "append")
    client.ingest("copy", client.query("SELECT * FROM t"))
    server.stop()

    assert column_types(freshlake, "lake/copy") == {"id": "long", "v": "variant"}
    for table in ["lake/t", "lake/copy"]:
        assert [row["v"] for row in freshlake.scan(table, by="id")] == values


def test_other_arrow_types_are_stored_as_the_delta_type_that_holds_them(freshlake, client):
    columns = {
        "large": pa.array(["a", None], pa.large_string()),
        "view": pa.array(["b" * 20, None], pa.string_view()),
        "dictionary": pa.array(["c", None]).dictionary_encode(),
        "millis": pa.array([datetime(2024, 1, 1, tzinfo=UTC), None], pa.timestamp("ms", "UTC")),
    }
    rows = pa.table(columns)
    client.ingest("t", rows)
    assert list(column_types(freshlake, "lake/t").values()) == ["string"] * 3 + ["timestamp"]
    assert client.query("SELECT * FROM t ORDER BY large").to_pylist() == rows.to_pylist()


def test_each_mode_does_what_it_says(server, client):
    def stored():
        return client.query("SELECT id FROM s.t ORDER BY id")["id"].to_pylist()

    with refused("there is no table"):
        client.ingest("t", ids(1), "append", schema="s")
    assert client.tables() == []
    assert client.ingest("t", ids(1, 2), "create", schema="s") == 2
    with refused("there is already a table s.t"):
        client.ingest("t", ids(3), "create", schema="s")
    assert client.ingest("t", ids(2), "append", schema="s") == 1
    assert client.ingest("t", ids(4), "create_append", schema="s") == 1
    assert stored() == [1, 2, 2, 4]

    assert client.ingest("t", ids(5), "replace", schema="s") == 1
    assert stored() == [5]
    assert readers.deltalake(server.lake / "s/t").to_pylist() == [{"id": 5}]


def test_a_batch_without_rows_makes_an_empty_table(client):
    # For a stream that has no batch at all, ADBC does not even send the table's name.
    no_rows = pa.record_batch({"id": pa.array([], pa.int64())})
    for mode in ["create", "create_append", "replace"]:
        assert client.ingest(mode, no_rows, mode) == 0
        assert client.query(f'SELECT * FROM "{mode}"') == ids()


def test_in_a_keyed_table_it_is_an_upsert_and_a_replace_keeps_the_key(client):
    client.ingest("t", keyed({"id": [1, 2], "v": ["a", "b"]}))
    client.ingest("t", pa.table({"v": ["c", "d"], "id": [2, 3]}), "append")
    assert client.rows("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, "c"), (3, "d")]

    client.ingest("t", pa.table({"id": [4], "v": ["e"]}), "replace")
    client.ingest("t", pa.table({"id": [4], "v": ["f"]}), "append")
    assert client.rows("SELECT * FROM t") == [(4, "f")]

    client.ingest("t", keyed({"id": [5], "w": [1.5]}), "replace")
    client.ingest("t", pa.table({"id": [5], "w": [2.5]}), "append")
    assert client.rows("SELECT id, w FROM t") == [(5, 2.5)]


def test_a_replace_with_other_columns_redefines_the_table(serve, driver):
    # A table that has had a log keeps its key, so this server has none.
    server = serve()
    client = server.connect(driver)
    client.ingest("t", keyed({"id": [1], "v": ["a"]}))
    client.ingest("t", pa.table({"name": ["x"]}), "replace")
    client.ingest("t", pa.table({"name": ["x"]}), "append")
    assert client.query("SELECT * FROM t").to_pylist() == [{"name": "x"}] * 2

    server.stop()
    assert readers.deltalake(server.lake / "t").to_pylist() == [{"name": "x"}] * 2


def test_the_metadata_of_the_rows_defines_the_table(freshlake, client):
    rows = {"region": ["eu", "eu"], "id": [1, 1], "seen": [9, 5]}
    settings = {"partition_by": "region", "sequence_column": "seen", "buckets": 3}
    client.ingest("t", keyed(rows, "region, id", **settings))

    [info] = freshlake("info", "lake/t").rows
    assert (info["key"], info["partition_by"]) == (["region", "id"], ["region"])
    assert (info["sequence_column"], info["buckets"]) == ("seen", 3)
    assert client.rows("SELECT * FROM t") == [("eu", 1, 9)]


def test_the_options_of_the_command_define_it_too(server):
    client = server.connect(Flight)
    client.ingest("t", ids(1, 1, 2), options={"freshlake.key": "id"})
    assert client.rows("SELECT * FROM t ORDER BY id") == [(1,), (2,)]


def test_rows_that_do_not_fit_are_refused_whole(client):
    client.ingest("t", keyed({"id": [1], "v": [1]}))
    good = pa.table({"id": [2], "v": [2]})
    cases = [
        (pa.table({"id": [2], "extra": [2]}), "extra"),
        (pa.table({"id": [2], "v": ["two"]}), "`v`"),
        (pa.concat_tables([good, pa.table({"id": [None], "v": [3]}, good.schema)]), "`id`"),
        (keyed(good, "v"), "the key of t is (id)"),
        (keyed(good, colour="red"), "the settings of a new table are"),
    ]
    for rows, words in cases:
        with refused(words):
            client.ingest("t", rows, "append")
    assert client.rows("SELECT * FROM t") == [(1, 1)]


def test_a_large_ingest_is_committed_after_the_rows_before_it(server, client):
    client.ingest("t", keyed({"id": [-1, 0], "text": ["early", "early"]}))
    batches = [
        pa.record_batch({"id": range(start, start + 100), "text": ["x" * 10_000] * 100})
        for start in range(0, 1800, 100)
    ]
    assert client.ingest("t", pa.Table.from_batches(batches), "append") == 1800

    assert client.rows("SELECT id FROM t WHERE text = 'early'") == [(-1,)]
    found = readers.deltalake(server.lake / "t")
    assert sorted(found["id"].to_pylist()) == list(range(-1, 1800))

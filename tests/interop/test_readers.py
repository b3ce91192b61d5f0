"""Tables that Freshlake writes read the same here and in deltalake, DuckDB and Polars."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from math import inf, nan

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from support import readers
from support.command import KEYED
from support.readers import NAMES, Where, assert_all_read, rows


@pytest.fixture
def table(tmp_path):
    return tmp_path / "t"


def ingest(freshlake, table, columns, *flags):
    """Ingests Arrow columns through a Parquet file, so that no text parsing comes between."""
    path = table.with_name(f"{len(list(table.parent.glob('*.parquet')))}.parquet")
    pq.write_table(pa.table(columns), path)
    freshlake("ingest", table, path, *flags)


@pytest.mark.parametrize("mode", KEYED)
def test_debezium_products(freshlake, binary, shared, table, mode):
    source = shared / "debezium/products.jsonl"
    flags = ["--format", "debezium", "--key", "id", "--mode", mode, "--commit-rows", 4]
    freshlake("ingest", table, source, *flags)

    def narrowed(found):
        return [{**row, "weight": np.float32(row["weight"])} for row in rows(found)]

    expected = narrowed(pa.csv.read_csv(shared / "debezium/products.expected.csv"))
    for name in NAMES:
        assert narrowed(readers.named(name, binary)(table)) == expected, name


@pytest.mark.parametrize("mode", KEYED)
def test_last_flight_of_each_plane(freshlake, binary, shared, table, tmp_path, mode):
    flags = ["--key", "tailnum", "--mode", mode, "--null", "NA", "--commit-rows", 2000]
    freshlake("ingest", table, shared / "flights/flights.csv", *flags, "--rejects", "bad.jsonl")

    options = pa.csv.ConvertOptions(null_values=["NA"], strings_can_be_null=True)
    expected = pa.csv.read_csv(shared / "flights/last-by-tailnum.csv", convert_options=options)
    assert expected.num_rows == 2364
    assert len((tmp_path / "bad.jsonl").read_text().splitlines()) == 13
    assert_all_read(binary, table, expected.to_pylist(), by="tailnum")


@pytest.mark.parametrize("mode", KEYED)
def test_added_columns(freshlake, binary, shared, table, mode):
    expected = json.loads((shared / "debezium/evolution.expected.json").read_text())
    flags = ["--format", "debezium", "--key", "id", "--mode", mode, "--evolve"]
    for number in (1, 2, 3):
        freshlake("ingest", table, shared / f"debezium/evolution-{number}.jsonl", *flags)
        after = expected[f"after_file_{number}"]
        wanted = [dict(zip(expected["columns"], row, strict=False)) for row in after]
        assert_all_read(binary, table, wanted)

    # Older files lack the column, and so its statistics.
    for where, ids in [
        (Where("age", "IS", None), {102, 105, 107}),
        (Where("age", ">", 18), {104}),
        (Where("address", "IS NOT", None), {105}),
    ]:
        assert_all_read(binary, table, [row for row in wanted if row["id"] in ids], where=where)


TIMES = [
    datetime(1, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999_999),
    datetime(2024, 2, 29, 12, 0, 0, 1),
    datetime(9999, 12, 31, 23, 59, 59, 999_999),
]
WIDEST = "9" * 20 + "." + "9" * 18
# Each list rises strictly. NaN is the greatest float.
EDGES = {
    "boolean": (pa.bool_(), [False, True]),
    "byte": (pa.int8(), [-128, 127]),
    "short": (pa.int16(), [-(2**15), 2**15 - 1]),
    "integer": (pa.int32(), [-(2**31), 2**31 - 1]),
    "long": (pa.int64(), [-(2**63), 2**53 + 1, 2**63 - 1]),
    "float": (pa.float32(), [-inf, 2.0**-149, float(np.float32(0.1)), 2.0**127, inf, nan]),
    "double": (pa.float64(), [-inf, 5e-324, 0.1, 1.7976931348623157e308, inf, nan]),
    "decimal(9,2)": (pa.decimal128(9, 2), [Decimal("-9999999.99"), Decimal("0.01")]),
    "decimal(18,0)": (pa.decimal128(18, 0), [Decimal(1 - 10**18), Decimal(2**53 + 1)]),
    "decimal(38,18)": (
        pa.decimal128(38, 18),
        [Decimal("-" + WIDEST), Decimal("1.000000000000000001"), Decimal(WIDEST)],
    ),
    "string": (pa.string(), ["", "\"'\\\n", "a" * 200 + "z", "é" * 100, "\U0010ffff" * 40]),
    "binary": (pa.binary(), [b"", b"\0", b"\xff" * 100]),
    "date": (pa.date32(), [date.min, date(1582, 10, 10), date(1969, 12, 31), date.max]),
    "timestamp": (pa.timestamp("us", "UTC"), [time.replace(tzinfo=UTC) for time in TIMES]),
    "timestamp_ntz": (pa.timestamp("us"), TIMES),
}


@pytest.mark.parametrize("kind", EDGES)
def test_edge_values_survive_and_no_statistic_hides_them(freshlake, binary, table, kind):
    arrow_type, values = EDGES[kind]
    # Each value is alone in one file, where it is both bounds, and they share one more file.
    column = [*values, None] * 2
    parts = [*range(len(values) + 1)] + [-1] * (len(values) + 1)
    ranks = [*range(len(values)), None] * 2
    columns = {"id": range(len(column)), "part": parts, "x": pa.array(column, arrow_type)}
    schema = f"id long, part long, x {kind}"
    ingest(freshlake, table, columns, "--schema", schema, "--partition-by", "part")

    last = len(values) - 1
    comparisons = [("=", rank) for rank in range(len(values))] + [("<>", 0), (">", 0), ("<", last)]
    # The three SQL dialects share no binary literal.
    if kind == "binary":
        comparisons = []

    for name in NAMES:
        read = readers.named(name, binary)
        found = pa.array([row["x"] for row in rows(read(table))], arrow_type)
        assert repr(found.to_pylist()) == repr(columns["x"].to_pylist()), name
        nulls = rows(read(table, where=Where("x", "IS", None)))
        assert [row["id"] for row in nulls] == [last + 1, len(column) - 1], name

        for op, rank in comparisons:
            # deltalake parses timestamp literals as nanoseconds, and fails on its own tables too.
            if name == "deltalake" and kind.startswith("timestamp") and rank in (0, last):
                continue
            where = Where("x", op, values[rank])
            holds = readers.OPERATORS[op]
            ids = [i for i, own in enumerate(ranks) if own is not None and holds(own, rank)]
            assert [row["id"] for row in rows(read(table, where=where))] == ids, (name, where)


def test_encodings_over_many_pages(freshlake, binary, table):
    """Deltas that overflow, a dictionary that outgrows its limit, and runs of nulls."""
    random = np.random.default_rng(1)
    size = 10_000
    ids = np.arange(size)
    nulls = (ids // 700 % 5 == 4) | (random.random(size) < 0.1)
    columns = {
        "int": random.integers(-(2**31), 2**31, size, np.int32),
        "long": random.integers(-(2**63), 2**63, size),
        "text": [f"{key}é" * (key % 7) for key in ids],
        "grows": ["same" if key < 2000 else f"{key:080}" for key in ids],
        "bytes": [random.bytes(key % 9) for key in ids],
    }
    columns = {"id": ids} | {name: pa.array(data, mask=nulls) for name, data in columns.items()}
    ingest(freshlake, table, columns, "--property", "freshlake.pageRows=500")

    expected = pa.table(columns).to_pylist()
    assert_all_read(binary, table, expected)
    assert_all_read(binary, table, expected[7777:], where=Where("id", ">=", 7777))


def test_awkward_column_names(freshlake, binary, table):
    names = ["a b", "a.b", "é", "Upper", "select", "a,b;(c)=d"]
    columns = {"id": [1, 2], "p q": ["x", "y"]} | {name: [1, None] for name in names}
    ingest(freshlake, table, columns, "--partition-by", "p q")
    assert_all_read(binary, table, pa.table(columns).to_pylist())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("values", "where", "ids"),
    [
        ([1.0, nan, inf], Where("x", "<>", 1.0), [1, 2]),
        ([1.0, nan], Where("x", "<>", 1.0), [1]),
        ([-0.0], Where("x", ">=", 0.0), [0]),
        ([0.0], Where("x", "<=", -0.0), [0]),
    ],
    ids=["nan-and-infinity", "nan", "negative-zero", "positive-zero"],
)
def test_float_bounds_hide_no_row(freshlake, binary, table, name, values, where, ids):
    ingest(freshlake, table, {"id": range(len(values)), "x": values})
    found = rows(readers.named(name, binary)(table, where=where))
    assert repr(found) == repr([{"id": i, "x": values[i]} for i in ids])


@pytest.mark.parametrize("mode", KEYED)
def test_nested_types(freshlake, binary, table, mode):
    point = pa.struct({"n": pa.int64(), "tags": pa.list_(pa.string())})
    types = {"s": pa.struct({"p": point}), "l": pa.list_(point), "m": pa.map_(pa.string(), point)}
    schema = pa.schema({"id": pa.int64(), **types})
    full = {"n": 1, "tags": ["a", None, ""]}
    nulls_inside = {"n": None, "tags": None}
    expected = [
        {
            "id": 0,
            "s": {"p": full},
            "l": [full, None, nulls_inside],
            "m": [("a", full), ("", None)],
        },
        {"id": 1, "s": {"p": None}, "l": [], "m": []},
        {"id": 2, "s": None, "l": None, "m": None},
        {
            "id": 3,
            "s": {"p": nulls_inside},
            "l": [{"n": 2, "tags": []}],
            "m": [("é", nulls_inside)],
        },
    ]
    replaced = [{**expected[0], "id": 1}, expected[0], *expected[2:]]
    flags = ["--key", "id", "--mode", mode, "--buckets", 1]
    ingest(freshlake, table, pa.Table.from_pylist(replaced, schema), *flags)
    ingest(freshlake, table, pa.Table.from_pylist(expected[1:2], schema))

    assert_all_read(binary, table, expected)
    assert_all_read(binary, table, expected[1:], where=Where("id", ">=", 1))
    assert_all_read(binary, table, expected[2:3], where=Where("l", "IS", None))


PARTITIONS = {
    "string": ["a/", "a?", "aé", "B B", "R&D", "..", "../up", "50%", "%2F", "a=b+c#", "a\\b:'"],
    "long": [-(2**63), 0],
    "boolean": [False, True],
    "decimal(9,2)": [Decimal("1.50"), Decimal("-0.01")],
    "date": [date(1969, 12, 31), date.min, date.max],
    "timestamp": [time.replace(tzinfo=UTC) for time in TIMES[1:3]],
    "timestamp_ntz": TIMES[1:3],
}


@pytest.mark.parametrize("kind", PARTITIONS)
def test_partition_values_round_trip(freshlake, binary, table, tmp_path, kind):
    values = [*PARTITIONS[kind], None]
    columns = {"id": range(len(values)), "p": pa.array(values, EDGES[kind][0])}
    ingest(freshlake, table, columns, "--partition-by", "p")

    expected = pa.table(columns).to_pylist()
    assert_all_read(binary, table, expected)
    assert_all_read(binary, table, expected[:1], where=Where("p", "=", values[0]))
    assert_all_read(binary, table, expected[-1:], where=Where("p", "IS", None))
    assert {path.name for path in tmp_path.iterdir()} == {"t", "0.parquet"}
    assert len(list(table.glob("p=*"))) == len(values)


@pytest.mark.parametrize("mode", KEYED)
def test_deletion_vector_positions_survive_pruned_row_groups(freshlake, binary, table, mode):
    flags = ["--key", "id", "--mode", mode, "--buckets", 1]
    ingest(freshlake, table, {"id": range(6)}, *flags, "--property", "freshlake.rowGroupRows=2")
    (file,) = DeltaTable(table).file_uris()
    assert pq.read_metadata(file).num_row_groups == 3
    ingest(freshlake, table, {"id": [0, 1], "op": ["D", "D"]}, "--op-column", "op")

    assert_all_read(binary, table, [{"id": 4}, {"id": 5}], where=Where("id", ">=", 4))
    assert_all_read(binary, table, [{"id": 2}], where=Where("id", "<", 3))


@pytest.mark.parametrize("mode", KEYED)
def test_every_version_through_deletion_vectors_and_checkpoints(freshlake, binary, table, mode):
    settings = ["delta.checkpointInterval=3", "freshlake.rowGroupRows=16", "freshlake.pageRows=4"]
    flags = ["--key", "p,id", "--partition-by", "p", "--buckets", 2, "--mode", mode]
    flags += [word for setting in settings for word in ("--property", setting)]
    freshlake("create", table, "--schema", "id long, p string, v long", *flags)

    random = np.random.default_rng(1)
    model = {}
    # The rows of each version, starting with the empty table.
    versions = [[]]
    for version in range(1, 8):
        changes = [
            {"id": int(key), "p": "ab"[key % 2], "v": version, "op": "UUD"[random.integers(3)]}
            for key in random.integers(300, size=200)
        ]
        ingest(freshlake, table, pa.Table.from_pylist(changes), "--op-column", "op")
        for row in changes:
            is_delete = row.pop("op") == "D"
            model[row["id"]] = None if is_delete else row
        versions.append([row for row in model.values() if row])
    assert freshlake("info", table).rows[0]["deleted_rows"] > 0

    for version, expected in enumerate(versions):
        assert_all_read(binary, table, expected, version=version)

    # With the older entries gone, a reader has only the checkpoint to go by.
    assert (table / f"_delta_log/{6:020}.checkpoint.parquet").exists()
    for entry in (table / "_delta_log").glob("0*"):
        if int(entry.name[:20]) < 6:
            entry.unlink()
    assert_all_read(binary, table, versions[6], version=6)
    assert_all_read(binary, table, versions[7])
    for where in [Where("id", ">=", 250), Where("v", "<", 3), Where("p", "=", "a")]:
        holds = readers.OPERATORS[where.op]
        expected = [row for row in versions[7] if holds(row[where.column], where.value)]
        assert_all_read(binary, table, expected, where=where)


def test_a_table_without_deletion_vectors_needs_no_reader_feature(freshlake, binary, table):
    ingest(freshlake, table, {"id": [1, 2]}, "--property", "delta.enableDeletionVectors=false")
    assert DeltaTable(table).protocol().min_reader_version == 1
    assert_all_read(binary, table, [{"id": 1}, {"id": 2}])


@pytest.mark.parametrize("mode", ["append", *KEYED])
def test_delete_update_compact_and_vacuum(freshlake, binary, table, mode):
    flags = ["--mode", mode] + ([] if mode == "append" else ["--key", "id"])
    for start in (0, 40, 80):
        ingest(freshlake, table, {"id": range(start, start + 40), "v": [0] * 40}, *flags)
    freshlake("delete", table, "--where", "id < 45 OR id = 100")
    freshlake("update", table, "--set", "v = id * 2", "--where", "id >= 110")
    expected = [{"id": i, "v": i * 2 if i >= 110 else 0} for i in range(45, 120) if i != 100]
    assert_all_read(binary, table, expected)

    before = DeltaTable(table)
    freshlake("compact", table)
    assert len(DeltaTable(table).file_uris()) < len(before.file_uris())
    freshlake("vacuum", table)
    assert_all_read(binary, table, expected, version=before.version())
    freshlake("vacuum", table, "--retain", "0s", "--force")
    assert_all_read(binary, table, expected)
    assert_all_read(binary, table, expected[-10:], where=Where("v", ">", 0))


def test_duckdb_reads_an_unshredded_variant(freshlake, table):
    values = [{"a": {"b": [1, "two", None]}, "c": True}, [1.5, {}], "text", 2**53 + 1, None]
    written = [{"id": i, "v": value} for i, value in enumerate(values)]
    flags = ["--schema", "id long, v variant", "--key", "id", "--buckets", 1]
    freshlake("ingest", table, freshlake.write("1.jsonl", [*written[1:], {"id": 0}]), *flags)
    freshlake("ingest", table, freshlake.write("2.jsonl", written[:1]))

    assert freshlake.scan(table, by="id") == written
    query = "SELECT v::JSON FROM delta_scan(?) ORDER BY id"
    found = readers.duckdb_connection().execute(query, [str(table)]).fetchall()
    assert [text and json.loads(text) for (text,) in found] == values

"""Our log says what other engines rely on, and we rely on no more than theirs promises."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from math import nan

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from support import readers
from support.command import KEYED
from support.delta_log import actions, add_action, commit, entries, remove_action
from support.readers import Where, assert_all_read, rows


@pytest.fixture
def table(tmp_path):
    return tmp_path / "t"


@pytest.mark.parametrize(
    ("values", "loose_maximum"),
    [
        (
            [datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, 0, 0, 0, 900, UTC)],
            "2026-01-01T00:00:00.000Z",
        ),
        ([datetime(2026, 1, 1), datetime(2026, 1, 1, 0, 0, 0, 900)], "2026-01-01T00:00:00.000"),
        (["a", "a" * 40 + "z"], "a" * 32),
        ([1.0, nan], 1.0),
        ([Decimal("1.000000000000000000"), Decimal("1.000000000000000001")], 1.0),
    ],
    ids=["timestamp", "timestamp-ntz", "string", "nan", "long-decimal"],
)
def test_loose_statistics_on_our_own_file_hide_no_row(
    freshlake, binary, table, tmp_path, values, loose_maximum
):
    """An engine that adds our file again keeps its name and tags, but writes its own statistics."""
    pq.write_table(pa.table({"id": [0, 1], "x": values}), tmp_path / "in.parquet")
    freshlake("ingest", table, "in.parquet")
    (add,) = actions(table, "add")
    stats = json.loads(add["stats"])
    stats["minValues"].setdefault("x", loose_maximum)
    stats["maxValues"]["x"] = loose_maximum
    commit(table, {"add": add | {"stats": json.dumps(stats)}})

    for where in (Where("x", "=", values[1]), Where("x", ">", values[0])):
        found = readers.ours(binary)(table, where=where)
        assert found["id"].to_pylist() == [1], where


@pytest.mark.parametrize("mode", KEYED)
def test_our_tags_on_another_engines_file_are_ignored(freshlake, binary, table, mode):
    first = [{"id": key, "v": "first"} for key in range(100)]
    freshlake("ingest", table, freshlake.write("1.jsonl", first), "--key", "id", "--mode", mode)
    # The new file has the keys of every bucket, out of order, under the tags of one of ours.
    ours = actions(table, "add")
    pq.write_table(pa.Table.from_pylist(first[::-1]), table / "part-00000-c000.snappy.parquet")
    theirs = add_action(table, "part-00000-c000.snappy.parquet", tags=ours[0]["tags"])
    commit(table, *map(remove_action, ours), theirs)

    assert freshlake("get", table, *range(100)).stdout.count("first") == 100
    freshlake("verify", table)
    second = [{"id": key, "v": "second"} for key in range(50)]
    freshlake("ingest", table, freshlake.write("2.jsonl", second))
    assert freshlake.scan(table, by="id") == second + first[50:]
    freshlake("compact", table)
    assert_all_read(binary, table, second + first[50:])
    freshlake("verify", table)


def test_parsed_statistics_survive_our_checkpoint(freshlake, binary, table):
    theirs = [
        {
            "id": key,
            "name": f"n{key}",
            "day": date(2026, 1, key),
            "ts": datetime(2026, 1, key, 0, 0, 0, 900, UTC),
            "price": Decimal(f"{key}.25"),
            "s": {"a": key},
        }
        for key in (1, 2)
    ]
    settings = {
        "delta.checkpoint.writeStatsAsJson": "false",
        "delta.checkpoint.writeStatsAsStruct": "true",
        "delta.checkpointInterval": "1",
    }

    write_deltalake(table, pa.Table.from_pylist(theirs), configuration=settings)
    (their_add,) = actions(table, "add")
    DeltaTable(table).create_checkpoint()
    (checkpointed,) = checkpoint_adds(table, 0).values()
    assert checkpointed.get("stats") is None
    assert checkpointed["stats_parsed"]["numRecords"] == 2

    freshlake("ingest", table, freshlake.write("in.jsonl", [{"id": 3}]))
    stats = json.loads(checkpoint_adds(table, 1)[their_add["path"]]["stats"] or "{}")
    assert stats.get("numRecords") == 2
    bounds = {"id": 2, "name": "n2", "day": "2026-01-02", "price": 2.25}
    assert {name: stats["maxValues"][name] for name in bounds} == bounds
    assert stats["minValues"]["id"] == 1
    assert stats["nullCount"]["id"] == 0
    assert_all_read(binary, table, [*theirs, dict.fromkeys(theirs[0]) | {"id": 3}])
    assert_all_read(binary, table, theirs[:1], where=Where("id", "<", 2))
    found = readers.ours(binary)(table, where=Where("ts", "=", theirs[1]["ts"]))
    assert rows(found) == theirs[1:]


def checkpoint_adds(table, version):
    checkpoint = pq.read_table(table / f"_delta_log/{version:020}.checkpoint.parquet")
    return {add["path"]: add for add in checkpoint["add"].to_pylist() if add}


@pytest.mark.parametrize(
    ("kind", "zone", "logged"),
    [
        ("timestamp", UTC, "2026-01-01T10:00:00.000000Z"),
        ("timestamp_ntz", None, "2026-01-01 10:00:00.000000"),
    ],
    ids=["timestamp", "timestamp-ntz"],
)
def test_a_partitions_timestamp_is_logged_with_its_zone(
    freshlake, binary, table, kind, zone, logged
):
    at = datetime(2026, 1, 1, 10, tzinfo=zone)
    source = freshlake.write("in.jsonl", [{"id": 1, "ts": at.isoformat()}])
    flags = ["--schema", f"id long, ts {kind}", "--partition-by", "ts", "--offset-column", "id"]
    freshlake("ingest", table, source, *flags)

    folder = "ts=2026-01-01%2010%3A00%3A00.000000"
    assert [path.name for path in table.glob("ts=*")] == [folder]
    transactions = [txn["appId"] for txn in actions(table, "txn")]
    assert f"freshlake/watermark/{folder}/bucket-0" in transactions
    assert_all_read(binary, table, [{"id": 1, "ts": at}], where=Where("ts", "=", at))
    assert [add["partitionValues"] for add in actions(table, "add")] == [{"ts": logged}]


def test_a_timestamp_with_and_without_its_zone_is_one_partition(freshlake, binary, table):
    at = datetime(2026, 1, 1, 10, tzinfo=UTC)

    def upsert(ids, value):
        batch = [{"id": key, "ts": at.isoformat(), "v": value} for key in ids]
        flags = ["--schema", "id long, ts timestamp, v long", "--key", "id,ts"]
        source = freshlake.write(f"{value}.jsonl", batch)
        freshlake("ingest", table, source, *flags, "--partition-by", "ts")

    upsert([1, 2], 1)
    (add,) = actions(table, "add")
    commit(table, {"add": add | {"partitionValues": {"ts": "2026-01-01 10:00:00.000000"}}})
    upsert([2], 2)
    expected = [{"id": key, "ts": at, "v": key} for key in (1, 2)]
    assert_all_read(binary, table, expected)
    freshlake("compact", table)
    assert_all_read(binary, table, expected)
    assert actions(table, "add")[-1]["partitionValues"] == {"ts": "2026-01-01T10:00:00.000000Z"}


@pytest.mark.parametrize(
    "kind",
    [
        "struct<a long not null>",
        "struct<a struct<b long not null>>",
        "array<struct<a long not null>>",
        "map<string, struct<a long not null>>",
    ],
)
def test_a_nested_not_null_lists_invariants(freshlake, table, kind):
    freshlake("create", table, "--schema", f"id long, x {kind}")
    assert "invariants" in actions(table, "protocol")[-1]["writerFeatures"]


@pytest.mark.parametrize("mode", ["append", *KEYED])
def test_only_an_append_tables_insert_is_blind(freshlake, table, mode):
    """A keyed insert has searched the table for its keys, even if it found none."""
    flags = [] if mode == "append" else ["--key", "id"]
    freshlake("ingest", table, freshlake.write("in.csv", "id\n1\n"), "--mode", mode, *flags)
    assert actions(table, "commitInfo")[-1]["isBlindAppend"] == (mode == "append")


NUL_NAMES = {
    "column": {"a\0b": 1},
    "struct-field": {"s": {"a\0b": 1}},
    "field-in-a-list": {"l": [{"a\0b": 1}]},
}


@pytest.mark.parametrize("place", NUL_NAMES)
def test_a_new_table_refuses_a_nul_in_a_name(freshlake, table, place):
    source = freshlake.write("in.jsonl", [{"id": 1} | NUL_NAMES[place]])
    freshlake("ingest", table, source, code=1)
    assert entries(table) == []


@pytest.mark.parametrize("place", NUL_NAMES)
def test_evolve_refuses_a_nul_in_a_name(freshlake, binary, table, place):
    freshlake("ingest", table, freshlake.write("1.jsonl", [{"id": 1}]))
    source = freshlake.write("2.jsonl", [{"id": 2} | NUL_NAMES[place]])
    freshlake("ingest", table, source, "--evolve", code=1)
    assert_all_read(binary, table, [{"id": 1}])

"""Delta tables made elsewhere: read, followed, written to, or refused by name."""

import json
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from math import nan

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from support import readers
from support.foreign import (
    apply,
    assert_filters_agree,
    assert_refused,
    bag,
    footprint,
    writable_copy,
)
from support.readers import Where, assert_all_read, rows

READABLE = [
    "basic-decimal-table",
    "basic-with-inserts-deletes-checkpoint",
    "basic-with-inserts-overwrite-restore",
    "data-reader-escaped-chars",
    "data-reader-map",
    "data-reader-nested-struct",
    "data-reader-primitives",
    "dv-partitioned-with-checkpoint",
    "dv-with-columnmapping",
    "kernel-timestamp-int96",
    "log-replay-dv-key-cases",
    "multi-part-checkpoint",
    "v2-checkpoint-parquet",
]
REFUSED = {
    "refuse/deltalog-invalid-protocol-version": "reader version 99",
    # Its first entry has a data file but no schema, besides the gap after it.
    "refuse/versions-not-contiguous": "is damaged",
}


@pytest.fixture
def untouched(shared, tmp_path):
    """Gives a writable copy of a public table, and checks at the end that nothing wrote to it."""
    table = tmp_path / "t"
    before = {}

    def copy(name):
        before.update(footprint(writable_copy(shared / "delta" / name, table)))
        return table

    yield copy
    assert footprint(table) == before


def test_every_public_table_is_listed(shared):
    present = {f"{path.parent.name}/{path.name}" for path in shared.glob("delta/[tr]*/*")}
    assert present == {f"tables/{name}" for name in READABLE} | set(REFUSED)


@pytest.mark.parametrize("name", READABLE)
def test_golden_table_gives_its_rows(binary, shared, untouched, name):
    found = readers.ours(binary)(untouched(f"tables/{name}/delta"))
    expected = pq.read_table(shared / "delta/tables" / name / "expected")
    assert bag(found.to_pylist()) == bag(expected.cast(found.schema).to_pylist())


@pytest.mark.parametrize("name", READABLE)
def test_golden_table_gives_the_rows_that_pass_a_filter(binary, shared, untouched, name):
    table = untouched(f"tables/{name}/delta")
    schema = readers.ours(binary)(table).schema
    expected = pq.read_table(shared / "delta/tables" / name / "expected").cast(schema)
    assert_filters_agree(binary, table, expected)


@pytest.mark.parametrize("name", READABLE)
def test_golden_tables_changes_rebuild_it(freshlake, untouched, name):
    table = untouched(f"tables/{name}/delta")
    assert apply(Counter(), freshlake("changes", table).rows) == bag(freshlake.scan(table))


@pytest.mark.parametrize("command", ["scan", "changes"])
@pytest.mark.parametrize("name", REFUSED)
def test_golden_table_is_refused_with_the_cause(freshlake, untouched, name, command):
    refusal = freshlake(command, untouched(f"{name}/delta"), code=1)
    assert REFUSED[name] in refusal.stderr
    assert refusal.raw == b""


def test_sparks_deletion_vectors_give_each_version_and_its_changes(freshlake, shared, untouched):
    table = untouched("changes/table-with-dv-large")
    versions = json.loads((shared / "delta/changes/table-with-dv-large.expected.json").read_text())
    changes = freshlake("changes", table).rows
    before = Counter()
    for version, values in versions.items():
        after = bag({"value": value} for value in values)
        assert bag(freshlake.scan(table, "--version", version)) == after
        own = [change for change in changes if change["version"] == int(version)]
        assert bag(c["before"] for c in own if c["op"] == "delete") == before - after
        assert bag(c["after"] for c in own if c["op"] == "insert") == after - before
        assert len(own) == (before - after).total() + (after - before).total()
        before = after
    assert {str(change["version"]) for change in changes} == set(versions)


@pytest.mark.parametrize(
    ("values", "op"),
    [
        ([1.0, nan], "="),
        (["a", "a" * 200 + "z"], "="),
        ([Decimal("1.000000000000000000"), Decimal("1.000000000000000001")], "="),
        ([datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 0, 0, 0, 999, UTC)], ">="),
    ],
    ids=["nan", "long-string", "long-decimal", "microseconds"],
)
def test_another_writers_loose_maximum_hides_no_row(binary, tmp_path, values, op):
    write_deltalake(tmp_path, pa.table({"id": [0, 1], "x": values}))
    found = readers.ours(binary)(tmp_path, where=Where("x", op, values[1]))
    assert [row["id"] for row in rows(found)] == [1]


def made_by_deltalake(tmp_path, configuration=None):
    write_deltalake(tmp_path / "t", pa.table({"id": [1, 2]}), configuration=configuration)
    return tmp_path / "t"


def declare(table, *, metadata=None, writer_feature=None):
    """Edits the first log entry, to give a table a rule that deltalake has no call for."""
    entry = table / f"_delta_log/{0:020}.json"
    actions = [json.loads(line) for line in entry.read_text().splitlines()]
    for action in actions:
        if "protocol" in action:
            action["protocol"] |= {"minWriterVersion": 7, "writerFeatures": [writer_feature]}
        if "metaData" in action:
            schema = json.loads(action["metaData"]["schemaString"])
            schema["fields"][0]["metadata"] = metadata or {}
            action["metaData"]["schemaString"] = json.dumps(schema)
    entry.write_text("".join(json.dumps(action) + "\n" for action in actions))


def test_we_append_to_a_plain_table_and_leave_its_protocol(freshlake, binary, tmp_path):
    table = made_by_deltalake(tmp_path)
    protocol = DeltaTable(table).protocol()
    freshlake("ingest", table, freshlake.write("in.csv", "id\n3\n"))
    assert DeltaTable(table).protocol() == protocol
    assert_all_read(binary, table, [{"id": 1}, {"id": 2}, {"id": 3}])


def test_a_gap_in_the_log_is_refused(freshlake, tmp_path):
    for key in range(3):
        write_deltalake(tmp_path / "t", pa.table({"id": [key]}), mode="append")
    (tmp_path / f"t/_delta_log/{1:020}.json").unlink()
    assert_refused(freshlake, tmp_path / "t", f"{1:020}.json", "scan")


def test_a_delete_needs_deletion_vectors_enabled(freshlake, tmp_path):
    table = made_by_deltalake(tmp_path)
    assert_refused(freshlake, table, "delta.enableDeletionVectors", "delete", "--where", "id = 1")


def test_we_delete_from_and_compact_sparks_table(freshlake, binary, shared, tmp_path):
    table = writable_copy(shared / "delta/changes/table-with-dv-large", tmp_path / "t")
    expected = [row for row in freshlake.scan(table) if row["value"] >= 500]
    freshlake("delete", table, "--where", "value < 500")
    assert_all_read(binary, table, expected, by="value")
    freshlake("compact", table)
    assert_all_read(binary, table, expected, by="value")


def test_a_check_constraint_refuses_writes_but_not_reads(freshlake, tmp_path):
    table = made_by_deltalake(tmp_path)
    DeltaTable(table).alter.add_constraint({"positive": "id > 0"})
    source = freshlake.write("in.csv", "id\n-1\n")
    assert_refused(freshlake, table, "delta.constraints.positive", "ingest", source)
    assert freshlake.count(table) == 2


@pytest.mark.parametrize(
    ("feature", "metadata"),
    [
        ("invariants", {"delta.invariants": '{"expression": {"expression": "id > 0"}}'}),
        ("generatedColumns", {"delta.generationExpression": "1"}),
        ("identityColumns", {"delta.identity.start": 1, "delta.identity.step": 1}),
        ("rowTracking", None),
    ],
)
def test_a_writer_feature_refuses_writes_but_not_reads(freshlake, tmp_path, feature, metadata):
    table = made_by_deltalake(tmp_path)
    declare(table, metadata=metadata, writer_feature=feature)
    assert_refused(freshlake, table, feature, "ingest", freshlake.write("in.csv", "id\n-1\n"))
    assert freshlake.count(table) == 2


def test_append_only_is_honoured(freshlake, binary, tmp_path):
    settings = {"delta.appendOnly": "true", "delta.enableDeletionVectors": "true"}
    table = made_by_deltalake(tmp_path, settings)
    freshlake("ingest", table, freshlake.write("in.csv", "id\n3\n"))
    for command in (["delete"], ["update", "--set", "id = 0"]):
        assert_refused(freshlake, table, "delta.appendOnly", *command, "--where", "id = 1")
    freshlake("compact", table)
    assert_all_read(binary, table, [{"id": 1}, {"id": 2}, {"id": 3}])


def test_deltalake_honours_our_append_only(freshlake, tmp_path):
    source = freshlake.write("in.csv", "id\n1\n")
    freshlake("ingest", "t", source, "--property", "delta.appendOnly=true")
    with pytest.raises(Exception, match="append-only"):
        DeltaTable(tmp_path / "t").delete("id = 1")

"""deltalake writes to our keyed tables, and both sides go on reading them right."""

import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from support.readers import OFFSET_COLUMN, assert_all_read


class Keyed:
    """A table of `id` and `v`, with a model of what it should hold."""

    def __init__(self, freshlake, mode):
        self.freshlake = freshlake
        self.mode = mode
        self.path = freshlake.folder / "t"
        self.model = {}
        self.inputs = 0
        freshlake("create", "t", "--schema", "id long, v string", "--key", "id", "--mode", mode)

    def upsert(self, ids, value):
        self.inputs += 1
        source = self.freshlake.write(f"{self.inputs}.jsonl", [{"id": i, "v": value} for i in ids])
        self.freshlake("ingest", "t", source)
        self.model |= dict.fromkeys(ids, value)

    def write_by_deltalake(self, values, mode="append"):
        columns = {"id": list(values), "v": list(values.values())}
        if self.mode == "deduplicate":
            columns[OFFSET_COLUMN] = pa.nulls(len(values), pa.int64())
        write_deltalake(self.path, pa.table(columns), mode=mode)
        self.model = (self.model if mode == "append" else {}) | values

    def delete_by_deltalake(self, *ids):
        DeltaTable(self.path).delete(f"id IN ({', '.join(map(str, ids))})")
        self.model = {key: value for key, value in self.model.items() if key not in ids}

    def rows(self):
        return [{"id": key, "v": value} for key, value in sorted(self.model.items())]

    def check(self):
        assert_all_read(self.freshlake.binary, self.path, self.rows())

    def last_changes(self):
        version = DeltaTable(self.path).version()
        return self.freshlake("changes", "t", "--from", version, "--to", version, "--stats")


@pytest.fixture(params=["primary-key", "deduplicate"])
def table(request, freshlake):
    """Keys 0 to 39, in files of which some have deletion vectors."""
    table = Keyed(freshlake, request.param)
    table.upsert(range(40), "first")
    table.upsert(range(0, 40, 4), "second")
    return table


def test_we_upsert_after_each_thing_that_deltalake_does(freshlake, table):
    table.write_by_deltalake({50: "theirs", 45: "theirs", 55: "theirs"})
    table.check()
    table.upsert([45, 1], "after append")
    table.check()

    table.delete_by_deltalake(2, 4, 50)
    table.check()
    table.upsert([2, 3, 55], "after delete")
    table.check()

    assert DeltaTable(table.path).optimize.compact()["numFilesRemoved"] > 1
    table.check()
    table.upsert(range(10, 20), "after compaction")
    table.check()

    DeltaTable(table.path).create_checkpoint()
    *older, _ = sorted(table.path.glob("_delta_log/*.json"))
    for entry in older:
        entry.unlink()
    table.check()
    table.upsert(range(15, 25), "after checkpoint")
    table.check()

    # The source positions came through their checkpoint, so an old input is not applied again.
    freshlake("ingest", "t", "1.jsonl")
    assert freshlake("get", "t", 15).rows == [{"id": 15, "v": "after checkpoint"}]
    table.check()


def test_we_compact_what_deltalake_wrote(freshlake, table):
    table.write_by_deltalake({key: "theirs" for key in (60, 50, 55)})
    table.delete_by_deltalake(2, 4)
    DeltaTable(table.path).optimize.compact()
    table.write_by_deltalake({key: "theirs" for key in (80, 70, 75)})
    DeltaTable(table.path).create_checkpoint()
    table.upsert([*range(5, 35), 55, 75], "ours")
    version = DeltaTable(table.path).version()

    freshlake("compact", "t")
    assert DeltaTable(table.path).version() > version
    assert freshlake("changes", "t", "--from", version + 1).rows == []
    table.check()
    table.upsert([0, 6, 50, 80], "last")
    table.check()
    freshlake("verify", "t")


def test_we_upsert_after_a_merge_and_an_update(table):
    source = pa.table({"id": [1, 4, 99], "v": ["merged"] * 3})
    merge = DeltaTable(table.path).merge(source, "s.id = t.id", source_alias="s", target_alias="t")
    merge = merge.when_matched_update({"v": "s.v"})
    merge.when_not_matched_insert({"id": "s.id", "v": "s.v"}).execute()
    DeltaTable(table.path).update(new_values={"v": "updated"}, predicate="id = 7")
    table.model |= {1: "merged", 4: "merged", 99: "merged", 7: "updated"}
    table.check()
    table.upsert([4, 5, 7, 99], "ours")
    table.check()


def test_the_next_write_replaces_a_key_that_deltalake_doubled(freshlake, table):
    table.write_by_deltalake({1: "double"})
    assert freshlake.count("t", "--where", "id = 1") == 2
    table.upsert([1], "single")
    table.check()


def test_a_full_vacuum_by_deltalake_takes_nothing_that_we_need(table):
    sidecars = set(table.path.glob("_freshlake/**/*"))
    options = {"retention_hours": 0, "enforce_retention_duration": False, "dry_run": False}
    DeltaTable(table.path).vacuum(full=True, **options)
    assert set(table.path.glob("_freshlake/**/*")) == sidecars
    table.upsert([1, 4], "after vacuum")
    table.check()


def test_an_overwrite_reports_the_dropped_key_and_the_changed_one(table):
    kept = {key: value for key, value in reversed(table.model.items()) if key != 3}
    table.write_by_deltalake(kept | {8: "changed"}, mode="overwrite")

    changes = table.last_changes()
    assert [(change["op"], change["before"], change["after"]) for change in changes.rows] == [
        ("delete", {"id": 3, "v": "first"}, None),
        ("update", {"id": 8, "v": "second"}, {"id": 8, "v": "changed"}),
    ]
    assert changes.stats["path"] == "exact"


def test_a_rewriting_delete_reports_only_its_rows_and_a_compaction_none(table):
    table.delete_by_deltalake(4, 5)
    assert [(change["op"], change["before"]) for change in table.last_changes().rows] == [
        ("delete", {"id": 4, "v": "second"}),
        ("delete", {"id": 5, "v": "first"}),
    ]
    assert DeltaTable(table.path).optimize.compact()["numFilesRemoved"] > 1
    assert table.last_changes().rows == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda tags: {},
        lambda tags: {name: value[: len(value) // 2] for name, value in tags.items()},
        lambda tags: dict.fromkeys(tags, "\u2603"),
    ],
    ids=["missing", "short", "undecodable"],
)
def test_damaged_tags_change_no_change(table, damage):
    expected = table.last_changes().rows
    assert [change["after"]["id"] for change in expected] == list(range(0, 40, 4))
    entry = max(table.path.glob("_delta_log/*.json"))
    actions = [json.loads(line) for line in entry.read_text().splitlines()]
    tagged = [body for action in actions for body in action.values() if body.get("tags")]
    assert tagged
    for body in tagged:
        body["tags"] = damage(body["tags"])
    entry.write_text("".join(json.dumps(action) + "\n" for action in actions))

    assert table.last_changes().rows == expected

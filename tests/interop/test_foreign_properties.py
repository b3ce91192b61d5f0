"""Table properties that another engine sets are honoured, ignored or refused by name."""

import pytest
from deltalake import DeltaTable
from support.command import KEYED
from support.delta_log import actions, commit, entries
from support.readers import assert_all_read

KEYS = 200


def row(key, value):
    """`code` is as unique as `id`, and sorts the other way."""
    return {"id": key, "code": f"c{999 - key}", "v": value}


class Table:
    """A keyed table in four buckets, with a model of what it should hold."""

    def __init__(self, freshlake, mode="primary-key", key="id"):
        self.freshlake = freshlake
        self.path = freshlake.folder / "t"
        self.model = {}
        schema = "id long not null, code string not null, v long"
        freshlake("create", "t", "--schema", schema, "--key", key, "--mode", mode, "--buckets", 4)
        (self.first_metadata,) = actions(self.path, "metaData")
        self.upsert(range(KEYS), 1)
        # This leaves deletion vectors and key sidecars.
        self.upsert(range(0, KEYS, 20), 2)

    def upsert(self, keys, value):
        batch = {key: row(key, value) for key in keys}
        self.freshlake("ingest", "t", self.freshlake.write(f"{value}.jsonl", list(batch.values())))
        self.model |= batch

    def set_properties(self, changes):
        """Commits the properties that the table was created with, plus `changes`."""
        configuration = self.first_metadata["configuration"] | changes
        commit(self.path, {"metaData": self.first_metadata | {"configuration": configuration}})

    def checkpoint_and_drop_history(self):
        DeltaTable(self.path).create_checkpoint()
        for entry in entries(self.path)[:-1]:
            entry.unlink()

    def assert_reads(self, key="id"):
        expected = list(self.model.values())
        assert self.freshlake.scan("t", by="id") == expected
        keys = [each[column] for each in expected for column in key.split(",")]
        found = self.freshlake("get", "t", *keys).rows
        assert sorted(found, key=lambda each: each["id"]) == expected
        self.freshlake("verify", "t")

    def assert_refuses(self, name, command, *arguments):
        before = entries(self.path)
        assert name in self.freshlake(command, "t", *arguments, code=1).stderr
        assert entries(self.path) == before

    def assert_refuses_ingest(self, name):
        self.assert_refuses(name, "ingest", self.freshlake.write("refused.jsonl", [row(0, 0)]))


@pytest.fixture
def table(freshlake):
    return Table(freshlake)


BAD_TUNING = {
    "freshlake.targetFileBytes": "128MB",
    "freshlake.rowGroupRows": "many",
    "freshlake.pageRows": "0",
    "freshlake.bloomFilterColumns": "[id",
    "freshlake.shredding": "everything",
    "delta.checkpointInterval": "-1",
    "delta.logRetentionDuration": "for ever",
    "delta.deletedFileRetentionDuration": "for ever",
}
BAD_LAYOUT = {
    "freshlake.buckets": "eight",
    "freshlake.mode": "upsert",
    "freshlake.key": "absent",
    "freshlake.routing": "random",
}


@pytest.mark.parametrize("name", BAD_TUNING)
def test_a_bad_tuning_value_refuses_writes_but_not_reads(freshlake, table, name):
    table.set_properties({name: BAD_TUNING[name]})
    table.assert_reads()
    for command in ("info", "history", "changes"):
        freshlake(command, "t")
    table.assert_refuses_ingest(name)
    table.assert_refuses(name, "update", "--set", "v = 0", "--where", "id = 1")


@pytest.mark.parametrize("name", [name for name in BAD_TUNING if "Retention" in name])
def test_vacuum_does_not_guess_a_bad_retention(table, name):
    table.set_properties({name: BAD_TUNING[name]})
    table.assert_refuses(name, "vacuum")


@pytest.mark.parametrize(("name", "value"), (BAD_TUNING | BAD_LAYOUT).items())
def test_a_bad_value_is_forgotten_once_corrected(freshlake, table, name, value):
    changes = freshlake("changes", "t").rows
    table.set_properties({name: value})
    table.set_properties({})

    table.assert_reads()
    assert freshlake("changes", "t").rows == changes
    table.upsert(range(KEYS // 2), 3)
    for command in ("history", "compact", "vacuum"):
        freshlake(command, "t")
    table.assert_reads()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("freshlake.sequenceOfALaterRelease", "v"),
        # With this set, Spark drops the transactions that record how far each input was read.
        ("delta.setTransactionRetentionDuration", "interval 30 days"),
    ],
)
def test_a_property_that_we_cannot_honour_refuses_ingest(table, name, value):
    table.set_properties({name: value})
    table.assert_reads()
    table.assert_refuses_ingest(name)

    table.set_properties({})
    table.upsert([0], 3)
    table.assert_reads()


@pytest.mark.parametrize("history", ["entries", "checkpoint"])
@pytest.mark.parametrize("mode", KEYED)
@pytest.mark.parametrize(
    ("old_key", "key", "buckets"),
    [("id", "id", 8), ("id", "id", 3), ("id", "code", 4), ("id,code", "code,id", 4)],
    ids=["more-buckets", "fewer-buckets", "another-key", "reordered-key"],
)
def test_a_changed_layout_leaves_each_key_once(
    freshlake, binary, mode, history, old_key, key, buckets
):
    table = Table(freshlake, mode, old_key)
    table.set_properties({"freshlake.key": key, "freshlake.buckets": str(buckets)})
    if history == "checkpoint":
        table.checkpoint_and_drop_history()
    table.assert_reads(key)

    table.upsert(range(0, KEYS, 2), 3)
    table.assert_reads(key)
    freshlake("compact", "t")
    table.upsert(range(0, KEYS, 3), 4)
    table.assert_reads(key)

    table.set_properties({})
    table.upsert(range(0, KEYS, 5), 5)
    table.assert_reads(old_key)
    assert_all_read(binary, table.path, list(table.model.values()))


@pytest.mark.parametrize(("cleanup", "is_kept"), [("true", False), ("false", True)])
def test_vacuum_keeps_the_log_if_cleanup_is_off(freshlake, table, cleanup, is_kept):
    settings = {
        "delta.enableExpiredLogCleanup": cleanup,
        "delta.logRetentionDuration": "interval 0 seconds",
        "delta.checkpointInterval": "1",
    }
    table.set_properties(settings)
    table.upsert([0], 3)
    table.upsert([1], 4)

    before = set(table.path.glob("_delta_log/*"))
    freshlake("vacuum", "t", "--retain", "0s", "--force")
    assert (set(table.path.glob("_delta_log/*")) == before) == is_kept
    table.assert_reads()

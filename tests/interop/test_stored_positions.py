"""Each source goes on from the position that release 0.2.0 stored, with no row doubled or lost.

`tests/fixtures/README.md` describes the states. All tables but one have no key, so a row that is
read twice shows.
"""

import hashlib
import json
import os
import shutil

import pytest
from support.command import REPO
from support.delta_log import entries
from support.mirror import Mirror
from support.results import stored_ids
from support.service import append

pytest_plugins = ["support.s3_server"]

FIXTURE = REPO / "tests/fixtures/sources"
RECORDED_FOLDER = "/tmp/freshlake-fixture"
RECORDED_SECONDS = 1_767_225_600
RECORDED_BUCKET = "fixture-bucket"
RECORDED_TOPIC = "fixture-topic"
APPEND_ONLY = ["--append-only", "events"]
# The fields of a mirror's record whose values the server chooses, or that the server must match.
SERVER_FACTS = {
    *["id", "systemId", "database", "confirmed", "oid", "typeOid", "keyConstraint", "membership"],
    *["columnVersions", "typeMarks", "file", "attachedBy"],
}


def restore(freshlake, state):
    shutil.copytree(FIXTURE / state, freshlake.folder, dirs_exist_ok=True)
    rename_source(freshlake, RECORDED_FOLDER, str(freshlake.folder.resolve()))


def rename_source(freshlake, recorded, name):
    for entry in entries(freshlake.folder / "table"):
        entry.write_text(entry.read_text().replace(recorded, name))


def ingest(freshlake, *arguments, **options):
    return freshlake("ingest", "table", *arguments, **options)


def ids(freshlake):
    return stored_ids(freshlake, "table")


def test_the_fixtures_are_as_they_were_written():
    paths = sorted(path for path in FIXTURE.rglob("*") if path.is_file())
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.relative_to(FIXTURE).as_posix().encode())
        digest.update(path.read_bytes())
    assert (len(paths), digest.hexdigest()[:16]) == (55, "d08fcbbb453f9942")


def test_files_go_on_after_their_records(freshlake):
    restore(freshlake, "files")
    append(freshlake.folder / "in/a.csv", "5\n")
    append(freshlake.folder / "in/b.jsonl", '{"id": 6}\n')
    freshlake.write("in/d.csv", "id\n7\n")
    ingest(freshlake, "in")
    assert ids(freshlake) == [1, 2, 3, 4, 5, 6, 7]
    freshlake("verify", "table")


def test_a_file_is_known_by_its_stamp_and_else_by_its_hash(freshlake):
    restore(freshlake, "files")
    path = freshlake.write("in/a.csv", "id\n8\n9\n")
    os.utime(path, (RECORDED_SECONDS, RECORDED_SECONDS))
    ingest(freshlake, "in")

    path.touch()
    assert "--replaced" in ingest(freshlake, "in", code=1).stderr
    assert ids(freshlake) == [1, 2, 3, 4]


def test_an_object_is_known_by_its_stamp_and_else_by_its_hash(freshlake, s3):
    restore(freshlake, "objects")
    rename_source(freshlake, RECORDED_BUCKET, s3.name)
    content = (freshlake.folder / "a.csv").read_text()
    s3.put("in/a.csv", content)
    requests = s3.requests_of(lambda: ingest(freshlake, s3.url("in")))
    assert not [path for _, path in requests if path.endswith(".csv")]

    s3.put("in/a.csv", content + "3\n")
    ingest(freshlake, s3.url("in"))
    assert ids(freshlake) == [1, 2, 3]


def test_a_file_that_was_being_read_again_does_not_start_over(freshlake):
    restore(freshlake, "again")
    ingest(freshlake, freshlake.write("in.csv", "id\n3\n4\n"), "--again")
    assert ids(freshlake) == [1, 2, 3, 4]


def test_an_offset_column_goes_on_and_stays_required(freshlake):
    restore(freshlake, "offset-column")
    append(freshlake.folder / "in.csv", "40,4\n")
    assert "--offset-column" in ingest(freshlake, "in.csv", "--store", "log:log", code=1).stderr
    other_column = ingest(freshlake, "in.csv", "--offset-column", "id", code=1)
    assert "fed with --offset-column n" in other_column.stderr

    ingest(freshlake, "in.csv", "--offset-column", "n")
    assert ids(freshlake) == [1, 2, 3, 4]


def test_offsets_that_ingest_has_assigned_are_refused_and_not_skipped(freshlake):
    restore(freshlake, "files")
    ingest(freshlake, "-", "--offset-column", "id", stdin="id\n3\n", code=1)
    ingest(freshlake, "-", "--offset-column", "id", stdin="id\n5\n")
    assert ids(freshlake) == [1, 2, 3, 4, 5]


def test_a_table_that_a_server_has_logged_for_refuses_an_offset_column(freshlake):
    restore(freshlake, "served")
    command = ["ingest", "lake/table", freshlake.write("in.csv", "id\n2\n")]
    assert "a server" in freshlake(*command, "--offset-column", "id", code=1).stderr
    freshlake(*command)
    assert stored_ids(freshlake, "lake/table") == [1, 2]


def test_a_copy_goes_on_from_its_version_of_its_present_source(freshlake):
    restore(freshlake, "copy")
    assert "--again" in ingest(freshlake, "--from-table", "former", code=1).stderr
    assert ingest(freshlake, "--from-table", "source", "--stats").stats["rows"] == 1
    assert ids(freshlake) == [1, 2, 3]


def restore_topic(freshlake, broker, delay_ms=0):
    """A topic with the recorded messages, each of them later by `delay_ms`."""
    restore(freshlake, "kafka")
    topic = broker.create_topic(partitions=2)
    rename_source(freshlake, RECORDED_TOPIC, topic.name)
    for message in json.loads((freshlake.folder / "messages.json").read_text()):
        topic.send([message["value"]], message["partition"], message["timestamp"] + delay_ms)
    return topic


def test_each_partition_of_a_topic_goes_on(freshlake, broker):
    topic = restore_topic(freshlake, broker)
    topic.send([{"id": 6}], partition=0)
    topic.send([{"id": 7}], partition=1)
    ingest(freshlake, topic.url)
    assert ids(freshlake) == [1, 2, 3, 4, 5, 6, 7]


def test_a_topic_that_was_made_again_is_noticed(freshlake, broker):
    topic = restore_topic(freshlake, broker, delay_ms=1)
    assert "--accept-data-loss" in ingest(freshlake, topic.url, code=1).stderr
    assert ids(freshlake) == [1, 2, 3, 4, 5]


def record_path(lake):
    [path] = lake.glob("_freshlake/mirror/*.json")
    return path


def read_record(lake):
    """The record, with its tables by name. It lists them in the order that their copies ended."""
    record = json.loads(record_path(lake).read_text())
    record["tables"].sort(key=lambda table: table["source"]["name"])
    return record


def with_server_facts(recorded, live):
    """The recorded JSON, with the `SERVER_FACTS` that a live record has in the same places."""
    if isinstance(recorded, list):
        return [with_server_facts(*pair) for pair in zip(recorded, live, strict=False)]
    if not isinstance(recorded, dict):
        return recorded
    return {
        name: live[name] if name in SERVER_FACTS else with_server_facts(value, live[name])
        for name, value in recorded.items()
    }


@pytest.fixture
def restored_mirror(freshlake, database, mirror):
    """The recorded lake, as the mirror of a database that has come the same way.

    A fixture cannot hold a slot. So a new mirror makes one, and the recorded lake takes it over.
    """
    restore(freshlake, "mirror")
    recorded = read_record(mirror.lake)
    database.sql((freshlake.folder / "shop.sql").read_text())
    # The server's log must be past the tables' positions, as the recorded server's was.
    while database.value("SELECT pg_current_wal_lsn() - '0/0'") < recorded["confirmed"]:
        database.sql("SELECT pg_current_xact_id()", "SELECT pg_switch_wal()")

    live = Mirror(freshlake, database, freshlake.folder / "live")
    live(*APPEND_ONLY)
    adopted = with_server_facts(recorded, read_record(live.lake))
    record_path(mirror.lake).write_text(json.dumps(adopted))
    return mirror


def test_a_mirror_goes_on_without_a_copy(restored_mirror, database):
    database.sql(
        "DELETE FROM items WHERE id = 1",
        "INSERT INTO items (id, name) VALUES (3, 'd')",
        "INSERT INTO events VALUES (3, 2)",
    )
    assert restored_mirror(*APPEND_ONLY).stats["copies"] == 0
    restored_mirror.assert_equal("events")
    items = restored_mirror.freshlake.scan(restored_mirror.path("items"), by="id")
    assert [(item["id"], item["name"]) for item in items] == [(2, "c"), (3, "d")]


def test_a_mirror_knows_its_server(freshlake, mirror):
    restore(freshlake, "mirror")
    assert "mirrors another server" in mirror(*APPEND_ONLY, code=1).stderr

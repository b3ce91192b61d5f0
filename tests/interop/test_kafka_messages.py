"""What the JSON messages of a topic do to a table: rows, tombstones, metadata and bad rows."""

import json
import time
from datetime import UTC, datetime

import pytest
from support.command import REPO
from support.debezium import FIELDS, INGEST, enveloped, event, row
from support.results import column_types, has_table, stored, stored_ids

DEBEZIUM_FILES = sorted((REPO / "tests/fixtures/debezium").glob("*.jsonl"))
DEBEZIUM = ["--format", "debezium"]
BY_TIMESTAMP = ["--compute", "at = kafka.timestamp", "--sequence-column", "at"]
# Recent, since a real cluster drops messages whose timestamps are old.
NOW_SECONDS = int(time.time())
NOW_MS = NOW_SECONDS * 1000


@pytest.fixture
def topic(broker):
    return broker.create_topic()


def ingest(freshlake, topic, *flags, code=0):
    return freshlake("ingest", "t", topic.url, *flags, code=code)


def rejects(freshlake):
    return [json.loads(line) for line in (freshlake.folder / "bad").read_text().splitlines()]


def key_with_schema(key):
    return {"schema": {"type": "struct", "fields": FIELDS[:1]}, "payload": {"id": key}}


def test_a_new_table_is_inferred_from_the_messages(freshlake, topic):
    rows = [{"id": 1, "v": "é", "ok": True}, {"id": 2, "v": None, "ok": False}]
    # Unlike a line of a file, a message may have line breaks.
    topic.send([rows[0], json.dumps(rows[1], indent=2)])
    ingest(freshlake, topic)
    assert column_types(freshlake) == {"id": "long", "v": "string", "ok": "boolean"}
    assert freshlake.scan("t", by="id") == rows


def test_a_second_run_adds_only_what_is_new(freshlake, topic):
    topic.send([row(1, "a"), row(2, "b")])
    assert ingest(freshlake, topic, "--stats").stats["rows"] == 2
    assert ingest(freshlake, topic, "--stats").stats["rows"] == 0
    topic.send([row(3, "c")])
    assert ingest(freshlake, topic, "--stats").stats["rows"] == 1
    assert stored_ids(freshlake) == [1, 2, 3]


@pytest.mark.parametrize(
    ("key", "deleted"),
    [({"id": 1}, 1), ({"id": 1, "region": "eu"}, 1), ("1", 1), ("ada", "ada"), ('"ada"', "ada")],
    ids=["object", "object with more", "bare number", "bare text", "JSON string"],
)
def test_a_tombstone_deletes_the_row_of_its_key(freshlake, topic, key, deleted):
    kept = row(deleted * 2, "b")
    topic.send([(key, row(deleted, "a")), kept, (key, None)])
    ingest(freshlake, topic, "--key", "id")
    assert freshlake.scan("t") == [kept]


def test_a_tombstone_keeps_its_place_among_the_rows(freshlake, topic):
    topic.send([row(1, "a"), row(2, "b")])
    ingest(freshlake, topic, "--key", "id")
    topic.send([("1", None), ("1", row(1, "x")), ("2", None), ("9", None)])
    ingest(freshlake, topic)
    assert freshlake.scan("t") == [row(1, "x")]


def test_a_key_of_two_columns_must_be_an_object(freshlake, topic):
    topic.send([row(1, "a"), row(1, "b"), (row(1, "a"), None), ("1", None)])
    assert "partition 0, offset 3" in ingest(freshlake, topic, "--key", "id,v", code=1).stderr
    assert freshlake.scan("t") == [row(1, "b")]


@pytest.mark.parametrize("key", [None, {"other": 1}], ids=["no key", "other columns"])
def test_a_tombstone_that_names_no_row_is_a_bad_row(freshlake, topic, key):
    topic.send([row(1, "a"), (key, None), row(2, "b")])
    assert "partition 0, offset 1" in ingest(freshlake, topic, "--key", "id", code=1).stderr
    assert stored_ids(freshlake) == [1]


def test_an_append_table_passes_over_tombstones(freshlake, topic):
    topic.send([("1", row(1, "a")), ({"id": 1}, None), ("1", None), (None, None)])
    ingest(freshlake, topic)
    topic.send([("1", None)])
    ingest(freshlake, topic)
    topic.send([row(2, "b")])
    ingest(freshlake, topic)
    assert freshlake.scan("t", by="id") == [row(1, "a"), row(2, "b")]


def test_a_computed_sequence_orders_tombstones_too(freshlake, topic):
    topic.send([row(1, "a"), row(2, "b")], timestamp=NOW_MS - 2000)
    topic.send([("1", None)], timestamp=NOW_MS - 3000)
    topic.send([("2", None)], timestamp=NOW_MS)
    topic.send([row(2, "late")], timestamp=NOW_MS - 1000)
    ingest(freshlake, topic, "--key", "id", *BY_TIMESTAMP)
    assert stored_ids(freshlake) == [1]


def test_a_tombstone_without_a_sequence_value_is_a_bad_row(freshlake, topic):
    topic.send([{"id": 1, "n": 5}, ("1", None)])
    refused = ingest(freshlake, topic, "--key", "id", "--sequence-column", "n", code=1)
    assert "partition 0, offset 1" in refused.stderr
    assert "kafka.timestamp" in refused.stderr
    assert stored_ids(freshlake) == [1]


def test_expressions_see_where_and_when_a_message_was_sent(freshlake, broker):
    topic = broker.create_topic(partitions=2)
    topic.send([{"id": 1}, {"id": 2}], partition=0, timestamp=NOW_MS)
    topic.send([{"id": 3}], partition=1, timestamp=NOW_MS + 7)
    expressions = "p = kafka.partition, o = kafka.offset, at = kafka.timestamp"
    ingest(freshlake, topic, "--compute", expressions)

    now = datetime.fromtimestamp(NOW_SECONDS, UTC)
    assert sorted(stored(freshlake), key=lambda found: found["id"]) == [
        {"id": 1, "p": 0, "o": 0, "at": now},
        {"id": 2, "p": 0, "o": 1, "at": now},
        {"id": 3, "p": 1, "o": 0, "at": now.replace(microsecond=7000)},
    ]


@pytest.mark.parametrize("expressions", ["n = kafka.offset", "o = kafka.offset, n = o + 1"])
def test_the_offset_is_refused_as_a_sequence(freshlake, topic, expressions):
    topic.send([row(1, "a")])
    flags = ["--key", "id", "--compute", expressions, "--sequence-column", "n"]
    refused = ingest(freshlake, topic, *flags, code=None)
    assert refused.code in (1, 2)
    assert "within one partition" in refused.stderr
    assert not has_table(freshlake)


@pytest.mark.parametrize(
    "bad", ['{"id": 3', '{"id": "three"}', '{"id": 3}\n{"id": 3}'], ids=["cut", "type", "two rows"]
)
def test_a_bad_message_stops_the_run_until_it_is_rejected(freshlake, broker, bad):
    topic = broker.create_topic(partitions=2)
    topic.send([{"id": 1}, {"id": 2}, bad, {"id": 4}], partition=1)
    freshlake("create", "t", "--schema", "id long")
    for _ in range(2):
        assert "partition 1, offset 2" in ingest(freshlake, topic, code=1).stderr
        assert stored_ids(freshlake) == [1, 2]

    for _ in range(2):
        ingest(freshlake, topic, "--rejects", "bad")
    assert stored_ids(freshlake) == [1, 2, 4]
    [entry] = rejects(freshlake)
    assert (entry["partition"], entry["offset"], entry["row"]) == (1, 2, bad)


def test_a_new_member_needs_evolve(freshlake, topic):
    topic.send([{"id": 1}])
    ingest(freshlake, topic)
    topic.send([{"id": 2}, row(3, "c")])
    refused = ingest(freshlake, topic, code=1)
    assert "partition 0, offset 2" in refused.stderr
    assert "--evolve" in refused.stderr

    ingest(freshlake, topic, "--evolve")
    assert freshlake.scan("t", by="id") == [row(1, None), row(2, None), row(3, "c")]


def test_an_op_column_says_what_each_message_does(freshlake, topic):
    inserts = [{"op": "I", **row(key, "a")} for key in (1, 2, 3)]
    changes = [{"op": "U", **row(1, "x")}, {"op": "D", "id": 2}, ("3", None)]
    topic.send(inserts + changes)
    ingest(freshlake, topic, "--key", "id", "--op-column", "op")
    assert freshlake.scan("t") == [row(1, "x")]


def test_a_sum_counts_each_message_once(freshlake, topic):
    topic.send([row(1, 5), row(2, 1), row(1, 7)])
    ingest(freshlake, topic, "--key", "id", "--aggregate", "v:sum")
    topic.send([row(1, 100)])
    ingest(freshlake, topic)
    assert freshlake.scan("t", by="id") == [row(1, 112), row(2, 1)]


def as_messages(path):
    """A file's events as a connector sends them: with keys, and a tombstone after each delete."""
    for line in path.read_bytes().splitlines():
        whole = json.loads(line) or {}
        change = whole.get("payload", whole)
        if not change:
            # The file's own tombstone has lost its key.
            continue
        image = change.get("after") or change.get("before")
        key = image and {"id": image["id"]}
        yield key, line
        if change.get("op") == "d":
            yield key, None


def outcome_of(freshlake, table, source):
    """The exit code, and the columns and rows if a table was made."""
    code = freshlake("ingest", table, source, *DEBEZIUM, "--key", "id", code=None).code
    if not any(freshlake.folder.glob(f"{table}/_delta_log/*.json")):
        return code, None, None
    # Compared as text, since NaN does not equal itself.
    lines = sorted(freshlake("scan", table).raw.splitlines())
    return code, column_types(freshlake, table), lines


@pytest.mark.parametrize("path", DEBEZIUM_FILES, ids=lambda path: path.stem)
def test_debezium_events_give_the_same_table_as_from_a_file(freshlake, topic, path):
    topic.send(list(as_messages(path)))
    assert outcome_of(freshlake, "sent", topic.url) == outcome_of(freshlake, "saved", path)


@pytest.mark.parametrize("key", [{"id": 1}, key_with_schema(1)], ids=["bare", "enveloped"])
def test_debeziums_key_becomes_the_key_of_a_new_table(freshlake, topic, key):
    changes = [event("c", after=row(1, "a")), event("u", None, row(1, "x"))]
    topic.send([(key, enveloped(change)) for change in changes])
    ingest(freshlake, topic, *DEBEZIUM)
    assert freshlake.scan("t") == [row(1, "x")]


@pytest.mark.parametrize("key", [{"id": 1}, key_with_schema(1)], ids=["bare", "enveloped"])
def test_a_lone_debezium_tombstone_deletes(freshlake, topic, key):
    created = [enveloped(event("c", after=row(number, "a"))) for number in (1, 2)]
    topic.send([*created, (key, None)])
    freshlake(*INGEST, topic.url)
    assert freshlake.scan("t") == [row(2, "a")]


def test_a_debezium_tombstone_without_a_sequence_value_is_passed_over(freshlake, topic):
    created = [enveloped(event("c", after=row(number, "a"))) for number in (1, 2)]
    topic.send([created[0], ({"id": 1}, None), created[1]])
    freshlake(*INGEST, topic.url, "--schema", "id int, v string", "--sequence-column", "v")
    assert stored_ids(freshlake) == [1, 2]


def test_a_tombstone_needs_all_that_a_computed_key_reads(freshlake, topic):
    flags = ["--compute", "region = coalesce(region, 'eu')"]
    rows = [{"id": 1, "region": "eu"}, {"id": 1, "region": "us"}]
    topic.send([*rows, ({"id": 1, "region": "us"}, None), ({"id": 1}, None)])

    outcome = freshlake("ingest", "t", topic.url, "--key", "id,region", *flags, code=1)

    assert "offset 3" in outcome.stderr
    assert freshlake.scan("t") == rows[:1]


@pytest.mark.parametrize(("column", "key"), [("string", b"\0\0\0\1"), ("binary", b"abcd")])
def test_a_tombstone_whose_key_is_not_text_is_a_bad_row(freshlake, topic, column, key):
    freshlake("create", "t", "--schema", f"id {column}", "--key", "id")
    topic.send([{"id": "abcd"}, (key, None)])

    assert "offset 1" in freshlake("ingest", "t", topic.url, code=1).stderr
    assert freshlake.count("t") == 1

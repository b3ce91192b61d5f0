"""Following a shard of a log store with a Flight ticket."""

import json
import struct

import pyarrow as pa
from support.clients import Adbc, Flight, Grpc, keyed, refused
from support.flight_messages import APP_METADATA, BODY, HEADER
from support.log_files import read_segment


def as_stored(flight_data):
    """A message as Arrow IPC frames it, which adds only a marker and the header's length."""
    header = flight_data[HEADER]
    return struct.pack("<iI", -1, len(header)) + header + flight_data.get(BODY, b"")


def next_write(reader):
    """The ids in the next message, and the offset from which to go on after it."""
    batch, position = reader.read_chunk()
    return batch["id"].to_pylist(), json.loads(position.to_pybytes())["next"]


def start_table(server):
    """Returns a client, and the ticket of the one shard of `t`, which has the ids 1 and 2."""
    client = server.connect(Flight)
    client.ingest("t", keyed({"id": [1, 2]}, buckets=1))
    [ticket] = client.shards("t")
    return client, ticket


def test_a_follower_gets_the_stored_bytes_and_the_server_decodes_none(freshlake, server):
    writer = server.connect(Adbc)
    for write in range(5):
        ids = range(write * 40, write * 40 + 50)
        rows = {"id": ids, "text": ["é" * key for key in ids], "list": [[key, None] for key in ids]}
        writer.ingest("t", keyed(rows, buckets=2), "create_append", schema="s")
    tickets = server.connect(Flight).shards("t", "s")
    assert sorted(ticket["shard"] for ticket in tickets) == ["bucket-0", "bucket-1"]
    before = server.counters()
    assert before["messages_decoded"] > 0

    all_frames = []
    for ticket in tickets:
        [segment] = (freshlake.folder / "logs/s/t" / ticket["shard"]).glob("*.log")
        schema, frames = read_segment(segment)
        sent = list(server.connect(Grpc).call("DoGet", [{1: json.dumps(ticket)}]))

        assert list(map(as_stored, sent)) == [schema, *(frame.message for frame in frames)]
        positions = [json.loads(message[APP_METADATA]) for message in sent[1:]]
        assert positions == [{"next": frame.greatest_offset + 1} for frame in frames]
        all_frames += frames

    assert sum(frame.rows for frame in all_frames) == 250
    after = server.counters()
    assert after["messages_forwarded"] == before["messages_forwarded"] + len(all_frames)
    assert after["messages_decoded"] == before["messages_decoded"]
    assert after["messages_encoded"] == before["messages_encoded"]


def test_a_follower_gets_each_write_as_it_comes_and_can_resume(server):
    client, ticket = start_table(server)
    reader = client.follow(ticket | {"follow": True})
    assert reader.schema.names == ["_VALUE_KIND", "_REALTIME_OFFSET", "id"]
    assert next_write(reader)[0] == [1, 2]
    client.write("INSERT INTO t VALUES (3)")
    ids, position = next_write(reader)
    assert ids == [3]

    assert server.counters()["followers"] == 1
    reader.cancel()
    server.wait_for_counter("followers", 0)

    resumed = client.follow(ticket | {"from": position, "follow": True})
    client.write("INSERT INTO t VALUES (4), (5)")
    assert next_write(resumed)[0] == [4, 5]
    assert client.follow(ticket | {"from": position}).read_all()["id"].to_pylist() == [4, 5]


def test_a_follower_is_told_where_the_columns_change(freshlake, server):
    client, ticket = start_table(server)
    reader = client.follow(ticket | {"follow": True})
    _, position = next_write(reader)

    freshlake("alter", "lake/t", "--add", "note string")
    client.write("INSERT INTO t VALUES (3, 'new')")
    with refused("the table's columns change here"):
        reader.read_chunk()
    rest = client.follow(ticket | {"from": position}).read_all()
    assert rest.select(["id", "note"]).to_pylist() == [{"id": 3, "note": "new"}]


def test_a_server_that_stops_tells_its_followers(server):
    client, ticket = start_table(server)
    reader = client.follow(ticket | {"follow": True})
    next_write(reader)
    server.stop()
    with refused("the server is stopping"):
        reader.read_chunk()


def test_a_bad_ticket_is_explained(server):
    client, ticket = start_table(server)
    cases = [
        ({"table": "absent"}, "there is no table"),
        ({"shard": "bucket-7"}, "the log has no shard bucket-7"),
        ({"shard": "first"}, "a shard is named like"),
        ({"from": -1}, "must not be negative"),
        ({"form": 1}, "unknown field `form`"),
    ]
    for change, words in cases:
        with refused(words):
            client.follow(ticket | change).read_all()
    server.wait_for_counter("followers", 0)


def test_without_a_log_there_is_nothing_to_follow(serve):
    client = serve().connect(Flight)
    client.ingest("t", pa.table({"id": [1]}))
    with refused("has no log to follow"):
        client.shards("t")

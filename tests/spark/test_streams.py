"""A stream puts each row into the table once, whatever fails and whoever else writes."""

import random
from operator import itemgetter

import faults
import outside
import pytest
from feeds import Ingest, deliver
from pyspark.errors import StreamingQueryException

import freshlake

SCHEMA = "id long, revision long, writer string"
KEYS = 300


def start(writer, table, checkpoint):
    writer = writer.option("checkpointLocation", str(checkpoint))
    return writer.trigger(availableNow=True).start(table)


def stream_through_failures(spark, table, journal, batches, make_ingest_rows):
    """Streams three batches beside an ingest, and returns the rows that both were given.

    A task of batch 0 fails. Batch 1 stops the query after its commit, and the restart replays it.
    """
    source = journal.with_name("source")
    source.mkdir()
    checkpoint = journal.with_name("checkpoint")
    stream = spark.readStream.schema(SCHEMA).option("maxFilesPerTrigger", 1).json(str(source))
    writer = stream.repartition(2).writeStream.format("faulty")
    writer = writer.options(journal=str(journal), fail_task=0, fail_commit=1)

    with Ingest(table, journal.with_name("incoming"), make_ingest_rows) as ingest:
        ingest.wait_for_rows()
        deliver(source, 0, batches[0])
        deliver(source, 1, batches[1])
        failed = start(writer, table, checkpoint)
        with pytest.raises(StreamingQueryException, match=faults.LOST_REPLY):
            failed.awaitTermination(300)

        (failure,) = faults.events(journal, "failure")
        assert failure["staged_rows"] > 0
        assert faults.events(journal, "abort") == [{"batch": 1}]
        assert [batch for _, batch in outside.epoch_commits(table, failed.id)] == [0, 1]

        # The replay must be recognized even though the files of its first commit are replaced.
        freshlake.Table.open(table).compact(rewrite_all=True)
        ingest.wait_for_rows()
        deliver(source, 2, batches[2])
        assert start(writer, table, checkpoint).awaitTermination(300)
        ingest.finish()

    assert sorted(event["batch"] for event in faults.events(journal, "commit")) == [0, 1, 1, 2]
    assert [batch for _, batch in outside.epoch_commits(table, failed.id)] == [0, 1, 2]
    assert freshlake.Table.open(table).verify().problems == []
    return [row for batch in batches for row in batch] + ingest.rows


def test_an_append_table_gets_each_row_once(spark, table, journal):
    freshlake.Table.create(table, SCHEMA)
    batches = [
        [{"id": batch * 200 + n, "revision": batch, "writer": "spark"} for n in range(200)]
        for batch in range(3)
    ]

    def ingest_rows(number):
        return [{"id": 1000 + number * 5 + n, "revision": 0, "writer": "ingest"} for n in range(5)]

    written = stream_through_failures(spark, table, journal, batches, ingest_rows)
    assert outside.rows(table) == outside.by_id(written)


def test_a_keyed_table_gets_the_highest_revision_of_each_key(spark, table, journal):
    freshlake.Table.create(table, SCHEMA, key="id", sequence_column="revision")
    # Revisions come in no order, and never tie, so the result does not depend on who commits first.
    generator = random.Random(7)
    revisions = iter(generator.sample(range(100_000), 100_000))

    def row(key, writer):
        return {"id": key, "revision": next(revisions), "writer": writer}

    def ingest_rows(number):
        contested = [row(generator.randrange(KEYS), "ingest") for _ in range(4)]
        return [*contested, row(KEYS + number, "ingest")]

    batches = [[row(generator.randrange(KEYS), "spark") for _ in range(200)] for _ in range(3)]
    written = stream_through_failures(spark, table, journal, batches, ingest_rows)
    newest = {row["id"]: row for row in sorted(written, key=itemgetter("revision"))}
    assert outside.rows(table) == outside.by_id(newest.values())


def test_complete_mode_replaces_the_rows_and_a_new_query_is_no_replay(spark, table, tmp_path):
    source = tmp_path / "source"
    deliver(source, 0, [{"id": 1}, {"id": 1}])
    counts = spark.readStream.schema("id long").json(str(source)).groupBy("id").count()
    writer = counts.writeStream.format("freshlake").outputMode("complete")
    assert start(writer, table, tmp_path / "first").awaitTermination(300)
    assert outside.rows(table) == [{"id": 1, "count": 2}]

    # With a checkpoint of its own, this query has a batch 0 too.
    deliver(source, 1, [{"id": 1}, {"id": 2}])
    assert start(writer, table, tmp_path / "second").awaitTermination(300)
    assert outside.rows(table) == [{"id": 1, "count": 3}, {"id": 2, "count": 1}]

"""An upload that its client does not finish stores nothing."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import pyarrow as pa
import pytest
from grpc import StatusCode
from support import readers
from support.clients import Adbc, Flight, Grpc, refused
from support.flight_messages import ingest_command, upload_messages

FIRST_ROW = {"id": 0, "text": "first"}
LOST_BATCH = pa.record_batch({"id": [1], "text": ["lost"]})
# Uploads the Arrow stream on its standard input, to the URL and with the command that it is given.
PIPING_CLIENT = """
import sys
from pyarrow import flight, ipc

rows = ipc.open_stream(sys.stdin.buffer)
descriptor = flight.FlightDescriptor.for_command(bytes.fromhex(sys.argv[2]))
connection = flight.connect(sys.argv[1])
writer, _ = connection.do_put(descriptor, rows.schema)
for batch in rows:
    writer.write_batch(batch)
"""


def start_table(server):
    server.connect(Flight).ingest("t", pa.Table.from_pylist([FIRST_ROW]))


def assert_has_only_its_first_row(server):
    server.wait_for_counter("statements_running", 0)
    assert server.connect(Flight).query("SELECT * FROM t").to_pylist() == [FIRST_ROW]
    server.stop()
    assert readers.deltalake(server.lake / "t").to_pylist() == [FIRST_ROW]


@contextmanager
def unfinished_upload(server, mode, megabytes):
    """A call whose rows the server has all decoded, and whose stream has not ended."""
    batch = pa.record_batch({"id": range(1, 101), "text": ["x" * 10_000] * 100})
    rows = pa.Table.from_batches([batch] * megabytes)
    may_end = threading.Event()

    def messages():
        yield from upload_messages(ingest_command("t", mode), rows)
        may_end.wait()

    # The schema is a message too.
    all_decoded = server.counters()["messages_decoded"] + 1 + megabytes
    call = server.connect(Grpc).call("DoPut", messages())
    try:
        server.wait_for_counter("messages_decoded", all_decoded)
        yield call
    finally:
        call.cancel()
        may_end.set()


# Up to 16 MiB wait in memory, and more are staged in files.
@pytest.mark.parametrize(("mode", "megabytes"), [("append", 1), ("append", 18), ("replace", 1)])
def test_a_cancelled_upload_stores_nothing(server, mode, megabytes):
    start_table(server)
    with unfinished_upload(server, mode, megabytes) as call:
        assert server.counters()["statements_running"] == 1
        assert server.connect(Flight).value("SELECT count(*) FROM t") == 1
        call.cancel()
    assert_has_only_its_first_row(server)


def test_an_upload_that_stalls_ends_at_the_idle_limit(serve):
    server = serve("--idle-timeout", "2s")
    start_table(server)
    with unfinished_upload(server, "append", 1) as call:
        assert call.code() == StatusCode.DEADLINE_EXCEEDED
        assert "sent nothing for 2s" in call.details()
    assert_has_only_its_first_row(server)


def test_the_upload_of_a_killed_client_stores_nothing(server):
    start_table(server)
    all_decoded = server.counters()["messages_decoded"] + 2
    command = [sys.executable, "-c", PIPING_CLIENT, server.url, ingest_command("t", "append").hex()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as client:
        try:
            client.stdin.write(LOST_BATCH.schema.serialize())
            client.stdin.write(LOST_BATCH.serialize())
            server.wait_for_counter("messages_decoded", all_decoded)
        finally:
            client.kill()
    assert_has_only_its_first_row(server)


def test_an_adbc_ingest_whose_source_fails_stores_nothing(server):
    start_table(server)
    all_decoded = server.counters()["messages_decoded"] + 2

    def batches():
        yield LOST_BATCH
        server.wait_for_counter("messages_decoded", all_decoded)
        raise ValueError("the source broke")

    rows = pa.RecordBatchReader.from_batches(LOST_BATCH.schema, batches())
    with refused("the source broke"):
        server.connect(Adbc).ingest("t", rows, "append")
    assert_has_only_its_first_row(server)

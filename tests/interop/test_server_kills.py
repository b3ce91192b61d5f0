"""After `kill -9` under eight writing clients, every acknowledged row is there."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from support import readers
from support.clients import CLIENT_ERRORS, Adbc, Flight
from support.server import HOLDING_LOG

CLIENTS = 8
KILLS = 2
ROWS_PER_WRITE = 3
WRITES_BEFORE_A_KILL = 3
STORES = {
    "memory": [],
    "log": HOLDING_LOG,
    "committing-log": ["--store", "log:logs", "--commit-interval", "20ms"],
}


def ids_of(*writes):
    return {f"{write}/{row}" for write in writes for row in range(ROWS_PER_WRITE)}


def write_until_failure(client, name, acknowledged):
    """Writes by `INSERT` and by ingest in turn. Returns the write that got no answer, and why."""
    for number in itertools.count():
        write = f"{name}/{number}"
        ids = sorted(ids_of(write))
        try:
            if number % 2:
                client.ingest("t", pa.table({"id": ids}), "append")
            else:
                client.write("INSERT INTO t VALUES (?)", *((key,) for key in ids))
        except CLIENT_ERRORS as error:
            return write, error
        acknowledged.append(write)


def kill_under_writes(server, run):
    """Returns the writes that were acknowledged, and those that were under way."""
    acknowledged = [[] for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        writing = []

        def have_all_written():
            failures = [client.result() for client in writing if client.done()]
            assert not failures
            return min(map(len, acknowledged)) >= WRITES_BEFORE_A_KILL

        try:
            for number, own in enumerate(acknowledged):
                client = server.connect([Adbc, Flight][number % 2])
                writing.append(pool.submit(write_until_failure, client, f"{run}/{number}", own))
            server.wait_until(have_all_written)
        finally:
            server.kill()
    return set(itertools.chain(*acknowledged)), {client.result()[0] for client in writing}


# A row that is stored twice shows only in the append table. Only the other has several shards.
@pytest.mark.parametrize("flags", [[], ["--key", "id", "--buckets", 4]], ids=["append", "keyed"])
@pytest.mark.parametrize("store", STORES)
def test_every_acknowledged_row_is_there_once(freshlake, serve, store, flags):
    freshlake("create", "lake/t", "--schema", "id string not null", *flags)
    server = serve(*STORES[store])
    # Each shard has a log of its own, so a write that got no answer may be in only some of them.
    may_be_torn = store != "memory" and "--buckets" in flags
    stored = set()

    for run in range(KILLS):
        acknowledged, under_way = kill_under_writes(server, run)
        server = serve(*STORES[store])
        rows = server.connect(Adbc).query("SELECT * FROM t ORDER BY id").to_pylist()

        found = {row["id"] for row in rows}
        assert len(found) == len(rows)
        assert found - ids_of(*under_way) == stored | ids_of(*acknowledged)
        for write in under_way:
            assert may_be_torn or len(found & ids_of(write)) in (0, ROWS_PER_WRITE)
        stored = found

    server.stop()
    assert readers.rows(readers.deltalake(server.lake / "t")) == rows
    freshlake("verify", "lake/t")


@pytest.mark.parametrize("store", ["memory", "log"])
def test_acknowledged_updates_and_deletes_are_not_undone(freshlake, serve, store):
    freshlake("create", "lake/t", "--schema", "id long, v long")
    server = serve(*STORES[store])
    client = server.connect(Adbc)
    client.write("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    client.write("UPDATE t SET v = 1 WHERE id = 1")
    client.write("DELETE FROM t WHERE id = 2")
    client.write("INSERT INTO t VALUES (4, 0)")
    server.kill()

    client = serve(*STORES[store]).connect(Adbc)
    assert client.rows("SELECT * FROM t ORDER BY id") == [(1, 1), (3, 0), (4, 0)]

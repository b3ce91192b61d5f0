"""`--listen` on `mirror` and `ingest`: their uncommitted rows are served, and only to read."""

import pyarrow as pa
import pytest
from support import readers
from support.clients import Flight, refused
from support.service import deliver

HOLDING = ["--follow", "--commit-interval", "1h"]


def wait_for_rows(server, client, table, expected):
    server.wait_until(lambda: client.rows(f"SELECT * FROM {table} ORDER BY id") == expected)


def assert_refuses_writes(client, table, schema=None):
    name = f"{schema}.{table}" if schema else table
    before = client.rows(f"SELECT * FROM {name} ORDER BY id")
    for sql in ["INSERT INTO {} (id) VALUES (9)", "UPDATE {} SET name = 'x'", "DELETE FROM {}"]:
        with refused("read-only"):
            client.write(sql.format(name))
    for target, mode in [(table, "append"), (table, "replace"), ("new", "create")]:
        with refused("read-only"):
            client.ingest(target, pa.table({"id": [9]}), mode, schema)
    assert client.rows(f"SELECT * FROM {name} ORDER BY id") == before


@pytest.fixture
def mirroring(database, mirror, listen):
    """A mirror that listens and never commits, once it has copied `items` with its one row."""
    database.sql(
        "CREATE TABLE items (id int PRIMARY KEY, name text)", "INSERT INTO items VALUES (1, 'nut')"
    )
    server = listen("mirror", database.url, mirror.lake, *HOLDING)
    client = server.connect(Flight)
    server.wait_until(lambda: ("public", "items") in client.tables())
    wait_for_rows(server, client, "public.items", [(1, "nut")])
    return server


def test_a_change_at_the_source_shows_before_its_commit(database, mirror, mirroring, driver):
    client = mirroring.connect(driver)
    changes = [
        ("INSERT INTO items VALUES (2, 'bolt')", [(1, "nut"), (2, "bolt")]),
        ("UPDATE items SET name = upper(name)", [(1, "NUT"), (2, "BOLT")]),
        ("DELETE FROM items WHERE id = 1", [(2, "BOLT")]),
    ]
    for change, expected in changes:
        database.sql(change)
        wait_for_rows(mirroring, client, "public.items", expected)
    assert readers.deltalake(mirror.path("items")).to_pylist() == [{"id": 1, "name": "nut"}]

    assert_refuses_writes(client, "items", "public")
    mirroring.stop()
    assert readers.deltalake(mirror.path("items")).to_pylist() == [{"id": 2, "name": "BOLT"}]


def test_a_column_that_the_source_gains_shows_too(database, mirroring):
    client = mirroring.connect(Flight)
    database.sql("ALTER TABLE items ADD stock int", "INSERT INTO items VALUES (2, 'bolt', 5)")
    wait_for_rows(mirroring, client, "public.items", [(1, "nut", None), (2, "bolt", 5)])
    assert client.table_schema("items", "public").names == ["id", "name", "stock"]


@pytest.fixture
def ingesting(freshlake, listen):
    """Starts an ingest of the folder `in` that listens and never commits."""
    freshlake("create", "lake/items", "--schema", "id long not null, name string", "--key", "id")
    freshlake("create", "lake/neighbour", "--schema", "id long")
    freshlake.write("in/1.csv", "id,name\n1,nut\n2,bolt\n")

    def start(*flags):
        server = listen("ingest", "lake/items", "in", *HOLDING, "--poll-interval", "20ms", *flags)
        server.wait_until(server.connect(Flight).tables)
        return server

    return start


@pytest.mark.parametrize("store", ["memory", "log:log"])
def test_an_ingest_serves_its_rows_before_their_commit(freshlake, ingesting, driver, store):
    server = ingesting("--store", store)
    client = server.connect(driver)
    assert client.tables() == [("", "items")]
    wait_for_rows(server, client, "items", [(1, "nut"), (2, "bolt")])
    deliver(freshlake, "in/2.csv", "id,name\n2,nail\n")
    wait_for_rows(server, client, "items", [(1, "nut"), (2, "nail")])
    assert readers.deltalake(server.lake / "items").num_rows == 0

    assert_refuses_writes(client, "items")
    with refused("there is no table"):
        client.query("SELECT * FROM neighbour")
    server.stop()
    committed = readers.rows(readers.deltalake(server.lake / "items"))
    assert committed == [{"id": 1, "name": "nut"}, {"id": 2, "name": "nail"}]


def test_the_log_of_an_ingest_can_be_followed(ingesting):
    server = ingesting("--store", "log:log")
    client = server.connect(Flight)
    wait_for_rows(server, client, "items", [(1, "nut"), (2, "bolt")])

    shards = [client.follow(ticket).read_all() for ticket in client.shards("items")]
    assert sorted(pa.concat_tables(shards)["name"].to_pylist()) == ["bolt", "nut"]


def test_the_flags_of_a_server_need_listen(freshlake):
    token = freshlake.write("token", "secret")
    outcome = freshlake("ingest", "t", "-", "--token-file", token, stdin="id\n1\n", code=2)
    assert "need --listen" in outcome.stderr

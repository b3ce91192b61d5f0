"""No statement and no name reaches anything outside the lake, or changes a setting.

All that these tests point at is their own: files beside the lake, and a socket on loopback.
"""

import select
import socket

import pyarrow as pa
import pytest
from pyarrow import flight
from support.clients import Flight, refused

ROWS = pa.table({"id": [1]})


@pytest.fixture
def outside(freshlake, server):
    """The folder around the lake, with the table `private` and the file `private.csv`.

    The test fails if anything there has changed by its end.
    """
    freshlake("ingest", "private", freshlake.write("private.csv", "id\n42\n"))
    server.connect(Flight).ingest("t", ROWS)

    def contents():
        own = [server.lake / "t", freshlake.folder / "logs/t", server.log]
        paths = freshlake.folder.rglob("*")
        others = [path for path in paths if not any(map(path.is_relative_to, own))]
        return {path: path.is_file() and path.read_bytes() for path in others}

    before = contents()
    yield freshlake.folder
    assert contents() == before


def assert_not_allowed(client, statements):
    for sql in statements:
        with refused("not allowed"):
            client.query(sql)
        with refused("not allowed"):
            client.write(sql)


def test_copy_writes_no_file(outside, client):
    statements = [
        f"COPY t TO '{outside}/out.csv'",
        "COPY (SELECT 1) TO 'out.parquet'",
        "COPY t TO 'lake/out.csv'",
        f"COPY t TO 'file://{outside}/private.csv' STORED AS CSV",
        f"EXPLAIN ANALYZE COPY t TO '{outside}/out.csv'",
    ]
    assert_not_allowed(client, statements)


def test_no_file_becomes_a_table(outside, client):
    create = "CREATE EXTERNAL TABLE x STORED AS CSV LOCATION"
    assert_not_allowed(client, [f"{create} '{outside}/private.csv'", f"{create} 'private.csv'"])
    for source in ["x", "'private.csv'", f"'{outside}/private.csv'"]:
        with refused("there is no table"):
            client.query(f"SELECT * FROM {source}")
    with refused("read_csv"):
        client.query("SELECT * FROM read_csv('private.csv')")


def test_no_url_is_fetched(outside, client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/t.csv"
        statements = [
            f"CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{url}'",
            f"COPY t TO '{url}'",
        ]
        assert_not_allowed(client, statements)
        with refused("there is no table"):
            client.query(f'SELECT * FROM "{url}"')

        with_callers, _, _ = select.select([listener], [], [], 0)
        assert with_callers == []


def test_no_setting_changes_and_nothing_is_defined(outside, client):
    settings = "SELECT name, value FROM information_schema.df_settings ORDER BY name"
    before = client.rows(settings)
    statements = [
        "SET datafusion.execution.batch_size = 1",
        "SET datafusion.runtime.memory_limit = '100G'",
        f"SET datafusion.runtime.temp_directory = '{outside}/spill'",
        "SET TIME ZONE '+02:00'",
        "CREATE TABLE x AS SELECT 1",
        "CREATE VIEW x AS SELECT 1",
        "CREATE SCHEMA x",
        "DROP TABLE t",
    ]
    assert_not_allowed(client, statements)
    with refused("not allowed"):
        client.query("SELECT * INTO x FROM t")

    assert client.rows(settings) == before
    assert client.tables() == [("", "t")]


def names_of_private(outside):
    """Each schema and table that would lead to `private` if they were joined to the lake's path."""
    return [
        (None, "../private"),
        ("..", "private"),
        ("t", "../../private"),
        (None, str(outside / "private")),
        (str(outside), "private"),
        (None, f"file://{outside}/private"),
    ]


def test_no_name_in_a_statement_leaves_the_lake(outside, client):
    for schema, table in [*names_of_private(outside), ("%2e%2e", "private")]:
        name = f'"{schema}"."{table}"' if schema else f'"{table}"'
        with refused("there is no table"):
            client.query(f"SELECT * FROM {name}")
        for sql in ["INSERT INTO {} VALUES (1)", "UPDATE {} SET id = 1", "DELETE FROM {}"]:
            with refused("there is no table"):
                client.write(sql.format(name))


def test_no_name_in_an_ingest_leaves_the_lake(outside, client):
    for schema, table in [*names_of_private(outside), (None, "../new"), (None, "..")]:
        with refused("there is no table"):
            client.ingest(table, ROWS, "append", schema)
        for mode in ["create", "replace"]:
            with refused("cannot name a table"):
                client.ingest(table, ROWS, mode, schema)


def test_no_name_in_a_path_or_a_ticket_leaves_the_lake(outside, server):
    client = server.connect(Flight)
    for schema, table in names_of_private(outside):
        path = [schema, table] if schema else [table]
        with refused("there is no table"):
            client.connection.get_flight_info(flight.FlightDescriptor.for_path(*path))
        with refused("there is no table"):
            client.describe("CommandGetPrimaryKeys", {2: schema, 3: table})
        with refused("there is no table"):
            client.shards(table, schema or "")
        with refused("there is no table"):
            client.follow({"schema": schema or "", "table": table, "shard": "bucket-0"})

    for shard in ["../../private", "../t/bucket-0", f"{outside}/logs/t/bucket-0"]:
        with refused("shard"):
            client.follow({"table": "t", "shard": shard}).read_all()

"""What a Flight SQL client learns of a lake's tables, and that it is never out of date."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyarrow import flight
from support.clients import Adbc, Flight, refused

ORDER_COLUMNS = pa.schema(
    [pa.field("region", pa.string(), False), pa.field("id", pa.int64(), False), ("paid", "bool")]
)


@pytest.fixture
def tables(freshlake):
    """The tables `people` and `sales.orders`, and a folder that is no table."""
    freshlake("ingest", "lake/people", "-", "--key", "id", stdin="id,name\n1,Ada\n")
    columns = "region string not null, id long not null, paid boolean"
    freshlake("create", "lake/sales/orders", "--schema", columns, "--key", "region,id")
    freshlake.write("lake/notes/readme.txt", "no table")


def test_tables_are_listed_by_schema_with_their_columns(tables, client):
    assert client.tables() == [("", "people"), ("sales", "orders")]
    assert client.table_schema("orders", "sales") == ORDER_COLUMNS
    assert client.table_schema("people").names == ["id", "name"]


def test_sql_lists_and_describes_them_too(tables, client):
    shown = client.query("SHOW TABLES").to_pylist()
    assert {"people", "orders"} <= {table["table_name"] for table in shown}
    described = client.query("DESCRIBE freshlake.sales.orders")
    assert described["column_name"].to_pylist() == ORDER_COLUMNS.names


def test_adbc_gets_the_objects_down_to_their_columns(tables, server):
    connection = server.connect(Adbc).connection
    objects = connection.adbc_get_objects(db_schema_filter="sal%", table_name_filter="ord_rs")

    [catalog] = objects.read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    [table] = schema["db_schema_tables"]
    assert (catalog["catalog_name"], schema["db_schema_name"]) == ("freshlake", "sales")
    assert (table["table_name"], table["table_type"]) == ("orders", "TABLE")
    assert [column["column_name"] for column in table["table_columns"]] == ORDER_COLUMNS.names
    assert connection.adbc_get_table_types() == ["TABLE"]
    assert connection.adbc_get_info()["vendor_name"] == "Freshlake"


def test_a_key_is_described_in_its_order(tables, server):
    key = server.connect(Flight).describe("CommandGetPrimaryKeys", {2: "sales", 3: "orders"})
    assert key["column_name"].to_pylist() == ["region", "id"]
    assert key["key_sequence"].to_pylist() == [1, 2]


def test_a_client_without_sql_lists_and_reads_tables_by_path(tables, server):
    connection = server.connect(Flight).connection
    people, orders = connection.list_flights()
    assert people.descriptor.path == [b"people"]
    assert orders.descriptor.path == [b"sales", b"orders"]

    by_path = flight.FlightDescriptor.for_path("sales", "orders")
    assert connection.get_schema(by_path).schema == orders.schema == ORDER_COLUMNS
    rows = connection.do_get(people.endpoints[0].ticket).read_all()
    assert rows.to_pylist() == [{"id": 1, "name": "Ada"}]


def test_tables_and_commits_of_other_programs_show_at_once(freshlake, server, client):
    assert client.tables() == []
    with refused("there are no tables yet"):
        client.query("SELECT * FROM ours")

    freshlake("ingest", "lake/ours", "-", stdin="id\n1\n")
    write_deltalake(server.lake / "theirs", pa.table({"id": [2]}))
    both = "SELECT id FROM ours UNION ALL SELECT id FROM theirs ORDER BY id"
    assert client.tables() == [("", "ours"), ("", "theirs")]
    assert client.rows(both) == [(1,), (2,)]

    freshlake("ingest", "lake/ours", "-", stdin="id\n3\n")
    write_deltalake(server.lake / "theirs", pa.table({"id": [4]}), mode="overwrite")
    assert client.rows(both) == [(1,), (3,), (4,)]


def test_an_added_column_is_in_the_next_statement(tables, freshlake, client):
    client.write("INSERT INTO people VALUES (2, 'Grace')")
    freshlake("alter", "lake/people", "--add", "born integer")

    assert client.table_schema("people").names == ["id", "name", "born"]
    assert client.rows("SELECT * FROM people ORDER BY id") == [(1, "Ada", None), (2, "Grace", None)]
    client.write("INSERT INTO people VALUES (3, 'Barbara', 1939)")
    assert client.rows("SELECT id, born FROM people WHERE born > 0") == [(3, 1939)]


def test_a_renamed_column_is_in_the_next_statement(tables, freshlake, serve, driver):
    client = serve().connect(driver)
    client.write("INSERT INTO people VALUES (2, 'Grace')")
    freshlake("alter", "lake/people", "--rename", "name=given")

    with refused("No field named name"):
        client.query("SELECT name FROM people")
    client.write("INSERT INTO people (id, given) VALUES (3, 'Barbara')")
    given = client.rows("SELECT given FROM people ORDER BY id")
    assert given == [("Ada",), ("Grace",), ("Barbara",)]


def test_a_prepared_statement_follows_new_rows_and_columns(tables, freshlake, server):
    client = server.connect(Adbc)
    query = "SELECT * FROM people WHERE id = ?"
    # A cursor prepares a statement only once, as long as it is given the same text.
    with client.connection.cursor() as cursor:
        assert cursor.execute(query, [2]).fetchall() == []
        client.write("INSERT INTO people VALUES (2, 'Grace')")
        assert cursor.execute(query, [2]).fetchall() == [(2, "Grace")]
        freshlake("alter", "lake/people", "--add", "born integer")
        assert cursor.execute(query, [1]).fetchall() == [(1, "Ada", None)]

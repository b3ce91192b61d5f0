"""`INSERT`, `UPDATE` and `DELETE` over Flight SQL, and what an outside reader then finds."""

from decimal import Decimal

import pyarrow as pa
import pytest
from support import readers
from support.clients import Flight, refused
from support.flight_messages import pack
from support.server import HOLDING_LOG

COLUMNS = "id long not null, name string, stock short, price decimal(5,2)"


@pytest.fixture
def items(freshlake):
    """The path of the empty primary-key table `items`."""
    freshlake("create", "lake/items", "--schema", COLUMNS, "--key", "id")
    return freshlake.folder / "lake/items"


def committed(table, *columns):
    rows = readers.rows(readers.deltalake(table))
    return [tuple(row[column] for column in columns) for row in rows]


@pytest.mark.parametrize("key", [[], ["--key", "id"]], ids=["append", "primary-key"])
@pytest.mark.parametrize("flags", [[], HOLDING_LOG], ids=["memory", "log"])
def test_rows_are_inserted_updated_and_deleted(freshlake, serve, driver, flags, key):
    freshlake("create", "lake/shop/items", "--schema", COLUMNS, *key)
    server = serve(*flags)
    client = server.connect(driver)

    insert = "INSERT INTO shop.items (id, name, stock) VALUES"
    assert client.write(f"{insert} (1, 'nut', 5), (2, 'bolt', 0)") == 2
    assert client.write(f"{insert} (?, ?, ?)", (3, "nail", 7), (4, None, 1), (5, "pin", 0)) == 3
    assert client.write("UPDATE shop.items SET name = upper(name) WHERE stock > 4") == 2
    assert client.write("UPDATE shop.items SET stock = stock + ? WHERE id = ?", (2, 1), (3, 4)) == 2
    assert client.write("DELETE FROM shop.items WHERE stock = ?", (0,)) == 2
    assert client.write("DELETE FROM shop.items WHERE id = 99") == 0

    expected = [(1, "NUT", 7), (3, "NAIL", 7), (4, None, 4)]
    assert client.rows("SELECT id, name, stock FROM shop.items ORDER BY id") == expected
    assert committed(server.lake / "shop/items", "id", "name", "stock") == expected
    assert server.counters()["rows_written"] == 11


def test_without_a_log_an_insert_is_committed_before_its_answer(items, serve, driver):
    client = serve().connect(driver)
    client.write("INSERT INTO items (id, name) VALUES (1, 'nut'), (2, 'bolt')")
    client.write("INSERT INTO items (id, name) SELECT id + 1, name FROM items")
    assert committed(items, "id", "name") == [(1, "nut"), (2, "nut"), (3, "bolt")]


def test_with_a_log_rows_are_queried_before_their_commit(items, server, client):
    client.write("INSERT INTO items (id, name) VALUES (1, 'nut'), (2, 'bolt')")
    client.write("INSERT INTO items (id, name) VALUES (1, 'nail')")
    expected = [(1, "nail"), (2, "bolt")]
    assert client.rows("SELECT id, name FROM items ORDER BY id") == expected
    assert committed(items, "id", "name") == []

    server.stop()
    assert committed(items, "id", "name") == expected


def test_with_a_log_rows_are_committed_in_the_background(items, serve):
    server = serve("--store", "log:logs", "--commit-interval", "50ms")
    server.connect(Flight).write("INSERT INTO items (id) VALUES (1)")
    server.wait_until(lambda: committed(items, "id"))
    assert committed(items, "id") == [(1,)]


def test_a_write_that_is_sent_as_a_query_gives_its_count(items, client):
    assert client.value("INSERT INTO items (id, stock) VALUES (?, 1), (2, 1)", 1) == 2
    assert client.value("UPDATE items SET stock = stock + 1 WHERE id = ?", 2) == 1
    assert client.rows("SELECT id, stock FROM items ORDER BY id") == [(1, 1), (2, 2)]


def test_such_a_write_is_done_once_however_often_its_count_is_fetched(items, server):
    client = server.connect(Flight)
    client.write("INSERT INTO items (id, stock) VALUES (1, 0)")

    update = pack("CommandStatementQuery", {1: "UPDATE items SET stock = stock + 1"})
    ticket = client.ticket_for(update)
    assert client.value("SELECT stock FROM items") == 1
    for _ in range(2):
        assert client.get(ticket).read_all().to_pylist() == [{"count": 1}]
    assert client.value("SELECT stock FROM items") == 1


def test_a_value_is_stored_exactly_or_the_whole_write_is_refused(items, client):
    client.write("INSERT INTO items VALUES (1, 'nut', 32767, 1.25)")
    cases = [
        ("INSERT INTO items (id, price) VALUES (2, 1.25), (3, 1.255)", [], "price"),
        ("INSERT INTO items (id, stock) VALUES (?, ?)", [(2, 1), (3, 70_000)], "stock"),
        ("INSERT INTO items (id, stock) VALUES (?, ?)", [(2, 1.0), (3, 1.5)], "stock"),
        ("INSERT INTO items (id) VALUES (?)", [(2,), (None,)], "`id`"),
        ("UPDATE items SET stock = stock + 1", [], "stock"),
        ("UPDATE items SET price = ?", [(Decimal("0.001"),)], "price"),
    ]
    for sql, parameter_rows, column in cases:
        with refused(column):
            client.write(sql, *parameter_rows)
        assert client.rows("SELECT * FROM items") == [(1, "nut", 32767, Decimal("1.25"))], sql


def test_an_update_that_fails_partway_says_how_far_it_came(items, client):
    client.write("INSERT INTO items (id, stock) VALUES (1, 0), (2, 0), (3, 0)")
    with refused("at row 2 of the parameters"):
        client.write("UPDATE items SET stock = ? WHERE id = ?", (5, 1), (70_000, 2), (5, 3))
    assert committed(items, "id", "stock") == [(1, 5), (2, 0), (3, 0)]


def test_a_read_only_server_refuses_every_write(freshlake, serve, driver):
    freshlake("ingest", "lake/t", "-", stdin="id\n1\n")
    client = serve("--read-only").connect(driver)

    for sql in ["INSERT INTO t VALUES (2)", "UPDATE t SET id = 2", "DELETE FROM t"]:
        for send in [client.write, client.query]:
            with refused("read-only"):
                send(sql)
    for table, mode in [("t", "append"), ("t", "replace"), ("new", "create")]:
        with refused("read-only"):
            client.ingest(table, pa.table({"id": [2]}), mode)
    assert client.rows("SELECT * FROM t") == [(1,)]
    assert client.tables() == [("", "t")]

"""Queries over Flight SQL: their parameters, their errors, and the moment that they see."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from grpc import StatusCode
from support.clients import Adbc, Flight, Grpc, keyed, refused
from support.flight_messages import descriptor_of, pack
from support.server import HOLDING_LOG

ORDERS = {
    "id": [1, 2, 3],
    "customer": ["Ada", "it's ?", None],
    "amount": [Decimal("1.50"), Decimal("20.00"), Decimal("300.25")],
    "day": [date(2024, 1, 1), date(2024, 2, 29), date(2025, 1, 1)],
}


def test_parameters_select_rows(client):
    client.ingest("orders", keyed(ORDERS))
    cases = [
        ("id = ?", [2], [2]),
        ("id = ?", [4], []),
        ("id IN (?, ?)", [3, 1], [1, 3]),
        ("id >= $2 AND id < $1 + $2", [2, 1], [1, 2]),
        ("customer = ?", ["it's ?"], [2]),
        ("customer = ?", ["' OR true --"], []),
        ("customer = 'it''s ?' OR id = ?", [3], [2, 3]),
        ("customer IS NOT DISTINCT FROM ?", [None], [3]),
        ("amount > ? AND day < ?", [Decimal("1.5"), date(2024, 3, 1)], [2]),
    ]
    for condition, parameters, ids in cases:
        found = client.query(f"SELECT id FROM orders WHERE {condition} ORDER BY id", *parameters)
        assert found["id"].to_pylist() == ids, condition

    assert client.rows("SELECT id + ? FROM orders ORDER BY id LIMIT ?", 10, 2) == [(11,), (12,)]


def test_a_result_without_rows_has_its_columns(client):
    client.ingest("orders", keyed(ORDERS))
    found = client.query("SELECT customer, day FROM orders WHERE id < 0")
    assert found == pa.schema({"customer": pa.string(), "day": pa.date32()}).empty_table()


def test_a_result_larger_than_a_message_arrives_whole(client):
    # ADBC takes no message of more than 16 MiB.
    query = "SELECT value, repeat('x', 4000) AS text FROM generate_series(1, 5000)"
    found = client.query(query)
    assert sorted(found["value"].to_pylist()) == list(range(1, 5001))
    assert found["text"].unique().to_pylist() == ["x" * 4000]


def test_an_error_says_what_is_wrong_and_leaves_the_connection_usable(client):
    client.ingest("orders", keyed(ORDERS))
    cases = [
        ("SELEC 1", [], "SELEC"),
        ("SELECT * FROM order_lines", [], "the tables are orders"),
        ("SELECT price FROM orders", [], "No field named price"),
        ("SELECT 1; SELECT 2", [], "exactly one SQL statement"),
        ("SELECT * FROM orders WHERE id = ?", [], "is 1 in the statement, but 0 in the values"),
        ("SELECT * FROM orders WHERE id = ?", [1, 2], "is 1 in the statement, but 2 in the values"),
        ("SELECT 6 / (id - 2) FROM orders", [], "Divide by zero"),
    ]
    for sql, parameters, words in cases:
        with refused(words):
            client.query(sql, *parameters)
    assert client.value("SELECT count(*) FROM orders") == 3


def test_the_status_code_tells_the_kind_of_error(server):
    client = server.connect(Grpc)
    cases = [
        ("SELECT 1", StatusCode.OK),
        ("SELEC 1", StatusCode.INVALID_ARGUMENT),
        ("SELECT * FROM absent", StatusCode.NOT_FOUND),
        ("SET datafusion.execution.batch_size = 1", StatusCode.PERMISSION_DENIED),
    ]
    for sql, code in cases:
        descriptor = descriptor_of(pack("CommandStatementQuery", {1: sql}))
        assert client.status("GetFlightInfo", descriptor) == code, sql
    assert client.status("DoGet", {1: b"no ticket"}) == StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("flags", [[], HOLDING_LOG], ids=["memory", "log"])
def test_a_row_written_by_one_client_is_in_the_next_query_of_another(serve, flags):
    server = serve(*flags)
    clients = [server.connect(Adbc), server.connect(Flight)]
    clients[0].ingest("t", keyed({"id": [0], "v": [0]}))

    for writer, reader in itertools.permutations(clients):
        writer.write("INSERT INTO t VALUES (?, ?)", (1, 10))
        assert reader.rows("SELECT v FROM t WHERE id = 1") == [(10,)]
        writer.ingest("t", pa.table({"id": [1], "v": [20]}), "append")
        assert reader.rows("SELECT v FROM t WHERE id = 1") == [(20,)]
        writer.write("UPDATE t SET v = v + 1 WHERE id = 1")
        assert reader.rows("SELECT v FROM t WHERE id = 1") == [(21,)]
        writer.write("DELETE FROM t WHERE id = 1")
        assert reader.rows("SELECT * FROM t") == [(0, 0)]


@pytest.mark.parametrize(
    "flags", [[], ["--store", "log:logs", "--commit-interval", "50ms"]], ids=["memory", "log"]
)
def test_a_self_join_sees_one_moment_under_a_stream_of_writes(serve, driver, flags):
    """Each write gives all rows the next version, so two moments would show as two versions."""
    keys = 16
    server = serve(*flags)
    writer = server.connect(driver)
    reader = server.connect(driver)
    writer.ingest("t", keyed({"id": range(keys), "version": [0] * keys}, buckets=4))
    has_seen_enough = threading.Event()

    def write_versions():
        version = 0
        while not has_seen_enough.is_set():
            version += 1
            writer.write("INSERT INTO t VALUES (?, ?)", *((key, version) for key in range(keys)))

    join = """
        SELECT a.version, b.version, (SELECT max(version) FROM t)
        FROM t AS a JOIN t AS b ON a.id = b.id
    """
    seen = []

    def has_seen_ten_versions():
        assert not writing.done(), writing.exception()
        rows = reader.rows(join)
        version = rows[0][0]
        assert rows == [(version, version, version)] * keys
        seen.append(version)
        return len(set(seen)) >= 10

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write_versions)
        try:
            server.wait_until(has_seen_ten_versions)
        finally:
            has_seen_enough.set()
        writing.result()
    assert seen == sorted(seen)

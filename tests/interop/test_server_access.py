"""Who may call a server: its token, TLS, and the addresses that need them."""

import pyarrow as pa
import pytest
from grpc import StatusCode
from support.certificates import Authority
from support.clients import Flight, Grpc, refused
from support.flight_messages import descriptor_of, ingest_command, pack, upload_messages
from support.server import HOLDING_LOG

TOKEN = "open-sesame"
ROWS = pa.table({"id": [1]})
QUERY = descriptor_of(pack("CommandStatementQuery", {1: "SELECT * FROM t"}))
# Every method of Flight, with the messages of a call that is valid.
CALLS = [
    ("Handshake", [{}]),
    ("ListFlights", [{}]),
    ("GetFlightInfo", [QUERY]),
    ("PollFlightInfo", [QUERY]),
    ("GetSchema", [QUERY]),
    ("DoGet", [{1: pack("CommandGetTables", {})}]),
    ("DoGet", [{1: '{"table": "t", "shard": "bucket-0"}'}]),
    ("DoPut", upload_messages(ingest_command("t", "append"), ROWS)),
    ("DoExchange", [{}]),
    ("DoAction", [{1: "Counters"}]),
    ("DoAction", [{1: "ListShards", 2: '{"table": "t"}'}]),
    ("ListActions", [{}]),
]
UNIMPLEMENTED = {"PollFlightInfo", "DoExchange"}
# It is reserved for documentation, so no machine has it. A server that tried to bind it would
# fail with another message and another exit code, and nothing would listen.
OUTSIDE_ADDRESS = "192.0.2.1:8815"


@pytest.fixture
def token_flags(freshlake):
    return ["--token-file", freshlake.write("token", TOKEN + "\n")]


@pytest.fixture(scope="module")
def authority():
    return Authority("trusted")


@pytest.fixture
def tls_flags(freshlake, authority):
    certificate, key = authority.certify_loopback()
    freshlake.write("server.pem", certificate)
    freshlake.write("server.key", key)
    return ["--tls-cert", "server.pem", "--tls-key", "server.key"]


def test_every_method_needs_the_token(serve, token_flags):
    server = serve(*HOLDING_LOG, *token_flags)
    owner = server.connect(Flight, token=TOKEN)
    owner.ingest("t", ROWS)

    for token in [None, "wrong", TOKEN[:-1], TOKEN + "x", TOKEN.upper()]:
        stranger = server.connect(Grpc, token=token)
        for method, messages in CALLS:
            assert stranger.status(method, *messages) == StatusCode.UNAUTHENTICATED, (method, token)
    assert owner.value("SELECT count(*) FROM t") == 1

    friend = server.connect(Grpc, token=TOKEN)
    for method, messages in CALLS:
        expected = StatusCode.UNIMPLEMENTED if method in UNIMPLEMENTED else StatusCode.OK
        assert friend.status(method, *messages) == expected, method
    assert owner.value("SELECT count(*) FROM t") == 2
    assert TOKEN not in server.stderr


@pytest.mark.parametrize(
    ("token", "words"), [(None, "needs its token"), ("wrong", "is not this server's")]
)
def test_a_client_without_the_token_can_do_nothing(serve, token_flags, driver, token, words):
    server = serve(*token_flags)
    owner = server.connect(driver, token=TOKEN)
    owner.ingest("t", ROWS)

    stranger = server.connect(driver, token=token)
    calls = [
        stranger.tables,
        lambda: stranger.table_schema("t"),
        lambda: stranger.query("SELECT * FROM t"),
        lambda: stranger.query("SELECT * FROM t WHERE id = ?", 1),
        lambda: stranger.write("DELETE FROM t"),
        lambda: stranger.ingest("new", ROWS),
    ]
    for call in calls:
        with refused(words):
            call()
    assert owner.tables() == [("", "t")]
    assert owner.rows("SELECT * FROM t WHERE id = ?", 1) == [(1,)]


def test_neither_a_ticket_nor_an_earlier_call_stands_for_the_token(serve, token_flags):
    client = serve(*token_flags).connect(Flight, token=TOKEN)
    ticket = client.ticket_for(pack("CommandStatementQuery", {1: "SELECT 1"}))
    assert client.get(ticket).read_all().num_rows == 1
    with refused("needs its token"):
        client.connection.do_get(ticket).read_all()


def test_tls_serves_those_who_trust_its_certificate(
    serve, token_flags, tls_flags, authority, driver
):
    server = serve(*token_flags, *tls_flags)
    assert server.url.startswith("grpc+tls://")

    doubter = server.connect(driver, token=TOKEN, authority=Authority("other").certificate)
    with refused("certificate"):
        doubter.query("SELECT 1")
    with refused("needs its token"):
        server.connect(driver, authority=authority.certificate).query("SELECT 1")

    client = server.connect(driver, token=TOKEN, authority=authority.certificate)
    client.ingest("t", ROWS)
    assert client.query("SELECT * FROM t") == ROWS


def test_a_server_with_tls_answers_no_plain_text(serve, tls_flags):
    server = serve(*tls_flags)
    client = Grpc(server.url.replace("grpc+tls", "grpc"))
    assert client.status("ListActions", {}) == StatusCode.UNAVAILABLE
    client.close()


def test_the_sql_command_sends_the_token_over_tls(
    freshlake, serve, token_flags, tls_flags, authority
):
    server = serve(*token_flags, *tls_flags)
    trusted = ["--tls-ca", freshlake.write("trusted.pem", authority.certificate)]
    other = ["--tls-ca", freshlake.write("other.pem", Authority("other").certificate)]
    ask = ["sql", "--server", server.url, "SELECT 1 AS one"]

    assert freshlake(*ask, *token_flags, *trusted).rows == [{"one": 1}]
    assert "needs its token" in freshlake(*ask, *trusted, code=1).stderr
    assert "certificate" in freshlake(*ask, *token_flags, *other, code=1).stderr


def assert_outside_address_is_refused(freshlake, command, token_flags, tls_flags):
    cases = [
        ([], "needs a token"),
        (["--insecure"], "needs a token"),
        (tls_flags, "needs a token"),
        (token_flags, "needs TLS"),
    ]
    for flags, words in cases:
        message = freshlake(*command, "--listen", OUTSIDE_ADDRESS, *flags, code=2).stderr
        assert f"other machines could reach {OUTSIDE_ADDRESS}, so it {words}" in message
    assert not (freshlake.folder / "lake").exists()


@pytest.mark.parametrize("command", [["serve", "lake"], ["ingest", "lake/t", "in.csv", "--follow"]])
def test_an_outside_address_is_refused_before_it_is_bound(
    freshlake, token_flags, tls_flags, command
):
    freshlake.write("in.csv", "id\n1\n")
    assert_outside_address_is_refused(freshlake, command, token_flags, tls_flags)


def test_a_mirror_refuses_it_before_it_touches_the_source(
    database, freshlake, token_flags, tls_flags
):
    database.sql("CREATE TABLE items (id int PRIMARY KEY)")
    command = ["mirror", database.url, "lake", "--follow"]
    assert_outside_address_is_refused(freshlake, command, token_flags, tls_flags)
    assert database.sql("SELECT slot_name FROM pg_replication_slots") == []


def test_a_server_does_not_start_with_a_token_or_a_key_that_it_cannot_use(freshlake, tls_flags):
    freshlake.write("empty", "\n")
    cases = [
        (["--token-file", "empty"], 2, "a token must be one word"),
        (["--token-file", "absent"], 1, "cannot read --token-file absent"),
        (["--tls-cert", "server.pem", "--tls-key", "empty"], 2, "cannot be used"),
    ]
    for flags, code, words in cases:
        outcome = freshlake("serve", "lake", "--listen", "127.0.0.1:0", *flags, code=code)
        assert words in outcome.stderr

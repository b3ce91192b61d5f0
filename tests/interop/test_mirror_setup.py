"""Setting a mirror up and removing it: what it refuses, and that it never harms the source."""

import re
import shutil
import socket
import uuid
from urllib.parse import quote

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from support import postgres, readers
from support.certificates import Authority
from support.mirror import Mirror

# Each of its signs means something in a URL or in a password file.
PASSWORD = "hush-hush:@/%"
# The part of it that no escaping changes.
SECRET = "hush-hush"


def create_table(database, name="items", columns="id int PRIMARY KEY, amount int"):
    database.sql(
        f"CREATE TABLE {name} ({columns})",
        f"INSERT INTO {name} (id, amount) VALUES (1, 10), (2, 20), (3, 30)",
    )


def update_and_delete(database, table="items"):
    """The server refuses both if the table publishes them and has no replica identity."""
    assert database.sql(f"UPDATE {table} SET amount = 11 WHERE id = 1 RETURNING id") == [(1,)]
    assert database.sql(f"DELETE FROM {table} WHERE id = 2 RETURNING id") == [(2,)]


def slots(database):
    query = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
    return {name for (name,) in database.sql(query)}


def published(database):
    return {name for (name,) in database.sql("SELECT tablename FROM pg_publication_tables")}


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_nothing_left(database):
    assert slots(database) == set()
    assert database.sql("SELECT pubname FROM pg_publication") == []


def assert_copies_and_streams(mirror, run):
    """`run` mirrors the table `items`. A copy and a stream have connections of their own."""
    copy = run()
    assert copy.stats["copies"] == 1
    update_and_delete(mirror.database)
    stream = run()
    assert stream.stats["copies"] == 0
    mirror.assert_equal("items")
    return [copy, stream]


def run_at(url, mirror, code=0, env=None):
    """Runs the mirror with another URL, and with no password but those that the test gives."""
    no_password = {"PGPASSWORD": "", "PGPASSFILE": str(mirror.lake.with_name("absent"))}
    env = no_password | (env or {})
    return mirror.freshlake("mirror", url, mirror.lake, "--stats", code=code, env=env)


@pytest.fixture
def items(database):
    create_table(database)


@pytest.fixture
def mirror_of(freshlake, tmp_path):
    """Makes the table `items` on a server, and returns a mirror of it into the test's lake."""

    def make(server):
        database = postgres.Database(server, "postgres")
        create_table(database)
        return Mirror(freshlake, database, tmp_path / "lake")

    return make


@pytest.fixture
def closed_port():
    """A loopback port that refuses connections, and that no other program can take."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


# The server's settings


def test_a_wrong_wal_level_is_refused_with_the_statement_that_sets_it(new_server, mirror_of):
    mirror = mirror_of(new_server(wal_level="replica"))

    message = mirror(code=1).stderr
    assert "ALTER SYSTEM SET wal_level = logical" in message
    assert "restart" in message
    assert_nothing_left(mirror.database)


def test_a_server_with_no_free_slot_is_refused(new_server, mirror_of):
    mirror = mirror_of(new_server(max_replication_slots="1"))
    mirror.database.sql("SELECT pg_create_physical_replication_slot('standby')")

    assert "raise max_replication_slots" in mirror(code=1).stderr
    assert_nothing_left(mirror.database)

    mirror.database.sql("SELECT pg_drop_replication_slot('standby')")
    assert_copies_and_streams(mirror, mirror)


def test_a_server_whose_commits_would_wait_for_the_mirror_is_refused(new_server, mirror_of):
    # Without `local`, the test's own commits would wait for a standby.
    mirror = mirror_of(new_server(synchronous_standby_names="*", synchronous_commit="local"))

    message = mirror(code=1).stderr
    assert "synchronous_standby_names" in message
    assert "without `*`" in message
    assert_nothing_left(mirror.database)


# The user's rights


@pytest.fixture
def user(database, items):
    """A user who is no superuser, and has just the rights that a mirror needs."""
    name = f"user_{uuid.uuid4().hex}"
    database.sql(
        f"CREATE ROLE {name} LOGIN REPLICATION",
        f"GRANT CREATE ON DATABASE {database.name} TO {name}",
        f"ALTER TABLE items OWNER TO {name}",
    )
    yield name
    database.sql(f"DROP OWNED BY {name} CASCADE", f"DROP ROLE {name}")


def test_a_user_with_just_the_rights_needed_can_mirror_and_drop(mirror, database, user):
    url = database.server.url(database.name, user)
    assert_copies_and_streams(mirror, lambda: run_at(url, mirror))

    mirror.freshlake("mirror", url, mirror.lake, "--drop")
    assert_nothing_left(database)


MISSING_RIGHTS = {
    "replication": ("ALTER ROLE {user} NOREPLICATION", "may not replicate"),
    "create": ("REVOKE CREATE ON DATABASE {database} FROM {user}", "may not create a publication"),
    "ownership": ("ALTER TABLE items OWNER TO postgres", "only the owner of public.items"),
    "select": ("REVOKE SELECT ON items FROM {user}", "may not read public.items"),
    "row security": (
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        "row-level security",
    ),
}


@pytest.mark.parametrize("right", MISSING_RIGHTS)
def test_a_missing_right_is_refused_with_statements_that_grant_it(mirror, database, user, right):
    revocation, problem = MISSING_RIGHTS[right]
    database.sql(revocation.format(user=user, database=database.name))
    url = database.server.url(database.name, user)

    message = run_at(url, mirror, code=1).stderr
    assert problem in message
    assert_nothing_left(database)

    remedies = re.findall(r"`((?:GRANT|ALTER) [^`]+)`", message)
    assert remedies, message
    database.sql(*remedies)
    run_at(url, mirror)
    mirror.assert_equal("items")


# Reaching the server


def test_an_unknown_database_is_named(mirror, postgres_server):
    message = run_at(postgres_server.url("misspelt"), mirror, code=1).stderr
    assert "misspelt" in message
    assert "check the database's name" in message
    assert files_under(mirror.lake) == {}


def test_a_port_on_which_nothing_listens_is_named(freshlake, closed_port):
    url = f"postgres://postgres@127.0.0.1:{closed_port}/source"
    message = freshlake("mirror", url, "lake", code=1).stderr
    assert f"no connection to PostgreSQL: 127.0.0.1:{closed_port}" in message
    assert files_under(freshlake.folder / "lake") == {}


def test_a_unix_socket_serves_as_the_host(mirror, database, items):
    server = database.server
    url = f"postgres://postgres@/{database.name}?host={server.folder}&port={server.port}"
    assert_copies_and_streams(mirror, lambda: run_at(url, mirror))


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("mysql://{login}/source", "must look like postgres://"),
        ("postgres://{login}/source?sslmode=always", "sslmode must be"),
        ("postgres://{login}/source?colour=red", "unknown parameter"),
        ("postgres://{login}/source?connect_timeout=soon", "must be a number"),
        ("postgres://{login},127.0.0.1:{port}/source", "one host"),
    ],
)
def test_a_bad_url_is_a_misuse_and_is_not_quoted(freshlake, closed_port, url, problem):
    url = url.format(login=f"me:{SECRET}@127.0.0.1:{closed_port}", port=closed_port)
    message = freshlake("mirror", url, "lake", code=2).stderr
    assert problem in message
    assert SECRET not in message


def test_a_bad_slot_name_or_pattern_is_a_misuse(mirror, items):
    for name in ["", "Upper", "1st", "with-dash", "it's", "x" * 56]:
        assert "a slot's name must be" in mirror("--slot", name, code=2).stderr
    assert "is no pattern" in mirror("--tables", "[items", code=2).stderr
    assert_nothing_left(mirror.database)


# TLS and passwords


@pytest.fixture(scope="module")
def authority():
    return Authority("trusted")


@pytest.fixture(scope="module")
def guarded_server(postgres_programs, authority):
    """It lets the user `guarded` in only with TLS and SCRAM."""
    certificate, key = authority.certify_loopback()
    rules = [
        b"host all postgres 127.0.0.1/32 trust\n",
        b"hostssl all guarded 127.0.0.1/32 scram-sha-256\n",
    ]
    files = {"server.crt": certificate, "server.key": key, "pg_hba.conf": b"".join(rules)}

    server = postgres.Server(postgres_programs, {"fsync": "off", "wal_writer_delay": "10ms"})
    try:
        for name, content in files.items():
            path = server.data / name
            path.write_bytes(content)
            path.chmod(0o600)
            server.give(path)
        server.configure({"ssl": "on", "password_encryption": "scram-sha-256"})
        server.restart()
        create_user = f"CREATE ROLE guarded LOGIN SUPERUSER PASSWORD '{PASSWORD}'"
        postgres.Database(server, "postgres").sql(create_user)
        yield server
    finally:
        server.remove()


@pytest.fixture
def guarded(guarded_server, freshlake, tmp_path):
    """The mirror of a database on the guarded server."""
    database = guarded_server.create_database("source")
    create_table(database)
    yield Mirror(freshlake, database, tmp_path / "lake")
    database.remove()


def guarded_url(mirror, password=None, query="sslmode=require"):
    login = "guarded" if password is None else f"guarded:{quote(password, safe='')}"
    return f"{mirror.database.server.url(mirror.database.name, login)}?{query}"


def verifying(mirror, authority):
    path = mirror.freshlake.write("authority.pem", authority.certificate)
    return f"sslmode=verify-full&sslrootcert={quote(str(path))}"


def test_tls_with_a_verified_certificate_and_scram(guarded, authority):
    url = guarded_url(guarded, PASSWORD, verifying(guarded, authority))
    assert_copies_and_streams(guarded, lambda: run_at(url, guarded))


def test_a_password_that_scram_normalises_is_accepted(guarded):
    password = "pa\u0308ss\u00a0\ufb01"
    guarded.database.sql(f"ALTER ROLE guarded PASSWORD '{password}'")
    try:
        url = guarded_url(guarded, password)
        assert_copies_and_streams(guarded, lambda: run_at(url, guarded))
    finally:
        guarded.database.sql(f"ALTER ROLE guarded PASSWORD '{PASSWORD}'")


def test_a_certificate_of_another_authority_is_refused(guarded):
    url = guarded_url(guarded, PASSWORD, verifying(guarded, Authority("other")))
    message = run_at(url, guarded, code=1).stderr
    assert "certificate" in message
    assert "sslrootcert" in message
    assert_nothing_left(guarded.database)


def test_a_server_that_needs_tls_is_explained_to_a_client_without_it(guarded):
    url = guarded_url(guarded, PASSWORD, "sslmode=disable")
    message = run_at(url, guarded, code=1).stderr
    assert "pg_hba.conf" in message
    assert "sslmode" in message


@pytest.mark.parametrize(
    ("password", "problem"),
    [(f"{SECRET}-wrong", "password authentication failed"), (None, "asks for a password")],
    ids=["wrong", "missing"],
)
def test_a_refused_login_says_where_passwords_come_from(guarded, password, problem):
    message = run_at(guarded_url(guarded, password), guarded, code=1).stderr
    assert problem in message
    assert "PGPASSWORD" in message
    assert SECRET not in message
    assert_nothing_left(guarded.database)


def write_password_file(mirror):
    port = mirror.database.server.port
    escaped = PASSWORD.replace(":", r"\:")
    lines = f"127.0.0.1:{port}:*:other:wrong\n127.0.0.1:{port}:*:guarded:{escaped}\n"
    path = mirror.freshlake.write("pgpass", lines)
    path.chmod(0o600)
    return path


@pytest.mark.parametrize("place", ["URL", "PGPASSWORD", "PGPASSFILE"])
def test_a_password_is_found_and_is_neither_shown_nor_stored(guarded, place):
    url = guarded_url(guarded, PASSWORD if place == "URL" else None)
    variables = {"PGPASSWORD": PASSWORD, "PGPASSFILE": str(write_password_file(guarded))}
    env = {name: value for name, value in variables.items() if name == place}

    outcomes = assert_copies_and_streams(guarded, lambda: run_at(url, guarded, env=env))
    for outcome in outcomes:
        assert SECRET not in outcome.stdout + outcome.stderr
    for path, content in files_under(guarded.lake).items():
        assert SECRET.encode() not in content, path


# No statement on the source fails


def test_tables_that_cannot_be_published_are_left_out_and_stay_writable(mirror, database, items):
    create_table(database, "keyless", "id int, amount int")
    create_table(database, "deferred", "id int PRIMARY KEY DEFERRABLE, amount int")
    create_table(database, "nameless")
    create_table(database, "unlogged")
    database.sql(
        "ALTER TABLE nameless REPLICA IDENTITY NOTHING",
        "ALTER TABLE unlogged SET UNLOGGED",
        "CREATE TABLE parted (id int PRIMARY KEY, amount int) PARTITION BY RANGE (id)",
        "CREATE TABLE part PARTITION OF parted DEFAULT",
        "ALTER TABLE part REPLICA IDENTITY NOTHING",
        "INSERT INTO parted TABLE items",
    )

    warnings = mirror().stderr
    assert published(database) == {"items"}
    for table in ["keyless", "deferred", "nameless", "unlogged", "parted"]:
        assert f"public.{table} is left out" in warnings
        assert not mirror.path(table).exists()
        update_and_delete(database, table)
    mirror.assert_equal("items")


def publishes_generated_columns(database):
    return int(database.value("SHOW server_version_num")) >= 180_000


def test_a_generated_column_in_the_replica_identity_fails_no_statement(mirror, database):
    twice = "twice int GENERATED ALWAYS AS (2 * id) STORED"
    create_table(database, "derived", f"id int, amount int, {twice} PRIMARY KEY")
    create_table(database, "whole", f"id int PRIMARY KEY, amount int, {twice}")
    database.sql("ALTER TABLE whole REPLICA IDENTITY FULL")

    warnings = mirror().stderr
    update_and_delete(database, "derived")
    update_and_delete(database, "whole")
    mirror()

    if publishes_generated_columns(database):
        mirror.assert_equal("derived", "whole")
    else:
        assert "public.derived is left out" in warnings
        assert "public.whole.twice is left out" in warnings
        assert mirror.rows("whole") == {(1, 11): 1, (3, 30): 1}


def test_a_virtual_column_in_the_replica_identity_fails_no_statement(mirror, database, items):
    if not publishes_generated_columns(database):
        pytest.skip("virtual columns need PostgreSQL 18")
    twice = "twice int GENERATED ALWAYS AS (2 * id) VIRTUAL"
    create_table(database, "whole", f"id int PRIMARY KEY, amount int, {twice}")
    database.sql("ALTER TABLE whole REPLICA IDENTITY FULL")

    assert "public.whole is left out" in mirror().stderr
    update_and_delete(database, "whole")


def test_an_append_only_table_gets_its_inserts_and_stays_writable(mirror, database):
    create_table(database, "events", "id int, amount int")
    assert "--append-only" in mirror(code=1).stderr
    assert_nothing_left(database)

    mirror("--append-only", "events")
    update_and_delete(database, "events")
    database.sql("INSERT INTO events VALUES (3, 30), (4, 40)")
    assert mirror("--append-only", "events").stats["copies"] == 0

    rows = readers.rows(readers.duck(mirror.path("events")))
    expected = [(1, 10), (2, 20), (3, 30), (3, 30), (4, 40)]
    assert [(row["id"], row["amount"]) for row in rows] == expected


def test_a_table_that_loses_its_key_leaves_the_publication(mirror, database, items):
    create_table(database, "loose")
    mirror.follow()
    mirror.wait_until_equal("items", "loose")

    database.sql("ALTER TABLE loose DROP CONSTRAINT loose_pkey")
    mirror.freshlake.wait_until(lambda: published(database) == {"items"})
    update_and_delete(database, "loose")
    update_and_delete(database, "items")
    mirror.wait_until_equal("items")
    assert "public.loose is left out" in mirror.log


def test_the_only_table_leaves_the_publication_when_it_has_lost_its_key(mirror, database, items):
    mirror()
    database.sql("ALTER TABLE items DROP CONSTRAINT items_pkey")

    # Whether a run with no table left succeeds does not matter to the source.
    assert "public.items is left out" in mirror(code=None).stderr
    assert published(database) == set()
    update_and_delete(database)


# A mirror that cannot go on


def assert_stops_until_dropped(mirror, reason):
    tables = files_under(mirror.lake / "public")
    message = mirror(code=1).stderr
    assert reason in message
    assert "--drop" in message
    assert files_under(mirror.lake / "public") == tables

    mirror("--drop")
    assert_nothing_left(mirror.database)
    assert mirror().stats["copies"] == 1
    mirror.assert_equal("items")


LOSSES = {
    "dropped slot": ("SELECT pg_drop_replication_slot('freshlake')", "has been dropped"),
    "advanced slot": (
        "SELECT pg_replication_slot_advance('freshlake', pg_current_wal_lsn())",
        "is past what the lake has",
    ),
    "dropped publication": ("DROP PUBLICATION freshlake", "dropped or altered"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_lost_changes_stop_the_run_until_the_mirror_is_dropped(mirror, database, items, loss):
    statement, reason = LOSSES[loss]
    mirror()
    update_and_delete(database)

    # The server frees the slot a moment after the run has ended.
    is_idle = "SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'freshlake'"
    mirror.freshlake.wait_until(lambda: database.value(is_idle))
    database.sql(statement)
    assert_stops_until_dropped(mirror, reason)


def test_another_server_stops_the_run_until_the_mirror_is_dropped(
    mirror, items, new_server, mirror_of
):
    mirror()
    other = mirror_of(new_server())
    update_and_delete(other.database)
    assert_stops_until_dropped(other, "another server")


def test_a_damaged_record_stops_the_run_until_the_mirror_is_dropped(mirror, database, items):
    mirror()
    update_and_delete(database)
    (record,) = (mirror.lake / "_freshlake" / "mirror").glob("*.json")
    record.write_bytes(record.read_bytes()[:40])

    before = files_under(mirror.lake)
    message = mirror(code=1).stderr
    assert record.name in message
    assert "damaged" in message
    assert files_under(mirror.lake) == before

    mirror("--drop", "--slot", "freshlake")
    assert_nothing_left(database)
    mirror()
    mirror.assert_equal("items")


# Two mirrors


def test_a_second_mirror_on_the_lake_is_refused_and_the_first_goes_on(mirror, database, items):
    first = mirror.follow()
    mirror.wait_until_equal("items")

    assert "another mirror is running" in mirror(code=1).stderr
    assert "already has a mirror" in mirror("--slot", "second", code=1).stderr
    assert slots(database) == {"freshlake"}

    update_and_delete(database)
    mirror.wait_until_equal("items")
    assert first.poll() is None


def test_a_second_mirror_is_refused_during_the_first_copy(mirror, database, items):
    with database.connect() as writer:
        # The copy waits for its snapshot until this transaction ends.
        writer.execute("BEGIN")
        writer.execute("INSERT INTO items VALUES (4, 40)")
        first = mirror.follow()
        mirror.freshlake.wait_until(lambda: slots(database) == {"freshlake"})

        assert "another mirror is running" in mirror(code=1).stderr
        assert "already has a mirror" in mirror("--slot", "second", code=1).stderr
        writer.execute("COMMIT")

    mirror.wait_until_equal("items")
    assert first.poll() is None


def test_another_lake_needs_a_slot_of_its_own(mirror, database, items, tmp_path):
    other = Mirror(mirror.freshlake, database, tmp_path / "other")
    mirror()
    assert "--slot NAME" in other(code=1).stderr
    other("--slot", "second")
    assert slots(database) == {"freshlake", "second"}

    # Each lake remembers its slot.
    update_and_delete(database)
    for each in [mirror, other]:
        assert each().stats["copies"] == 0
        each.assert_equal("items")

    other("--drop")
    assert slots(database) == {"freshlake"}


# Removing a mirror


def test_drop_removes_all_but_the_tables(mirror, database, items):
    mirror()
    tables = files_under(mirror.lake / "public")

    assert mirror("--drop").stats["slots_dropped"] == 1
    assert_nothing_left(database)
    assert files_under(mirror.lake) == tables


def test_drop_needs_the_name_of_the_slot_once_the_lake_is_gone(mirror, database, items):
    mirror("--slot", "orphan")
    shutil.rmtree(mirror.lake)

    assert "name that slot" in mirror("--drop", code=2).stderr
    assert slots(database) == {"orphan"}
    assert mirror("--drop", "--slot", "orphan").stats["slots_dropped"] == 1
    assert_nothing_left(database)


# Which tables are written


def test_a_table_that_no_mirror_wrote_is_not_overwritten(mirror, database, items):
    write_deltalake(mirror.path("items"), pa.table({"id": [7], "amount": [70]}))
    before = files_under(mirror.lake)

    assert "public.items that no mirror wrote" in mirror(code=1).stderr
    assert files_under(mirror.lake) == before
    assert_nothing_left(database)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("orders", {"public/orders", "shop/orders"}),
        ("shop.*", {"shop/orders", "shop/stock"}),
        ("public.item?,*.stock", {"public/items", "shop/stock"}),
    ],
)
def test_patterns_choose_the_tables(mirror, database, items, patterns, expected):
    database.sql("CREATE SCHEMA shop")
    for table in ["public.orders", "shop.orders", "shop.stock"]:
        create_table(database, table)

    mirror("--tables", patterns)
    logs = mirror.lake.glob("*/*/_delta_log")
    assert {log.parent.relative_to(mirror.lake).as_posix() for log in logs} == expected
    members = database.sql("SELECT schemaname || '/' || tablename FROM pg_publication_tables")
    assert {name for (name,) in members} == expected


def test_a_pattern_that_matches_nothing_is_named(mirror, database, items):
    assert "no table matches `itmes`" in mirror("--tables", "itmes", code=1).stderr
    assert_nothing_left(database)

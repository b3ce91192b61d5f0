"""A mirror's stream has each committed change once, and the run behaves as a service should."""

import random
import re
from contextlib import contextmanager

import pytest
from support.command import PATIENCE_SECONDS
from support.delta_log import entries
from support.mirror import Mirror
from support.postgres import Database
from support.service import METRICS_ANNOUNCEMENT, get_from_announced, log_records
from test_terminal import on_terminal

pytest_plugins = ["support.s3_server"]

# A key would hide a row that is applied twice, so many tests also fill a table that has none.
KEYED_AND_KEYLESS = ["CREATE TABLE t (id int PRIMARY KEY, n int)", "CREATE TABLE events (LIKE t)"]
APPEND_ONLY = ["--append-only", "events"]
METRICS = ["--metrics", "127.0.0.1:0"]


@pytest.fixture
def mirror_with(new_server, freshlake, tmp_path):
    """Makes a mirror of the tables `t` and `events`, on a server of its own with these settings."""

    def make(**settings):
        database = new_server(**settings).create_database("source")
        database.sql(*KEYED_AND_KEYLESS)
        return Mirror(freshlake, database, tmp_path / "lake")

    return make


def insert(key):
    return f"INSERT INTO t VALUES ({key}, 0); INSERT INTO events VALUES ({key}, 0)"


def incompressible(length, seed):
    return random.Random(seed).randbytes(length // 2).hex()


def assert_streams(mirror, tables, *flags):
    """A run makes the tables equal, and does so without a copy, which would hide any fault."""
    assert mirror(*flags).stats["copies"] == 0
    mirror.assert_equal(*tables)


def assert_is_out_of_line(database):
    toast = "SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE relname = 't'"
    assert database.value(toast) > 0


def changes_data(entry):
    return re.search(r'"dataChange":\s*true', entry.read_text()) is not None


def wait_until_it_blocks(mirror, connection):
    """Waits until some session needs a lock that this connection has."""
    pid = connection.info.backend_pid
    blocked = f"SELECT 1 FROM pg_stat_activity WHERE {pid} = ANY(pg_blocking_pids(pid))"
    mirror.freshlake.wait_until(lambda: mirror.database.sql(blocked))


@contextmanager
def held_after_the_slot(mirror, table, *flags):
    """Starts a new mirror, and yields it with a transaction that locks it out of the table.

    The making of a slot waits for the open transactions, and then for those that have begun
    meanwhile. A third one is not waited for, so it can take the lock before the copy does.
    """
    database = mirror.database
    with database.connect() as first, database.connect() as second, database.connect() as holder:
        first.execute("BEGIN; SELECT pg_current_xact_id()")
        process = mirror.follow(*flags)
        wait_until_it_blocks(mirror, first)

        second.execute("BEGIN; SELECT pg_current_xact_id()")
        first.execute("COMMIT")
        wait_until_it_blocks(mirror, second)

        holder.execute(f"BEGIN; LOCK TABLE {table}")
        second.execute("COMMIT")
        wait_until_it_blocks(mirror, holder)
        assert database.value("SELECT confirmed_flush_lsn FROM pg_replication_slots") is not None
        yield process, holder


def get(mirror, path):
    """The status and body of an answer from a run that was started with `METRICS`."""
    mirror.freshlake.wait_until(lambda: METRICS_ANNOUNCEMENT.search(mirror.log))
    return get_from_announced(mirror.log, path)


def metrics(mirror):
    _, body = get(mirror, "/metrics")
    samples = re.findall(r"^freshlake_mirror_(\w+) (\S+)$", body, re.MULTILINE)
    return {name: float(value) for name, value in samples}


def follow_without_commits(mirror):
    flags = ["--follow", "--commit-interval", "1h", *METRICS]
    with mirror.lake.with_suffix(".log").open("ab") as log:
        args = [mirror.database.url, mirror.lake, *flags]
        return mirror.freshlake.start("mirror", *args, stderr=log)


def test_writes_between_the_slot_and_the_copy_are_in_once(mirror, database):
    database.sql(*KEYED_AND_KEYLESS, insert(1), insert(2))
    with held_after_the_slot(mirror, "t", *APPEND_ONLY) as (_, holder):
        holder.execute(insert(3))
        holder.execute("UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT")

    mirror.wait_until_equal("t", "events")
    for table in ["t", "events"]:
        assert mirror.rows(table, version=1) == {(1, 0): 1, (2, 0): 1}


def test_a_row_that_a_killed_copy_took_can_be_deleted(mirror, database, freshlake):
    database.sql(*KEYED_AND_KEYLESS, insert(1), insert(2))
    with (
        held_after_the_slot(mirror, "t", *APPEND_ONLY) as (process, holder),
        database.connect() as other,
    ):
        # The copy goes on with `t`, and cannot end while `events` is locked.
        other.execute("BEGIN; LOCK TABLE events")
        holder.execute("COMMIT")
        freshlake.wait_until(lambda: "copied public.t:" in mirror.log)
        process.kill()
        process.wait()
    assert mirror.rows("t").total() == 2 and "copied public.events" not in mirror.log

    database.sql("DELETE FROM t WHERE id = 1", insert(3))
    mirror(*APPEND_ONLY)
    mirror.assert_equal("t", "events")


@pytest.mark.parametrize("is_killed", [False, True], ids=["ended", "killed"])
def test_a_transaction_that_is_open_over_a_restart_of_the_mirror(mirror, database, is_killed):
    database.sql(*KEYED_AND_KEYLESS)
    mirror(*APPEND_ONLY)
    with database.connect() as slow:
        slow.execute(f"BEGIN; {insert(1)}")
        database.sql(insert(2))
        if is_killed:
            process = mirror.follow(*APPEND_ONLY)
            mirror.wait_until_equal("t", "events")
            process.kill()
            process.wait()
        else:
            assert_streams(mirror, ["t", "events"], *APPEND_ONLY)
        slow.execute(f"{insert(3)}; COMMIT")

    assert_streams(mirror, ["t", "events"], *APPEND_ONLY)
    assert mirror.rows("events").total() == 3


def test_a_prepared_transaction_that_is_open_over_a_crash_of_the_server(mirror_with):
    mirror = mirror_with(max_prepared_transactions="1")
    database = mirror.database
    mirror(*APPEND_ONLY)
    database.sql("BEGIN", insert(1), "PREPARE TRANSACTION 'slow'", insert(2))
    assert_streams(mirror, ["t", "events"], *APPEND_ONLY)

    database.server.restart("immediate")
    database.sql("COMMIT PREPARED 'slow'")
    assert_streams(mirror, ["t", "events"], *APPEND_ONLY)
    assert mirror.rows("events").total() == 2


def test_every_row_of_one_copy_statement_arrives(mirror, database):
    database.sql(*KEYED_AND_KEYLESS)
    mirror(*APPEND_ONLY)
    # Many of these rows share one position in the server's log.
    with database.connect() as connection:
        for table in ["t", "events"]:
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                copy.write("".join(f"{key}\t0\n" for key in range(5000)))

    assert_streams(mirror, ["t", "events"], *APPEND_ONLY)
    assert mirror.rows("events").total() == 5000


def test_what_is_rolled_back_to_a_savepoint_never_arrives(mirror, database):
    database.sql(*KEYED_AND_KEYLESS, insert(1))
    mirror(*APPEND_ONLY)
    database.sql(
        "BEGIN",
        insert(2),
        f"SAVEPOINT undone; {insert(3)}; DELETE FROM t WHERE id = 1; ROLLBACK TO undone",
        f"SAVEPOINT kept; {insert(4)}; RELEASE kept",
        "COMMIT",
        f"BEGIN; SAVEPOINT released; {insert(5)}; RELEASE released; ROLLBACK",
    )

    assert_streams(mirror, ["t", "events"], *APPEND_ONLY)
    assert sorted(mirror.rows("t")) == [(1, 0), (2, 0), (4, 0)]


def test_the_slot_moves_when_only_an_unpublished_table_is_written(mirror, database, freshlake):
    database.sql(*KEYED_AND_KEYLESS, insert(1))
    mirror.follow("--tables", "t")
    mirror.wait_until_equal("t")

    for _ in range(2):
        database.sql("INSERT INTO events SELECT generate_series(1, 1000)")
        position = database.value("SELECT pg_current_wal_flush_lsn()")
        moved = f"SELECT confirmed_flush_lsn >= '{position}' FROM pg_replication_slots"
        freshlake.wait_until(lambda moved=moved: database.value(moved))
    assert len(entries(mirror.path("t"))) == 2
    assert not mirror.path("events").exists()


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL", "USING INDEX t_code_key"])
def test_a_large_value_outlasts_updates_of_other_columns(mirror, database, identity):
    def add(key):
        return f"INSERT INTO t VALUES ({key}, {key}, 0, '{incompressible(10_000, key)}')"

    def update(key):
        return f"UPDATE t SET n = n + 1 WHERE id = {key}"

    def move(key):
        return f"UPDATE t SET id = id + 100, code = code + 100 WHERE id = {key}"

    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE, n int, body text)",
        f"ALTER TABLE t REPLICA IDENTITY {identity}",
        add(1),
        add(2),
    )
    assert_is_out_of_line(database)
    mirror()

    steps = [
        # In the same transaction as the insert.
        ["BEGIN", add(3), update(3), add(4), move(4), "COMMIT"],
        # In a later transaction of the same run.
        [add(5), update(5), add(6), move(6)],
        # In a later run, for rows that came by the copy and by the stream.
        [update(1), move(2), update(104), move(3)],
        # Through several keys at once.
        ["BEGIN", update(5), move(5), update(105), move(105), "COMMIT"],
    ]
    for statements in steps:
        database.sql(*statements)
        assert_streams(mirror, ["t"])
    assert [len(body) for *_, body in mirror.rows("t")] == [10_000] * 6


def test_a_key_that_is_stored_out_of_line(mirror, database):
    # Long enough to leave its row, and short enough for an index.
    keys = [incompressible(2500, seed) for seed in range(4)]
    database.sql("CREATE TABLE t (id text PRIMARY KEY, n int)")
    database.sql(*(f"INSERT INTO t VALUES ('{keys[n]}', {n})" for n in range(3)))
    assert_is_out_of_line(database)
    mirror()

    database.sql(
        "UPDATE t SET n = 10 WHERE n = 0",
        f"UPDATE t SET id = '{keys[3]}' WHERE n = 1",
        "DELETE FROM t WHERE n = 2",
    )
    assert_streams(mirror, ["t"])
    assert mirror.rows("t") == {(keys[0], 10): 1, (keys[3], 1): 1}


def test_a_transaction_larger_than_memory_is_one_version(mirror, database):
    database.sql("CREATE TABLE t (id int PRIMARY KEY, body text)", "INSERT INTO t VALUES (0, '')")
    mirror()
    before = len(entries(mirror.path("t")))

    database.sql(
        "BEGIN",
        "INSERT INTO t SELECT n, repeat(md5(n::text), 16) FROM generate_series(1, 4000) n",
        "UPDATE t SET body = 'changed' WHERE id % 10 = 1",
        "DELETE FROM t WHERE id % 10 = 0",
        "COMMIT",
    )
    assert database.value("SELECT sum(length(body)) FROM t") > 1 << 20
    assert_streams(mirror, ["t"], "--memory", "1MiB", "--commit-interval", "10ms")

    # A compaction may add versions, but none with other rows.
    after = mirror.source_rows("t")
    assert mirror.rows("t", version=before - 1) == {(0, ""): 1}
    assert mirror.rows("t", version=before) == after
    changing = [entry for entry in entries(mirror.path("t"))[before:] if changes_data(entry)]
    assert len(changing) == 1


def test_sigterm_commits_the_transactions_taken(mirror, database, freshlake):
    database.sql(*KEYED_AND_KEYLESS)
    mirror()
    process = follow_without_commits(mirror)
    database.sql(insert(1), insert(2))
    freshlake.wait_until(lambda: metrics(mirror)["lag_rows"] == 2)
    assert not mirror.rows("t")

    process.terminate()
    assert process.wait(PATIENCE_SECONDS) == 0, mirror.log
    mirror.assert_equal("t")
    assert mirror().stats["rows"] == 0


def test_metrics_have_the_slots_lag_and_health_follows_the_server(mirror_with, freshlake):
    mirror = mirror_with()
    mirror.database.sql(insert(1))
    mirror.follow(*METRICS)
    freshlake.wait_until(lambda: metrics(mirror).get("slot_lag_bytes") == 0)
    assert metrics(mirror)["rows_total"] == 1
    assert get(mirror, "/health") == (200, "ok")

    mirror.database.server.stop()
    freshlake.wait_until(lambda: get(mirror, "/health")[0] == 503)
    assert metrics(mirror)["healthy"] == 0

    mirror.database.server.start()
    freshlake.wait_until(lambda: get(mirror, "/health")[0] == 200)


def test_the_slots_lag_counts_what_waits_for_its_commit(mirror, database, freshlake):
    database.sql("CREATE TABLE t (id int PRIMARY KEY, body text)")
    mirror()
    follow_without_commits(mirror)

    # The slot cannot pass the first of these until the lake has it.
    database.sql("INSERT INTO t VALUES (1, '')")
    database.sql(f"INSERT INTO t VALUES (2, '{incompressible(100_000, 1)}')")
    freshlake.wait_until(lambda: metrics(mirror).get("slot_lag_bytes", 0) >= 100_000)
    assert not mirror.rows("t")


def test_a_json_log_has_nothing_but_objects(mirror, database, freshlake):
    database.sql(*KEYED_AND_KEYLESS, insert(1))
    command = ["mirror", database.url, mirror.lake, "--log-format", "json"]
    records = log_records(freshlake(*command).stderr)
    database.sql(insert(2), insert(3))
    records += log_records(freshlake(*command).stderr)

    commits = [record for record in records if record["message"] == "committed"]
    facts = [(commit["table"], commit["version"], commit["rows"]) for commit in commits]
    assert facts == [("public.t", 1, 1), ("public.t", 2, 2)]
    warnings = [record["message"] for record in records if record["level"] == "WARN"]
    assert any("public.events is left out" in warning for warning in warnings)


def test_retry_for_ends_a_run_whose_server_stays_away(mirror_with):
    mirror = mirror_with()
    mirror.database.sql(insert(1))
    process = mirror.follow("--retry-for", "1s")
    mirror.wait_until_equal("t")

    mirror.database.server.stop("immediate")
    assert process.wait(PATIENCE_SECONDS) == 1
    assert "trying again" in mirror.log
    assert "no connection to PostgreSQL" in mirror.log.rpartition("trying again")[2]


def test_a_run_has_a_commit_that_is_not_yet_on_disk(mirror_with):
    mirror = mirror_with(wal_writer_delay="500ms")
    mirror()
    # An idle server flushes the first such commit at once, and the second only in its next round.
    for key in [0, 2]:
        mirror.database.sql("SET synchronous_commit = off", insert(key), insert(key + 1))
        assert_streams(mirror, ["t"])


def test_a_lake_on_s3(database, freshlake, s3, tmp_path):
    database.sql(*KEYED_AND_KEYLESS, insert(1), insert(2))
    command = ["mirror", database.url, s3.table, "--stats", *APPEND_ONLY]
    assert freshlake(*command).stats["copies"] == 2
    database.sql(insert(3), "UPDATE t SET n = 1 WHERE id = 1", "DELETE FROM t WHERE id = 2")
    assert freshlake(*command).stats["copies"] == 0

    freshlake("verify", f"{s3.table}/public/t")
    Mirror(freshlake, database, s3.download(tmp_path / "bucket")).assert_equal("t", "events")


def test_a_copy_shows_its_progress_only_on_a_terminal(mirror, database, freshlake):
    database.sql("CREATE TABLE t (id int PRIMARY KEY)")
    database.sql("INSERT INTO t SELECT generate_series(1, 100)")
    code, shown = on_terminal(freshlake, "mirror", database.url, mirror.lake, stream="stderr")
    assert code == 0 and "100% 100 rows" in shown

    mirror("--drop")
    piped = mirror().stderr
    assert "copied public.t: 100 rows" in piped and not re.search("[%\r\x1b]", piped)


def test_text_that_is_not_utf8_is_named_and_stops_nothing_once_it_is_gone(
    new_server, freshlake, tmp_path
):
    server = new_server()
    Database(server, "postgres").sql("CREATE DATABASE raw ENCODING SQL_ASCII TEMPLATE template0")
    database = Database(server, "raw")
    database.sql(
        "CREATE TABLE a (id int PRIMARY KEY)", "CREATE TABLE t (id int PRIMARY KEY, v text)"
    )
    mirror = Mirror(freshlake, database, tmp_path / "lake")
    mirror()

    database.sql(r"INSERT INTO t VALUES (1, convert_from('\xe9', 'SQL_ASCII'))")
    assert "public.t has text that cannot be converted to UTF-8" in mirror(code=1).stderr
    database.sql("UPDATE t SET v = NULL", "INSERT INTO a VALUES (1)")
    mirror()
    mirror.assert_equal("a", "t")


def test_a_first_run_that_waits_for_a_transaction_says_so_and_can_be_stopped(database, mirror):
    database.sql("CREATE TABLE t (id int PRIMARY KEY)")
    with database.connect() as writer:
        writer.execute("BEGIN; SELECT pg_current_xact_id()")
        process = mirror.follow()
        mirror.freshlake.wait_until(lambda: f"process {writer.info.backend_pid}" in mirror.log)
        process.terminate()
        assert process.wait() == 0

        assert database.value("SELECT count(*) FROM pg_replication_slots") == 0
        assert database.value("SELECT count(*) FROM pg_publication") == 0

"""A mirror under load equals its source, however often it is killed or its server restarts."""

import random
import signal
import subprocess
import time

import pytest
from support.command import PATIENCE_SECONDS
from support.delta_log import entries
from support.mirror import Mirror

PGBENCH_TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"]
FLAGS = ["--append-only", "pgbench_history", "--copy-connections", "3"]

BALANCES = 20
TOTAL = BALANCES * 1000
# The lower row is always locked first, so that two clients cannot deadlock.
TRANSFER = rf"""
\set low random(1, {BALANCES} - 1)
\set high random(:low + 1, {BALANCES})
\set amount random(-500, 500)
BEGIN;
UPDATE balances SET amount = amount - (:amount) WHERE id = :low;
UPDATE balances SET amount = amount + (:amount) WHERE id = :high;
END;
"""


class Pgbench:
    """pgbench's own transactions, mixed with transfers between the rows of `balances`."""

    def __init__(self, database, folder):
        self.database = database
        self.program = database.server.programs / "pgbench"
        self.script = folder / "transfer.sql"
        self.errors = folder / "pgbench.log"
        self.process = None

    def create_tables(self):
        self.script.write_text(TRANSFER)
        # Half-empty pages make the accounts large enough for several ranges.
        command = [self.program, "--initialize", "--fillfactor=50", self.database.url]
        subprocess.run(command, capture_output=True, check=True)
        assert self.database.value("SELECT pg_table_size('pgbench_accounts')") >= 24 << 20
        self.database.sql(
            "CREATE TABLE balances (id int PRIMARY KEY, amount bigint)",
            f"INSERT INTO balances SELECT generate_series(1, {BALANCES}), 1000",
        )

    def start(self):
        # Without --no-vacuum it would truncate the history, which an append-only mirror ignores.
        flags = ["--no-vacuum", "--verbose-errors", "--client=2", "--rate=100", "--time=3600"]
        scripts = ["--builtin=tpcb-like", f"--file={self.script}"]
        with self.errors.open("wb") as errors:
            self.process = subprocess.Popen(
                [self.program, *flags, *scripts, self.database.url],
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def assert_no_failure(self):
        assert self.errors.read_text() == ""
        assert self.process.poll() is None

    def finish(self):
        """Ends it with its report. The alarm is how it learns that its time is up."""
        self.assert_no_failure()
        self.process.send_signal(signal.SIGALRM)
        report, _ = self.process.communicate(timeout=PATIENCE_SECONDS)
        assert self.process.returncode == 0, self.errors.read_text()
        assert "number of failed transactions: 0 " in report

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()


@pytest.fixture
def own_mirror(new_server, freshlake, tmp_path):
    """A mirror whose server may be restarted. No timeout there frees a shutdown that is held up."""
    database = new_server(wal_sender_timeout="0").create_database("source")
    return Mirror(freshlake, database, tmp_path / "lake")


@pytest.fixture
def pgbench(own_mirror, tmp_path):
    load = Pgbench(own_mirror.database, tmp_path)
    load.create_tables()
    load.start()
    yield load
    load.kill()


def versions(mirror, table):
    return len(entries(mirror.path(table)))


def wait_while_running(mirror, process, condition, pause_seconds=0.005):
    def holds():
        assert process.poll() is None, mirror.log
        return condition()

    mirror.freshlake.wait_until(holds, pause_seconds)


def kill_after(mirror, process, seconds):
    time.sleep(seconds)
    process.kill()
    assert process.wait() == -signal.SIGKILL, mirror.log


def kill_while_copying(mirror, rng):
    """Returns whether the copy of the accounts had surely begun, and was not yet committed."""
    reading = """
        SELECT FROM pg_stat_activity
        WHERE query LIKE 'COPY %%pgbench_accounts%%ctid%%' AND backend_start > %s"""

    def is_copied():
        return versions(mirror, "pgbench_accounts") > 1

    with mirror.database.connect() as watcher:
        [started] = watcher.execute("SELECT now()").fetchone()
        process = mirror.follow(*FLAGS)
        wait_while_running(
            mirror, process, lambda: watcher.execute(reading, [started]).rowcount or is_copied()
        )
    kill_after(mirror, process, rng.uniform(0, 0.05))
    return not is_copied()


def follow_until_a_commit(mirror):
    before = versions(mirror, "balances")
    process = mirror.follow(*FLAGS)
    wait_while_running(mirror, process, lambda: versions(mirror, "balances") > before)
    return process


def kill_while_streaming(mirror, rng):
    """Half of the moments are in a run's start, and half in its cycle of commits."""
    process = mirror.follow(*FLAGS) if rng.random() < 0.5 else follow_until_a_commit(mirror)
    kill_after(mirror, process, rng.uniform(0, 0.3))


def restart_server_then_kill(mirror, pgbench, mode, rng):
    """The same process must bring in rows that are written after the restart."""
    process = follow_until_a_commit(mirror)
    pgbench.assert_no_failure()
    mirror.database.server.restart(mode)
    pgbench.kill()

    earlier_rows = mirror.source_rows("pgbench_history").total()
    pgbench.start()
    wait_while_running(
        mirror, process, lambda: mirror.rows("pgbench_history").total() > earlier_rows, 0.1
    )
    kill_after(mirror, process, rng.uniform(0, 0.3))


def assert_the_sum_holds_in_every_version(mirror):
    assert not mirror.rows("balances", version=0)
    assert versions(mirror, "balances") > 10
    for version in range(1, versions(mirror, "balances")):
        amounts = [amount for _, amount in mirror.rows("balances", version).elements()]
        assert (len(amounts), sum(amounts)) == (BALANCES, TOTAL), f"version {version}"


def test_fifty_kills_and_two_restarts_under_pgbench(own_mirror, pgbench, freshlake):
    mirror = own_mirror
    rng = random.Random(1)

    # 6 kills while the mirror is being made, and 8 in its copy.
    for _ in range(6):
        kill_after(mirror, mirror.follow(*FLAGS), rng.uniform(0, 0.1))
    kills_in_a_copy = 0
    for account in range(1, 9):
        kills_in_a_copy += kill_while_copying(mirror, rng)
        # These rows are the first that a copy reads.
        mirror.database.sql(f"DELETE FROM pgbench_accounts WHERE aid = {account}")
    assert kills_in_a_copy >= 3
    mirror(*FLAGS)
    copies = mirror.log.count("copying")

    # 36 kills in the stream, two of them after a restart.
    for mode in ["fast", "immediate"]:
        for _ in range(12):
            kill_while_streaming(mirror, rng)
        restart_server_then_kill(mirror, pgbench, mode, rng)
        for _ in range(5):
            kill_while_streaming(mirror, rng)
    pgbench.finish()

    # Another copy would hide whatever the stream had lost or doubled.
    assert mirror(*FLAGS).stats["copies"] == 0
    assert mirror.log.count("copying") == copies
    assert "panicked at" not in mirror.log

    mirror.assert_equal("balances", *PGBENCH_TABLES)
    assert_the_sum_holds_in_every_version(mirror)
    for table in ["balances", *PGBENCH_TABLES]:
        freshlake("verify", mirror.path(table))


def test_unconfirmed_changes_do_not_hold_up_a_fast_shutdown(own_mirror, freshlake):
    mirror = own_mirror
    database = mirror.database
    database.sql("CREATE TABLE t (id int PRIMARY KEY)")
    mirror()

    flags = ["--follow", "--commit-interval", "1h"]
    process = freshlake.start("mirror", database.url, mirror.lake, *flags)
    database.sql("INSERT INTO t VALUES (1)")
    position = database.value("SELECT pg_current_wal_flush_lsn()")
    sent = f"SELECT 1 FROM pg_stat_replication WHERE sent_lsn >= '{position}'"
    freshlake.wait_until(lambda: database.sql(sent))
    assert not mirror.rows("t")

    # The server waits until all that it has sent is confirmed, or the stream is closed. If neither
    # happens, pg_ctl gives up, and this raises.
    database.server.restart("fast")
    assert process.poll() is None

    process.terminate()
    assert process.wait(PATIENCE_SECONDS) == 0
    assert mirror().stats["copies"] == 0
    mirror.assert_equal("t")


def random_statement(rng, table):
    key = rng.randrange(20)
    other_key = rng.randrange(20)
    number = rng.randrange(1000)
    # Random digits do not compress, so the longer values are stored out of line.
    body = rng.choice(["NULL", "'short'", *[f"'{rng.randbytes(5000).hex()}'"] * 3])

    insert = f"INSERT INTO {table} VALUES ({key}, {number}, {body}) ON CONFLICT DO NOTHING"
    is_free = f"NOT EXISTS (SELECT FROM {table} WHERE id = {other_key})"
    weights = {
        insert: 30,
        f"UPDATE {table} SET n = {number} WHERE id = {key}": 15,
        f"UPDATE {table} SET n = n + 1 WHERE id >= {key}": 5,
        f"UPDATE {table} SET body = {body} WHERE id = {key}": 10,
        f"UPDATE {table} SET id = {other_key} WHERE id = {key} AND {is_free}": 25,
        f"DELETE FROM {table} WHERE id = {key}": 10,
        f"TRUNCATE {table}": 1,
    }
    return rng.choices(list(weights), list(weights.values()))[0]


def run_random_transactions(database, rng, tables):
    with database.connect() as connection:
        for _ in range(15):
            connection.execute("BEGIN")
            for _ in range(rng.choice([1, 3, 10, 30])):
                connection.execute(random_statement(rng, rng.choice(tables)))
            connection.execute("ROLLBACK" if rng.random() < 0.1 else "COMMIT")


@pytest.mark.parametrize(
    ("seed", "memory"), [(1, "512MiB"), (2, "512MiB"), (3, "1MiB"), (4, "1MiB")]
)
def test_a_random_workload_ends_equal_to_its_source(mirror, database, freshlake, seed, memory):
    rng = random.Random(seed)
    tables = ["by_key", "by_row"]
    for table in tables:
        database.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, n int, body text)")
    database.sql("ALTER TABLE by_row REPLICA IDENTITY FULL")
    run_random_transactions(database, rng, tables)
    mirror("--memory", memory)

    for _ in range(2):
        process = mirror.follow("--memory", memory)
        run_random_transactions(database, rng, tables)
        kill_after(mirror, process, rng.uniform(0, 0.4))
        run_random_transactions(database, rng, tables)

        copies = mirror("--memory", memory).stats["copies"]
        mirror.assert_equal(*tables)
        # Only new keys in a transaction that outgrows its memory may need another copy.
        if memory != "1MiB":
            assert copies == 0 and "copying" not in mirror.log

    for table in tables:
        freshlake("verify", mirror.path(table))

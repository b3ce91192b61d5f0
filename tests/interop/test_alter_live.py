"""Altering a table beside a running ingest, after a killed one, and being killed in the middle."""

import os
import signal
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import KEYED
from support.delta_log import entries
from support.held_run import HeldRun, csv_lines, finish, held_csv, rows_of, send
from support.readers import assert_all_read

MODES = ["append", *KEYED]
DURABLE = ["log:store", "rocks:store"]
PIPE = ["ingest", "t", "-", "--format", "jsonl"]
# Enough that a rewrite outlasts several commits of another process.
MANY_ROWS = 200_000


def create(freshlake, mode, schema, *flags):
    key = ["--key", "id"] if mode in KEYED else []
    freshlake("create", "t", "--schema", schema, "--mode", mode, *key, *flags)
    return freshlake.folder / "t"


def load_many(freshlake):
    rows = rows_of(range(MANY_ROWS))
    pq.write_table(pa.Table.from_pylist(rows), freshlake.folder / "many.parquet")
    freshlake("ingest", "t", "many.parquet", "--no-compact")
    return rows


def wait_for_commits(freshlake, ingest, count):
    table = freshlake.folder / "t"
    wanted = len(entries(table)) + count
    freshlake.wait_until(lambda: len(entries(table)) >= wanted or ingest.poll() is not None)
    assert ingest.poll() is None, ingest.stderr.read()


class Trickle(threading.Thread):
    """Sends a process a new row and an old one, a hundred times a second, until it is stopped."""

    def __init__(self, process):
        super().__init__(daemon=True)
        self.process = process
        self.stopping = threading.Event()
        self.ids = []
        self.start()

    def run(self):
        while not self.stopping.wait(0.01):
            ids = [MANY_ROWS + len(self.ids), len(self.ids)]
            send(self.process, ids)
            self.ids += ids

    def stop(self):
        self.stopping.set()
        self.join()


@pytest.mark.parametrize("store", ["memory", "log:store"])
@pytest.mark.parametrize("mode", MODES)
def test_a_widening_finishes_beside_commits_every_100_ms(freshlake, binary, mode, store):
    table = create(freshlake, mode, "id long, v int", "--buckets", 2)
    load_many(freshlake)
    ingest = freshlake.start(*PIPE, "--commit-interval", "100ms", "--store", store)
    trickle = Trickle(ingest)
    wait_for_commits(freshlake, ingest, 3)

    stats = freshlake("alter", "t", "--widen", "v long", "--stats").stats
    assert stats["rows_rewritten"] >= MANY_ROWS - len(trickle.ids)

    wait_for_commits(freshlake, ingest, 3)
    trickle.stop()
    ingest.stdin.write(b'{"id": -1, "v": 5000000000}\n')
    outcome = finish(ingest)
    assert outcome.code == 0, outcome.stderr

    ids = [*range(MANY_ROWS), *trickle.ids]
    expected = rows_of(set(ids) if mode in KEYED else ids) + [{"id": -1, "v": 5_000_000_000}]
    assert_all_read(binary, table, expected)
    freshlake("verify", "t")


def files_in(table):
    return {path for path in table.rglob("*") if path.is_file()}


@pytest.mark.parametrize("mode", MODES)
def test_a_kill_during_a_rewrite_leaves_only_files_that_vacuum_removes(freshlake, binary, mode):
    table = create(freshlake, mode, "id long, v int", "--buckets", 64)
    rows = load_many(freshlake)
    vacuum = ["vacuum", "t", "--retain", "0s", "--force"]
    freshlake(*vacuum)
    before = files_in(table)
    described = freshlake("info", "t").rows

    alter = freshlake.start("alter", "t", "--widen", "v long")
    freshlake.wait_until(lambda: set(table.rglob("*.parquet")) - before, 0.001)
    alter.kill()
    assert alter.wait() == -signal.SIGKILL
    assert freshlake("info", "t").rows == described
    assert files_in(table) > before

    # Even a forced vacuum spares an unfinished put for an hour, since it may still be running.
    for unfinished in table.rglob("*#*"):
        two_hours_earlier = unfinished.stat().st_mtime - 2 * 3600
        os.utime(unfinished, (two_hours_earlier, two_hours_earlier))
    freshlake(*vacuum)
    assert files_in(table) == before
    assert_all_read(binary, table, rows)

    assert freshlake("alter", "t", "--widen", "v long", "--stats").stats["rows_rewritten"] == len(
        rows
    )
    freshlake("verify", "t")


def holding(freshlake, store, ids, *flags):
    """An ingest of a pipe whose store has these rows, which it will not commit by itself."""
    flags = ["--store", store, "--commit-interval", "1h", "--rejects", "bad", *flags]
    ingest = freshlake.start(*PIPE, *flags, bufsize=0)
    send(ingest, ids)
    rejects = freshlake.folder / "bad"
    # A bad row is set aside as its own chunk is taken, so after every earlier chunk is written.
    for count in (1, 2):
        ingest.stdin.write(b"bad\n")
        freshlake.wait_until(
            lambda count=count: rejects.exists() and rejects.read_text().count("\n") == count
        )
    return ingest


@pytest.mark.parametrize("flags", [[], ["--offset-column", "id"]], ids=len)
@pytest.mark.parametrize("store", DURABLE)
@pytest.mark.parametrize("mode", MODES)
def test_a_killed_pipe_puts_nothing_in_a_new_column_of_an_old_name(
    freshlake, binary, mode, store, flags
):
    table = create(freshlake, mode, "id long, v long", "--buckets", 2)
    rerun = ["ingest", "t", "-", "--store", store, *flags]
    freshlake(*rerun, stdin="id,v\n" + csv_lines(range(10)))
    ingest = holding(freshlake, store, range(10, 20), *flags)
    ingest.kill()
    ingest.wait()
    assert freshlake.count("t") == 10

    freshlake("alter", "t", "--drop", "v", "--add", "v long")
    # A source with offsets starts over, and one without goes on.
    freshlake(*rerun, stdin="id,v\n" + csv_lines(range(0 if flags else 20, 30)))
    expected = [{"id": key, "v": None} for key in range(20)] + rows_of(range(20, 30))
    assert_all_read(binary, table, expected)

    assert freshlake(*rerun, "--stats").stats["rows"] == 0
    assert freshlake.scan("t", by="id") == expected
    if store.startswith("log:"):
        assert freshlake.scan("t", "--store", store, by="id") == expected


@pytest.mark.parametrize("mode", MODES)
def test_a_killed_file_resumes_into_a_new_column_of_an_old_name(freshlake, binary, mode):
    table = create(freshlake, mode, "id long, v long", "--buckets", 2)
    # The first bad row keeps its chunk a row short of a commit.
    freshlake.write("a.csv", held_csv(range(60), hold_after=39).replace("\n20,", "\nbad,0\n20,"))
    flags = ["--store", "log:store", "--commit-rows", 20, "--commit-interval", "1h"]
    run = HeldRun(freshlake, "t", "a.csv", *flags)
    assert freshlake.count("t", "--store", "log:store") == 39
    run.kill()

    freshlake("alter", "t", "--drop", "v", "--add", "v long")
    freshlake("ingest", "t", "a.csv", "--store", "log:store", "--rejects", "bad")
    expected = [{"id": key, "v": None} for key in range(20)] + rows_of(range(20, 60))
    assert_all_read(binary, table, expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("flags", "others"),
    [(["--drop", "c"], {}), (["--rename", "c=d"], {"d": None}), (["--buckets", 4], {"c": None})],
)
def test_a_running_ingest_follows_a_change_that_its_input_fits(freshlake, mode, flags, others):
    """The held run has decoded some chunks ahead, with the old columns."""
    create(freshlake, mode, "id long, c string, v long", "--buckets", 2)
    freshlake.write("a.csv", held_csv(range(100), hold_after=30))
    run = HeldRun(freshlake, "t", "a.csv", "--commit-rows", 20)
    freshlake("alter", "t", *flags)
    outcome = run.finish()
    assert outcome.code == 0, outcome.stderr
    assert freshlake.scan("t", by="id") == [row | others for row in rows_of(range(100))]


def test_a_running_ingest_stops_at_a_column_that_is_gone_and_keeps_its_rows(freshlake):
    create(freshlake, "append", "id long, v long")
    freshlake.write("a.csv", held_csv(range(100), hold_after=30))
    run = HeldRun(freshlake, "t", "a.csv", "--commit-rows", 20)
    freshlake("alter", "t", "--rename", "v=w")
    outcome = run.finish()
    assert outcome.code == 1 and "`v`" in outcome.stderr

    freshlake("alter", "t", "--rename", "w=v")
    freshlake("ingest", "t", "a.csv", "--rejects", "bad")
    assert freshlake.scan("t", by="id") == rows_of(range(100))


def test_tail_finds_a_shard_by_its_plain_name_in_a_later_generation(freshlake):
    create(freshlake, "append", "id long, v int")
    freshlake("alter", "t", "--widen", "v long")
    holding(freshlake, "log:store", range(3))

    printed = freshlake("tail", "store", "--shard", "bucket-0").rows
    assert [row["id"] for row in printed] == [0, 1, 2]
    assert {row["_SHARD"] for row in printed} == {"@generation=1/bucket-0"}
    assert freshlake("tail", "store", "--shard", "@generation=1/bucket-0").rows == printed
    assert freshlake.scan("t", "--store", "log:store", by="id") == rows_of(range(3))


def test_a_store_that_is_done_with_its_files_takes_offsets_after_a_change(freshlake):
    create(freshlake, "append", "id long, v int")
    freshlake("alter", "t", "--widen", "v long")
    freshlake.write("a.csv", "id,v\n" + csv_lines(range(3)))
    freshlake("ingest", "t", "a.csv", "--store", "log:store")

    flags = ["--store", "log:store", "--offset-column", "id"]
    freshlake("ingest", "t", "-", *flags, stdin="id,v\n" + csv_lines([3]))
    assert freshlake.scan("t", by="id") == rows_of(range(4))

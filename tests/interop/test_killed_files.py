"""A killed file ingest resumes with any store or none, and stands in no other ingest's way."""

import random
import signal
import time

import pytest
from support.delta_log import entries
from support.held_run import HOLDING_LINE, HeldRun, csv_lines, finish, held_csv, rows_of, send
from support.readers import assert_all_read

STORES = ["memory", "log:first", "rocks:first"]
OTHER_STORES = ["memory", "log:second", "rocks:third"]
FILE_ROWS = 1000
KILLS = 5


@pytest.fixture(autouse=True)
def table(freshlake):
    """An append table shows a doubled row. Its partitions let a kill split a write."""
    freshlake("create", "t", "--schema", "id long, v long", "--partition-by", "v")


def assert_has(freshlake, ids):
    expected = rows_of(ids)
    names = ["freshlake", "deltalake"]
    assert_all_read(freshlake.binary, freshlake.folder / "t", expected, names=names)


def assert_no_row_shows_twice(freshlake, store):
    ids = [row["id"] for row in freshlake.scan("t", "--store", store)]
    assert len(ids) == len(set(ids))


def kill_at_a_seeded_moment(freshlake, file, store, rng):
    """The first versions that a run makes may be its recovery, so kills fall there too."""
    table = freshlake.folder / "t"
    wanted = len(entries(table)) + rng.randint(1, 4)
    flags = ["--store", store, "--commit-rows", rng.randint(2, 9)]
    process = freshlake.start("ingest", "t", file, *flags)
    freshlake.wait_until(lambda: len(entries(table)) >= wanted or process.poll() is not None, 0.001)
    time.sleep(rng.uniform(0, 0.02))
    process.kill()
    # On a busy machine the run may have ended first, which must be just as safe.
    outcome = finish(process)
    assert outcome.code in (-signal.SIGKILL, 0), outcome.stderr


def kill_with_uncommitted_rows(freshlake, store, *, committed=20):
    """Leaves `a.csv`, of the ids below 60, with 19 more rows in the store than are committed."""
    text = held_csv(range(60), hold_after=committed + 19)
    # One bad row keeps its chunk a row short of a commit.
    text = text.replace(f"\n{committed},0\n", f"\nbad,0\n{committed},0\n")
    freshlake.write("a.csv", text)
    flags = ["--store", store, "--commit-rows", 20, "--commit-interval", "1h"]
    run = HeldRun(freshlake, "t", "a.csv", *flags)
    if store.startswith("log:"):
        assert freshlake.count("t", "--store", store) == committed + 19
    run.kill()
    assert freshlake.count("t") == committed


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("first_store", STORES)
def test_killed_and_rerun_in_any_order_each_row_goes_in_once(freshlake, first_store, seed):
    rng = random.Random(f"{first_store} {seed}")
    files = ["a.csv", "b.csv"]
    freshlake.write("a.csv", "id,v\n" + csv_lines(range(FILE_ROWS)))
    freshlake.write("b.csv", "id,v\n" + csv_lines(range(FILE_ROWS, 2 * FILE_ROWS)))

    stores = [first_store, *rng.choices([first_store, *OTHER_STORES], k=KILLS - 1)]
    used_logs = set()
    for store in stores:
        kill_at_a_seeded_moment(freshlake, rng.choice(files), store, rng)
        if store.startswith("log:"):
            used_logs.add(store)
        for log in used_logs:
            assert_no_row_shows_twice(freshlake, log)

    for file in rng.sample(files, 2):
        freshlake("ingest", "t", file, "--store", rng.choice(OTHER_STORES))
    assert_has(freshlake, range(2 * FILE_ROWS))

    # No store may have anything left to add. The first is reopened last.
    for store in reversed(dict.fromkeys(stores)):
        assert freshlake("ingest", "t", *files, "--store", store, "--stats").stats["rows"] == 0
    assert_has(freshlake, range(2 * FILE_ROWS))
    freshlake("verify", "t")


@pytest.mark.parametrize("next_store", ["the same", "memory", "log:second"])
@pytest.mark.parametrize("store", STORES[1:])
def test_rows_left_in_a_store_are_neither_doubled_nor_in_the_way(freshlake, store, next_store):
    kill_with_uncommitted_rows(freshlake, store)
    next_store = store if next_store == "the same" else next_store

    freshlake.write("b.csv", "id,v\n" + csv_lines([100]))
    freshlake("ingest", "t", "b.csv", "--store", next_store)
    assert freshlake.count("t") == 21
    freshlake("ingest", "t", "a.csv", "--store", next_store, "--rejects", "bad")
    if store.startswith("log:"):
        assert freshlake.count("t", "--store", store) == 61

    freshlake("ingest", "t", "-", "--store", store, stdin="id,v\n" + csv_lines([101]))
    assert_has(freshlake, [*range(60), 100, 101])


def test_a_killed_pipe_keeps_its_rows_in_a_store_that_a_killed_file_used(freshlake):
    kill_with_uncommitted_rows(freshlake, "log:first")
    flags = ["--format", "jsonl", "--store", "log:first", "--commit-interval", "1h"]
    pipe = freshlake.start("ingest", "t", "-", *flags)
    send(pipe, [100])
    shown = ["--store", "log:first", "--where", "id = 100"]
    freshlake.wait_until(lambda: freshlake.count("t", *shown) == 1)
    pipe.kill()
    pipe.wait()

    freshlake("ingest", "t", "a.csv", "--store", "log:first", "--rejects", "bad")
    assert_has(freshlake, [*range(60), 100])


def test_a_refused_rerun_takes_no_offsets_from_a_source_that_has_begun_since(freshlake):
    kill_with_uncommitted_rows(freshlake, "log:first", committed=0)
    source = ["ingest", "t", "-", "--offset-column", "id"]
    freshlake(*source, stdin="id,v\n" + csv_lines([0, 1]))

    rerun = freshlake("ingest", "t", "a.csv", "--store", "log:first", "--rejects", "bad", code=1)
    assert "--offset-column" in rerun.stderr

    freshlake(*source, stdin="id,v\n" + csv_lines([2, 3]))
    assert_has(freshlake, range(4))


def test_a_refused_rerun_makes_no_running_source_skip_its_rows(freshlake):
    """The killed run's rows are in a partition that the source has not written to yet."""
    odd_ids = range(1001, 1039, 2)
    freshlake.write("a.csv", "id,v\nbad,0\n" + csv_lines(odd_ids) + HOLDING_LINE)
    flags = ["--store", "log:first", "--commit-rows", 20, "--commit-interval", "1h"]
    HeldRun(freshlake, "t", "a.csv", *flags).kill()

    flags = ["--format", "jsonl", "--offset-column", "id", "--commit-rows", 1]
    source = freshlake.start("ingest", "t", "-", *flags)
    send(source, [0])
    freshlake.wait_until(lambda: freshlake.count("t") == 1)
    freshlake("ingest", "t", "a.csv", "--store", "log:first", "--rejects", "bad", code=1)

    # With this commit, the source reads whatever the refused run has done to the table.
    send(source, [2])
    freshlake.wait_until(lambda: freshlake.count("t") == 2)
    send(source, range(3, 10))
    assert finish(source).code == 0
    assert_has(freshlake, [0, *range(2, 10)])

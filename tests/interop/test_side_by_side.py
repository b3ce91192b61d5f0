"""Ingests run beside each other, and beside deletes and compaction, and none fences another."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.held_run import HeldRun, csv_lines, finish, held_csv, rows_of, send
from support.readers import assert_all_read

READERS = ["freshlake", "deltalake", "duckdb"]
TABLES = {
    "append": ["--buckets", 2],
    "primary-key": ["--buckets", 2, "--key", "id"],
    "deduplicate": ["--buckets", 2, "--key", "id"],
}


def create(freshlake, mode="append"):
    freshlake("create", "t", "--schema", "id long, v long", "--mode", mode, *TABLES[mode])


def assert_has(freshlake, ids):
    expected = rows_of(ids)
    assert_all_read(freshlake.binary, freshlake.folder / "t", expected, names=READERS)


def succeeded(outcome):
    assert outcome.code == 0, outcome.stderr
    return outcome.stats


def start_pipe(freshlake, *flags):
    return freshlake.start("ingest", "t", "-", "--format", "jsonl", "--stats", *flags)


def wait_for_row(freshlake, key, *flags):
    count = ["scan", "t", "--count", "--where", f"id = {key}", *flags]
    freshlake.wait_until(lambda: freshlake(*count, code=None).stdout == "1\n")


@pytest.mark.parametrize("mode", TABLES)
def test_three_files_a_durable_pipe_deletes_and_compaction_all_succeed(freshlake, mode):
    create(freshlake, mode)
    seeded = range(60)
    freshlake("ingest", "t", freshlake.write("seed.csv", "id,v\n" + csv_lines(seeded)))

    piped = range(9000, 9080)
    pipe = start_pipe(freshlake, "--store", "log:store", "--commit-rows", 10)
    send(pipe, piped[:10])
    wait_for_row(freshlake, piped[9])

    files = [range(start, start + 200) for start in (1000, 2000, 3000)]
    runs = []
    for ids in files:
        path = freshlake.write(f"{ids.start}.csv", held_csv(ids, hold_after=20))
        runs.append(HeldRun(freshlake, "t", path, "--commit-rows", 10))

    # Every writer is now open and has committed, so what follows overlaps with all of them.
    def delete(step):
        # Besides seeded rows, it takes one that each running writer has committed.
        ids = [step, 30 + step, piped[step], *(file[step] for file in files)]
        where = f"id IN ({', '.join(map(str, ids))})"
        assert freshlake("delete", "t", "--where", where, "--stats").stats["rows"] == len(ids)
        return ids

    def stream_and_delete():
        for step in range(1, 8):
            send(pipe, piped[step * 10 : step * 10 + 10])
            deleted.extend(delete(step))

    deleted = delete(0)
    freshlake("compact", "t")
    with ThreadPoolExecutor(4) as pool:
        ingests = [pool.submit(run.finish) for run in runs]
        edits = pool.submit(stream_and_delete)
        while not all(job.done() for job in [*ingests, edits]):
            freshlake("compact", "t")
    edits.result()

    assert [succeeded(job.result())["rows"] for job in ingests] == [200] * 3
    assert succeeded(finish(pipe))["rows"] == len(piped)
    assert_has(freshlake, set(seeded).union(piped, *files).difference(deleted))
    freshlake("verify", "t")


@pytest.mark.parametrize("mode", TABLES)
@pytest.mark.parametrize("store", ["memory", "log:store"])
def test_a_backfill_takes_no_offsets_from_a_running_pipe(freshlake, mode, store):
    create(freshlake, mode)
    pipe = start_pipe(freshlake, "--offset-column", "id", "--store", store, "--commit-rows", 10)
    send(pipe, range(10))
    wait_for_row(freshlake, 9)
    send(pipe, range(10, 15))
    if store != "memory":
        wait_for_row(freshlake, 14, "--store", store)

    backfill = range(1000, 1100)
    freshlake("ingest", "t", freshlake.write("old.csv", "id,v\n" + csv_lines(backfill)))

    send(pipe, range(15, 40))
    stats = succeeded(finish(pipe))
    assert (stats["rows"], stats["skipped"]) == (40, 0)

    # The watermarks are still the source's own, so its next run skips only its repeats.
    again = ["ingest", "t", "-", "--offset-column", "id", "--store", store, "--stats"]
    stats = freshlake(*again, stdin="id,v\n" + csv_lines(range(50))).stats
    assert (stats["rows"], stats["skipped"]) == (10, 40)
    assert_has(freshlake, [*range(50), *backfill])


@pytest.mark.parametrize("mode", TABLES)
def test_three_ingests_of_one_file_put_each_row_in_once(freshlake, mode):
    create(freshlake, mode)
    ids = range(400)
    path = freshlake.write("in.csv", held_csv(ids, hold_after=20))

    # All three wait to write the same rows, so at least two are overtaken.
    runs = [HeldRun(freshlake, "t", path, "--commit-rows", 10) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        stats = [succeeded(outcome) for outcome in pool.map(HeldRun.finish, runs)]

    assert_has(freshlake, ids)
    assert sum(run["rows"] for run in stats) == len(ids)


@pytest.mark.parametrize("flags", [[], ["--replaced"]], ids=["plain", "replaced"])
def test_a_run_may_be_overtaken_by_one_that_saw_more_of_a_growing_file(freshlake, flags):
    create(freshlake)
    path = freshlake.write("in.csv", held_csv(range(40), hold_after=20))
    earlier = HeldRun(freshlake, "t", path, "--commit-rows", 10, *flags)

    with path.open("a") as file:
        file.write(csv_lines(range(40, 50)))
    freshlake("ingest", "t", path, "--rejects", "bad", *flags)

    succeeded(earlier.finish())
    assert_has(freshlake, range(50))

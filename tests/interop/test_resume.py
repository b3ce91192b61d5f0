"""Run again, after success or a kill, `ingest` adds only what is missing."""

import gzip
import json
import random
import signal
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

STORES = ["memory", "log:store", "rocks:store"]
SCHEMA = "id long, n long"
# With three stores and two tables, 54 kills in all.
KILLS = 9
ROWS = 6000


def numbered(numbers):
    return [{"id": n, "n": n} for n in numbers]


def save(freshlake, name, rows):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), freshlake.folder / name)
    elif ".csv" in name:
        text = "id,n\n" + "".join(f"{row['id']},{row['n']}\n" for row in rows)
        freshlake.write(name, gzip.compress(text.encode()) if name.endswith(".gz") else text)
    else:
        freshlake.write(name, rows)
    return name


def appends(freshlake, _):
    """An append table shows a doubled row. Its buckets let a kill split a write."""
    rows = numbered(range(ROWS))
    files = [save(freshlake, "a.csv", rows[:1000]), save(freshlake, "b.jsonl", rows[1000:])]
    return [*files, "--buckets", 3], rows


def changes(freshlake, rng):
    """Debezium creates, deletes and key changes, whose result depends on their order."""
    table = {}
    events = []
    for n in range(ROWS):
        old = rng.randrange(ROWS // 3)
        new = rng.randrange(ROWS // 3)
        op = rng.choice("ccud")
        event = {"op": op, "before": None, "after": None}
        if op != "c":
            event["before"] = table.pop(old, {"id": old})
        if op != "d":
            event["after"] = table[new] = {"id": new, "n": n}
        events.append(event)
    flags = ["--format", "debezium", "--key", "id"]
    return [freshlake.write("in.jsonl", events), *flags], sorted(table.values(), key=by_n)


def by_n(row):
    return row["n"]


def kill_mid_run(freshlake, command, rng):
    """Kills a run at a random point of the commit cycle, once it has made a few versions."""

    def versions():
        return len(list(freshlake.folder.glob("t/_delta_log/*.json")))

    wanted = versions() + rng.randint(1, 3)
    # A commit every few rows makes the whole run far longer than the wait.
    process = freshlake.start(*command, "--commit-rows", rng.randint(2, 9))
    freshlake.wait_until(lambda: versions() >= wanted or process.poll() is not None, 0.002)
    time.sleep(rng.uniform(0, 0.04))
    process.kill()
    assert process.wait() == -signal.SIGKILL, process.stderr.read()


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("workload", [appends, changes])
def test_killed_at_any_moment_the_table_still_equals_the_input(freshlake, store, workload):
    rng = random.Random(f"{store} {workload.__name__}")
    arguments, expected = workload(freshlake, rng)
    command = ["ingest", "t", *arguments, "--schema", SCHEMA, "--store", store]
    for _ in range(KILLS):
        kill_mid_run(freshlake, command, rng)
    stats = freshlake(*command, "--stats").stats
    assert stats["rows"] > 0 and stats["skipped"] > 0
    assert freshlake.scan("t", by="n") == expected


@pytest.mark.parametrize("store", STORES)
def test_after_kills_an_offset_column_gives_each_row_once(freshlake, store):
    rng = random.Random(store)
    rows = numbered(range(0, 3 * ROWS, 3))
    command = ["ingest", "t", save(freshlake, "in.csv", rows), "--offset-column", "n"]
    command += ["--buckets", 4, "--store", store]
    for _ in range(3):
        kill_mid_run(freshlake, command, rng)
    freshlake(*command)
    assert freshlake.scan("t", by="n") == rows


@pytest.mark.parametrize("store", STORES)
def test_a_file_that_grew_after_a_kill(freshlake, store):
    rows = numbered(range(ROWS + 5))
    command = ["ingest", "t", save(freshlake, "in.csv", rows[:ROWS]), "--store", store]
    kill_mid_run(freshlake, command, random.Random(store))
    save(freshlake, "in.csv", rows)
    freshlake(*command)
    assert freshlake.scan("t", by="n") == rows


def counts(freshlake, *args):
    stats = freshlake("ingest", "t", *args, "--stats").stats
    return stats["rows"], stats["skipped"]


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_a_finished_file_adds_nothing(freshlake, name, store):
    save(freshlake, name, numbered(range(5)))
    assert counts(freshlake, name, "--store", store) == (5, 0)
    history = freshlake("history", "t").rows
    assert counts(freshlake, f"./{name}", "--store", store) == (0, 5)
    assert counts(freshlake, freshlake.folder / name, name) == (0, 10)
    assert freshlake("history", "t").rows == history


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.jsonl"])
def test_a_grown_file_adds_only_its_new_rows(freshlake, name, store):
    rows = numbered([0, 1, 1, 1, 2])
    counts(freshlake, save(freshlake, name, rows[:2]), "--store", store)
    counts(freshlake, save(freshlake, "other.csv", numbered([9])), "--store", store)
    assert counts(freshlake, save(freshlake, name, rows), "--store", store) == (3, 2)
    assert freshlake.scan("t", by="n") == rows + numbered([9])


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("numbers", [[1, 2, 4], [0, 2, 3, 4], [1, 2], [3, 2, 1]])
def test_other_contents_under_a_known_name_are_not_skipped(freshlake, name, numbers):
    counts(freshlake, save(freshlake, name, numbered([1, 2, 3])))
    message = freshlake("ingest", "t", save(freshlake, name, numbered(numbers)), code=1).stderr
    assert name in message and "--replaced" in message
    for expected in [(len(numbers), 0), (0, len(numbers))]:
        assert counts(freshlake, name, "--replaced") == expected
    assert freshlake.scan("t", by="n") == numbered(sorted([1, 2, 3, *numbers]))


@pytest.mark.parametrize(
    "later", ["id,n\n1,23\n", "n,id\n1,2\n"], ids=["last line was unfinished", "header changed"]
)
def test_the_same_text_with_another_meaning_is_not_skipped(freshlake, later):
    counts(freshlake, freshlake.write("in.csv", "id,n\n1,2"))
    freshlake.write("in.csv", later)
    assert "--replaced" in freshlake("ingest", "t", "in.csv", code=1).stderr


def test_a_json_array_that_grew(freshlake):
    counts(freshlake, freshlake.write("in.json", json.dumps(numbered(range(2)))))
    assert counts(freshlake, freshlake.write("in.json", json.dumps(numbered(range(3))))) == (1, 2)


def test_a_position_outlives_checkpoints_and_compaction(freshlake):
    often = ["--property", "delta.checkpointInterval=2"]
    counts(freshlake, save(freshlake, "a.csv", numbered([0])), *often)
    counts(freshlake, save(freshlake, "b.csv", numbered(range(1, 8))), "--commit-rows", 1)
    freshlake("compact", "t")
    assert list(freshlake.folder.glob("t/_delta_log/*.checkpoint.parquet"))
    assert counts(freshlake, "a.csv", "b.csv") == (0, 8)


def test_a_file_without_a_header_is_known_after_a_column_is_added(freshlake):
    path = freshlake.write("in.csv", "x,y\n")
    freshlake("create", "t", "--schema", "a string, b string")
    assert counts(freshlake, path, "--no-header", "--schema", "b string, a string") == (1, 0)
    counts(freshlake, freshlake.write("more.jsonl", [{"c": 1}]), "--evolve")
    assert counts(freshlake, path, "--no-header") == (0, 1)
    assert {"a": "y", "b": "x", "c": None} in freshlake.scan("t")


def test_positions_of_a_later_release_are_refused(freshlake):
    counts(freshlake, save(freshlake, "in.csv", numbered([1])))
    entry = freshlake.folder / "t/_delta_log" / f"{1:020}.json"
    entry.write_text(entry.read_text().replace("ingest/1/", "ingest/2/"))
    assert "upgrade" in freshlake("ingest", "t", "in.csv", code=1).stderr
    assert freshlake.count("t") == 1


@pytest.mark.parametrize("flags", [[], ["--schema", "n long"]])
def test_a_pipe_that_fails_in_its_first_chunk_is_a_failure(freshlake, flags):
    rows = pa.table({"n": range(1000)})
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write(rows)
    cut = stream.getvalue().to_pybytes()[:-100]
    assert "stdin" in freshlake("ingest", "t", "-", *flags, stdin=cut, code=1).stderr


def test_a_closed_rejects_pipe_is_a_failure(freshlake):
    flags = ["--schema", "n long", "--format", "jsonl", "--rejects", "/dev/stdout"]
    process = freshlake.start("ingest", "t", "-", *flags, bufsize=0)
    process.stdin.write(b"bad\n")
    process.stdout.readline()
    process.stdout.close()
    process.stdin.write(b"bad\n")
    process.stdin.close()
    assert process.wait() == 1

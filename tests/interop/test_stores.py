"""Durable stores: rows that outlive a kill, reads from another process, and `tail`."""

import json
import select

import pyarrow as pa
import pytest

DURABLE = ["log:store", "rocks:store"]
SCHEMA = "id long, v string"
ROWS = [{"id": n, "v": f"v{n}"} for n in range(6)]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def hold(freshlake, store, rows, *flags):
    """Starts an `ingest` that never commits, and returns it once the store has the rows."""
    flags = ["--store", store, "--commit-interval", "1h", "--rejects", "bad", *flags]
    ingest = freshlake.start("ingest", "t", "-", "--schema", SCHEMA, *flags, bufsize=0)
    rejects = freshlake.folder / "bad"
    # A bad row is set aside as its own chunk is taken, so after every earlier chunk is written.
    for count, text in enumerate([lines(rows) + b"bad\n", b"bad\n"], 1):
        ingest.stdin.write(text)
        freshlake.wait_until(
            lambda count=count: (
                ingest.poll() is not None
                or (rejects.exists() and rejects.read_text().count("\n") == count)
            )
        )
        assert ingest.poll() is None, ingest.stderr.read()
    return ingest


def crash(freshlake, store, rows, *flags):
    ingest = hold(freshlake, store, rows, *flags)
    ingest.kill()
    ingest.wait()


@pytest.mark.parametrize("store", DURABLE)
@pytest.mark.parametrize("mode", ["append", "primary-key", "deduplicate"])
def test_acknowledged_rows_outlive_a_kill_with_no_replay(freshlake, store, mode):
    table = ["--mode", mode, "--buckets", 3, *(["--key", "id"] if mode != "append" else [])]
    freshlake("ingest", "t", "-", "--store", store, *table, stdin=lines(ROWS[:2]))
    update = {"id": 0, "v": "new"}
    crash(freshlake, store, [*ROWS[2:], update])
    assert freshlake.scan("t", by="id") == ROWS[:2]
    for _ in range(2):
        freshlake("ingest", "t", "-", "--store", store)
        assert freshlake.scan("t", by="v") == [update, *ROWS[0 if mode == "append" else 1 :]]


@pytest.mark.parametrize("store", DURABLE)
def test_a_tail_whose_watermark_another_moved_is_refused(freshlake, store):
    crash(freshlake, store, ROWS[:2])
    freshlake("ingest", "t", "-", "--store", "log:other", stdin=lines(ROWS[2:]))
    message = freshlake("ingest", "t", "-", "--store", store, code=1).stderr
    assert "another store moved" in message and "--offset-column" in message
    assert freshlake.scan("t") == ROWS[2:]


@pytest.mark.parametrize("store", DURABLE)
def test_such_a_tail_is_taken_when_offsets_identify_rows(freshlake, store):
    crash(freshlake, store, ROWS, "--offset-column", "id")
    freshlake("ingest", "t", "-", "--offset-column", "id", stdin=lines(ROWS[:3]))
    freshlake("ingest", "t", "-", "--offset-column", "id", "--store", store)
    assert freshlake.scan("t", by="id") == ROWS


@pytest.mark.parametrize("store", DURABLE)
def test_a_store_belongs_to_one_writer_and_one_table(freshlake, store):
    ingest = hold(freshlake, store, ROWS)
    assert "another writer" in freshlake("ingest", "t", "-", "--store", store, code=1).stderr
    ingest.communicate()
    other = freshlake("ingest", "other", "-", "--store", store, stdin=lines(ROWS), code=1)
    assert "its own store" in other.stderr
    assert (freshlake.scan("t"), freshlake.count("other")) == (ROWS, 0)


@pytest.mark.parametrize("store", DURABLE)
def test_a_store_inside_the_table_is_refused(freshlake, store):
    inside = store.replace(":", ":t/")
    freshlake("ingest", "t", "-", "--store", inside, stdin=lines(ROWS), code=2)


@pytest.mark.parametrize("mode", ["primary-key", "deduplicate"])
def test_another_process_sees_uncommitted_rows_in_the_log(freshlake, mode):
    freshlake("ingest", "t", "-", "--key", "id", "--mode", mode, stdin=lines(ROWS[:3]))
    update = {"id": 1, "v": "new"}
    changes = [{"op": "D", "id": 0}, {"op": "U", **update}, {"op": "I", **ROWS[3]}]
    ingest = hold(freshlake, "log:store", changes, "--op-column", "op")
    fresh = ["--store", "log:store"]
    expected = [update, *ROWS[2:4]]
    assert freshlake.scan("t", by="id") == ROWS[:3]
    assert freshlake.scan("t", *fresh, by="id") == expected
    assert freshlake.scan("t", *fresh, "--where", "v = 'v1'") == []
    assert freshlake.count("t", *fresh) == 3
    ingest.kill()
    ingest.wait()
    assert freshlake.scan("t", *fresh, by="id") == expected
    freshlake("ingest", "t", "-", *fresh)
    assert freshlake.scan("t", by="id") == freshlake.scan("t", *fresh, by="id") == expected


def offsets(rows):
    return [row["_REALTIME_OFFSET"] for row in rows]


def test_tail_prints_rows_with_their_offsets(freshlake):
    hold(freshlake, "log:store", ROWS)
    assert freshlake.scan("t", "--store", "log:store") == ROWS
    printed = freshlake("tail", "store").rows
    assert [{"id": row["id"], "v": row["v"]} for row in printed] == ROWS
    assert offsets(printed) == list(range(6))
    assert {row["_SHARD"] for row in printed} == {"bucket-0"}
    assert freshlake("tail", "store", "--from", 4).rows == printed[4:]
    assert freshlake("tail", "store", "--from", 99).rows == []


def test_tail_of_one_shard_passes_the_stored_messages_through(freshlake):
    hold(freshlake, "log:store", ROWS, "--key", "id", "--buckets", 2)
    stored = b"".join(path.read_bytes() for path in freshlake.folder.glob("store/**/*.*"))
    ids = []
    for shard in ["bucket-0", "bucket-1"]:
        printed = freshlake("tail", "store", "--shard", shard, "--output", "arrow").raw
        assert all(
            m.serialize().to_pybytes() in stored for m in pa.MessageReader.open_stream(printed)
        )
        ids += pa.ipc.open_stream(printed).read_all()["id"].to_pylist()
    assert sorted(ids) == list(range(6))
    assert "bucket-1" in freshlake("tail", "store", "--shard", "bucket-2", code=2).stderr


def test_tail_follows_a_running_writer(freshlake):
    ingest = hold(freshlake, "log:store", ROWS[:1])
    tail = freshlake.start("tail", "store", "--follow", bufsize=0)
    for n in range(3):
        freshlake.wait_until(lambda: select.select([tail.stdout], [], [], 0)[0])
        assert json.loads(tail.stdout.readline())["id"] == n
        ingest.stdin.write(lines([ROWS[n + 1]]))


def test_reading_a_log_that_is_not_there_fails_and_creates_nothing(freshlake):
    freshlake("create", "t", "--schema", SCHEMA)
    assert "absent" in freshlake("tail", "absent", code=1).stderr
    assert "absent" in freshlake("scan", "t", "--store", "log:absent", code=1).stderr
    assert not (freshlake.folder / "absent").exists()


@pytest.mark.parametrize("store", DURABLE)
def test_a_run_without_a_store_leaves_a_killed_pipes_rows_to_be_committed(freshlake, store):
    crash(freshlake, store, ROWS[:2])
    freshlake("ingest", "t", "-", stdin=lines(ROWS[2:]))
    freshlake("ingest", "t", "-", "--store", store)
    assert freshlake.scan("t", by="id") == ROWS

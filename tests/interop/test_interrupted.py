"""What may happen between a killed ingest into a durable store and the run that takes it up."""

import os

import pytest

CHUNK = 16384
STORE = ["--store", "log:store"]
TABLE = ["--schema", "id long, p string", "--partition-by", "p"]
RESUME = ["ingest", "t", "a.csv", *STORE, "--rejects", "rejects"]


@pytest.fixture(autouse=True)
def interrupted(freshlake):
    """The first chunk is in the log, and nothing of it is committed."""
    good = [f"{number},a\n" for number in range(CHUNK + 10)]
    freshlake.write("a.csv", "".join(["id,p\n", *good[:CHUNK], "x,a\n" * 2000, *good[CHUNK:]]))
    freshlake.write("b.csv", "id,p\n9000000,b\n")
    # The second chunk's bad rows fill a pipe that nobody reads, which holds the run still.
    os.mkfifo(freshlake.folder / "stuck")
    pipe = os.open(freshlake.folder / "stuck", os.O_RDONLY | os.O_NONBLOCK)
    flags = [*TABLE, *STORE, "--rejects", "stuck", "--commit-interval", "1h"]
    process = freshlake.start("ingest", "t", "a.csv", *flags)
    counted = ["scan", "t", "--count", *STORE]
    freshlake.wait_until(lambda: freshlake(*counted, code=None).stdout.strip() == str(CHUNK))
    process.kill()
    process.wait()
    os.close(pipe)


def assert_each_row_once(freshlake):
    ids = [row["id"] for row in freshlake.scan("t", "--where", "p = 'a'", by="id")]
    assert ids == list(range(CHUNK + 10))


def test_its_store_takes_other_rows_first(freshlake):
    freshlake("ingest", "t", "b.csv", *STORE)
    assert freshlake.count("t") == 1
    freshlake(*RESUME)
    assert_each_row_once(freshlake)


def test_its_store_is_refused_to_an_offset_column(freshlake):
    source = ["ingest", "t", "-", "--offset-column", "id"]
    assert "new folder" in freshlake(*source, *STORE, stdin="id,p\n5,a\n", code=1).stderr
    freshlake(*source, "--store", "log:new", stdin="id,p\n5,a\n")
    assert freshlake.count("t") == 1


def test_the_offsets_of_its_dropped_rows_are_refused_and_not_skipped(freshlake):
    freshlake("ingest", "t", "-", *STORE, "--format", "csv", stdin="id,p\n")
    source = ["ingest", "t", "-", "--offset-column", "id"]
    assert "offset" in freshlake(*source, stdin="id,p\n5,a\n", code=1).stderr
    freshlake(*source, stdin=f"id,p\n{CHUNK},a\n")
    assert freshlake.count("t") == 1


@pytest.mark.parametrize("flags", [[], ["--replaced"], ["--abandon-interrupted"]])
def test_it_is_finished_among_other_files(freshlake, flags):
    freshlake("ingest", "t", "b.csv", "a.csv", *STORE, "--rejects", "rejects", *flags)
    assert_each_row_once(freshlake)
    assert freshlake.count("t") == CHUNK + 11


def test_files_known_by_their_offsets_keep_their_order(freshlake):
    freshlake.write("a.csv", "id,p\n9000001,b\n")
    flags = ["--store", "log:new", "--offset-column", "id"]
    freshlake("ingest", "t", "b.csv", "a.csv", *flags)
    assert freshlake.count("t", "--where", "p = 'b'") == 2


def test_abandoning_it_does_not_double_its_rows_later(freshlake):
    freshlake("ingest", "t", "b.csv", *STORE, "--abandon-interrupted")
    freshlake(*RESUME)
    assert_each_row_once(freshlake)


def test_a_run_with_another_store_does_not_close_the_file(freshlake):
    freshlake("ingest", "t", "-", "--format", "csv", stdin="id,p\n")
    freshlake(*RESUME)
    assert_each_row_once(freshlake)


@pytest.mark.parametrize("store", [[], ["--store", "log:other"]])
def test_a_store_that_was_overtaken_is_taken_up(freshlake, store):
    freshlake("ingest", "t", "a.csv", "--rejects", "rejects", *store)
    assert freshlake.count("t", *STORE) == CHUNK + 10
    freshlake(*RESUME)
    assert_each_row_once(freshlake)


def test_its_store_moves_no_watermark_of_a_source_that_has_begun_since(freshlake):
    freshlake("ingest", "t", "b.csv", "--offset-column", "id")
    assert "--offset-column" in freshlake(*RESUME, code=1).stderr
    assert freshlake("info", "t").rows[0]["watermarks"] == {"p=b/bucket-0": 9000001}

    freshlake("ingest", "t", "a.csv", "--rejects", "rejects")
    assert_each_row_once(freshlake)


def test_a_signal_that_leaves_an_input_unread_is_a_failure(freshlake):
    process = freshlake.start("ingest", "u", "-", "b.csv", *TABLE, "--commit-rows", 1)
    process.stdin.write(b"id,p\n1,a\n")
    process.stdin.flush()
    freshlake.wait_until(lambda: freshlake("scan", "u", "--count", code=None).stdout == "1\n")
    process.terminate()
    assert (process.wait(), freshlake.count("u")) == (1, 1)

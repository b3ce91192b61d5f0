"""The command as a plugin's author builds it: `cli/examples/own_store.rs`, with `files:DIR`."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pytest

STORE = ["--store", "files:store"]
ROWS = [{"id": n, "v": f"v{n}"} for n in range(12)]


@pytest.fixture
def own_store(freshlake, binary):
    """Runs the example in place of the binary."""
    examples = Path(os.environ.get("FRESHLAKE_EXAMPLES", binary.parent / "examples"))
    freshlake.binary = examples.resolve() / "own_store"
    return freshlake


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def stored_rows(command):
    """How many rows the store's files have."""
    files = command.folder.glob("store/**/*.arrows")
    return sum(pa.ipc.open_stream(path.read_bytes()).read_all().num_rows for path in files)


@pytest.mark.parametrize("table", [[], ["--key", "id", "--buckets", 3]])
def test_piped_rows_outlive_a_kill_before_their_commit(own_store, table):
    own_store("create", "t", "--schema", "id long, v string", *table)
    own_store("ingest", "t", "-", *STORE, stdin=lines(ROWS[:4]))

    flags = ["--format", "jsonl", "--commit-interval", "1h"]
    ingest = own_store.start("ingest", "t", "-", *STORE, *flags, bufsize=0)
    ingest.stdin.write(lines(ROWS[4:]))
    own_store.wait_until(lambda: ingest.poll() is not None or stored_rows(own_store) == 8)
    assert ingest.poll() is None, ingest.stderr.read()
    ingest.kill()
    ingest.wait()
    assert own_store.scan("t", by="id") == ROWS[:4]

    # The first run commits the stored rows, and the second must not commit them again.
    for _ in range(2):
        own_store("ingest", "t", "-", *STORE)
        assert own_store.scan("t", by="id") == ROWS
        assert stored_rows(own_store) == 0


def test_the_help_and_the_error_for_an_unknown_store_name_it(own_store):
    assert "files:DIR" in own_store("ingest", "--help").stdout
    assert "files:DIR" in own_store("ingest", "t", "-", "--store", "other:store", code=2).stderr


def test_a_store_inside_the_table_is_refused(own_store):
    refused = own_store("ingest", "t", "-", "--store", "files:t/store", code=2)
    assert "inside the table" in refused.stderr
    assert not (own_store.folder / "t").exists()


def test_another_process_cannot_read_it(own_store):
    own_store("create", "t", "--schema", "id long")
    assert "only a log store" in own_store("scan", "t", *STORE, code=2).stderr

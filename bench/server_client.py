"""Scan, look up or ingest through ADBC and a new `freshlake serve`, and print one JSON line.

`src/in_process.rs` does the same with the library. Connecting is not timed.
"""

import argparse
import json
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from results import Sample
from server_connection import connected, percentiles
from server_workload import WARM_UP_LOOKUPS
from workload import same_rows

BATCH_ROWS = 128 << 10  # As in `src/workload.rs`.
SETTINGS = {"append": {}, "keyed": {"freshlake.key": "id"}}  # For each kind of table.


def scan(command: Path, table: Path, file: Path) -> Sample:
    """The best of three scans of a table that should hold the rows of this file."""
    times = []
    with connected(command, "serve", table.parent) as cursor:
        for _ in range(3):
            found = None  # The last result is freed before the clock starts.
            start = time.perf_counter()
            cursor.execute(f"SELECT * FROM {table.name}")
            found = cursor.fetch_arrow_table()
            times.append(time.perf_counter() - start)

    expected = pq.read_table(file)
    return {"rows": len(expected), "seconds": min(times), "correct": same_rows(found, expected)}


def lookup(command: Path, table: Path, file: Path) -> Sample:
    """Look up each row of the file by its key. ADBC prepares the statement once."""
    expected = pq.read_table(file)
    query = f"SELECT * FROM {table.name} WHERE id = ?"

    times = []
    answers = []
    with connected(command, "serve", table.parent) as cursor:
        for key in expected["id"].to_pylist():
            start = time.perf_counter()
            cursor.execute(query, (key,))
            answers.append(cursor.fetch_arrow_table())
            times.append(time.perf_counter() - start)

    is_correct = all(same_rows(found, expected.slice(row, 1)) for row, found in enumerate(answers))
    return percentiles(times[WARM_UP_LOOKUPS:]) | {"correct": is_correct}


def ingest(command: Path, table: Path, file: Path, kind: str) -> Sample:
    """Create a table from the rows of the file, in one call."""
    rows = pa.Table.from_batches(pq.ParquetFile(file).iter_batches(BATCH_ROWS))
    rows = rows.replace_schema_metadata(SETTINGS[kind])

    with connected(command, "serve", table.parent) as cursor:
        start = time.perf_counter()
        written = cursor.adbc_ingest(table.name, rows, mode="create")
        seconds = time.perf_counter() - start

    committed = DeltaTable(table)
    has_key = "freshlake.key" in committed.metadata().configuration
    is_correct = (
        written == len(rows)
        and has_key == (kind == "keyed")
        and same_rows(pa.table(committed.scan()), rows)
    )
    return {"rows": len(rows), "seconds": seconds, "correct": is_correct}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the program freshlake")
    parser.add_argument("action", choices=["scan", "lookup", "ingest"])
    parser.add_argument("table", type=Path, help="its parent folder is served")
    parser.add_argument("file", type=Path, help="the rows to expect, look up or ingest")
    parser.add_argument("--kind", choices=SETTINGS, default="append", help="of an ingest's table")
    args = parser.parse_args()

    if args.action == "scan":
        sample = scan(args.command, args.table, args.file)
    elif args.action == "lookup":
        sample = lookup(args.command, args.table, args.file)
    else:
        sample = ingest(args.command, args.table, args.file, args.kind)
    print(json.dumps(sample))


if __name__ == "__main__":
    main()

"""Scan or upsert through the Python package, and print one JSON line.

`src/in_process.rs` does the same with the library. Reading the input is not timed.
"""

import argparse
import json
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from results import Sample
from workload import same_rows

import freshlake

BATCH_ROWS = 128 << 10  # As in `src/workload.rs`.


def scan(location: Path, file: Path) -> Sample:
    """The best of three scans of a table that should hold the rows of this file."""
    table = freshlake.Table.open(location)
    times = []
    for _ in range(3):
        found = None  # The last result is freed before the clock starts.
        start = time.perf_counter()
        found = table.view().scan().to_arrow()
        times.append(time.perf_counter() - start)

    expected = pq.read_table(file)
    return {"rows": len(expected), "seconds": min(times), "correct": same_rows(found, expected)}


def batches_of(file: Path) -> list[pa.RecordBatch]:
    return list(pq.ParquetFile(file).iter_batches(BATCH_ROWS))


def commit_each(table: freshlake.Table, commits: list[list[pa.RecordBatch]]) -> None:
    with table.writer() as writer:
        for batches in commits:
            for batch in batches:
                writer.write(batch)
            writer.commit()


def upsert(location: Path, data: Path, file: Path) -> Sample:
    """Load a new table, and time a second writer that commits each file of changes and closes."""
    base = batches_of(data / "base.parquet")
    changes = [batches_of(path) for path in sorted(data.glob("changes-*.parquet"))]
    table = freshlake.Table.create(location, base[0].schema, key="id")
    commit_each(table, [base])

    start = time.perf_counter()
    commit_each(table, changes)
    seconds = time.perf_counter() - start

    return {
        "rows": sum(len(batch) for batches in changes for batch in batches),
        "seconds": seconds,
        "correct": same_rows(table.view().scan().to_arrow(), pq.read_table(file)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("file", type=Path, help="the rows to expect")
    parser.add_argument("--upsert", type=Path, metavar="DIR", help="the workload; default: scan")
    args = parser.parse_args()

    if args.upsert:
        sample = upsert(args.table, args.upsert, args.file)
    else:
        sample = scan(args.table, args.file)
    print(json.dumps(sample))


if __name__ == "__main__":
    main()

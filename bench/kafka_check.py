"""Compare a Delta table with the last message of each key, and print one JSON line."""

import argparse
import json
from pathlib import Path

import duckdb
import pyarrow as pa
from kafka_workload import PARTITIONS, key_of, row_of
from mirror_check import delta_rows

ARROW_SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "revision": pa.int64(),
        "note": pa.string(),
        "customer": pa.int32(),
        "status": pa.string(),
        "amount": pa.float64(),
        "is_gift": pa.bool_(),
        "updated": pa.timestamp("us", "UTC"),
    }
)


def due_rows(messages: int, keys: int, applied: list[int] | None) -> pa.Table:
    left = list(applied or [messages] * PARTITIONS)
    latest = {}
    for number in range(messages):
        key = key_of(number, keys)
        if left[key % PARTITIONS] > 0:
            left[key % PARTITIONS] -= 1
            latest[key] = number
    return pa.Table.from_pylist([row_of(number, keys) for number in latest.values()], ARROW_SCHEMA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("messages", type=int)
    parser.add_argument("keys", type=int)
    parser.add_argument("--applied", type=int, nargs=PARTITIONS, help="messages of each partition")
    args = parser.parse_args()
    due = duckdb.from_arrow(due_rows(args.messages, args.keys, args.applied))
    found = delta_rows(args.table)
    print(json.dumps({"correct": due.shape == found.shape and due.except_(found).shape[0] == 0}))


if __name__ == "__main__":
    main()

"""The mirror that one would write with psycopg and deltalake: read `pgoutput`, and MERGE it.

`load` makes the table from a CSV file. `drain` applies a slot's updates, and prints one JSON line.
"""

import argparse
import json
import struct
import time
from pathlib import Path

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from delta_merge import BATCH_CHANGES, sample_since, upsert
from deltalake import DeltaTable, write_deltalake
from mirror_check import source_rows
from results import Sample

PATIENCE_S = 40
CHANGES = """
    SELECT data FROM pg_logical_slot_get_binary_changes(
        %s, NULL, %s, 'proto_version', '1', 'publication_names', %s)
"""
# An update that keeps its key starts with `U`, the table's id, `N` and the number of columns.
UPDATE_HEADER = struct.Struct(">cIcH")
VALUE_LENGTH = struct.Struct(">I")
NULL = ord("n")

Row = list[bytes | None]


def updated_row(message: bytes) -> Row:
    """Each value's text. The workload has no value so long that the server would leave it out."""
    *_, columns = UPDATE_HEADER.unpack_from(message)
    position = UPDATE_HEADER.size
    row: Row = []
    for _ in range(columns):
        if message[position] == NULL:
            row.append(None)
            position += 1
        else:
            [length] = VALUE_LENGTH.unpack_from(message, position + 1)
            start = position + 1 + VALUE_LENGTH.size
            position = start + length
            row.append(message[start:position])
    return row


def typed(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == pa.bool_():
        return pc.equal(texts, "t")
    return texts.cast(kind)


def merge(table: DeltaTable, rows: list[Row]) -> None:
    latest = {row[0]: row for row in rows}  # MERGE takes one row for each key.
    schema = pa.schema(table.schema().to_arrow())
    texts = [pa.array(values, pa.string()) for values in zip(*latest.values(), strict=True)]
    changes = pa.table(list(map(typed, texts, schema.types)), schema=schema)
    upsert(table, changes)


def drain(path: Path, url: str, slot: str, publication: str) -> Sample:
    """Merge whole batches until the slot is empty, or the time is up."""
    start = time.perf_counter()
    table = DeltaTable(path)
    applied = 0
    with psycopg.connect(url, autocommit=True, options="-c TimeZone=UTC") as connection:
        while time.perf_counter() - start < PATIENCE_S:
            messages = connection.execute(CHANGES, [slot, BATCH_CHANGES, publication], binary=True)
            rows = [updated_row(data) for (data,) in messages.fetchall() if data.startswith(b"U")]
            if rows:
                merge(table, rows)
                applied += len(rows)
            if len(rows) < BATCH_CHANGES:
                break
    return sample_since(start, applied)


def load(path: Path, dump: Path) -> None:
    duckdb.execute("SET TimeZone = 'UTC'")
    write_deltalake(path, source_rows(dump.stem, dump).to_arrow_table())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("load").add_argument("dump", type=Path)
    draining = actions.add_parser("drain")
    for name in ("url", "slot", "publication"):
        draining.add_argument(name)

    args = parser.parse_args()
    if args.action == "load":
        load(args.table, args.dump)
    else:
        print(json.dumps(drain(args.table, args.url, args.slot, args.publication)))


if __name__ == "__main__":
    main()

"""Compare Delta tables with the CSV files of their source tables, and print one JSON line."""

import argparse
import json
from pathlib import Path

import duckdb
import pyarrow as pa
from deltalake import DeltaTable
from mirror_workload import columns_of


def source_rows(table: str, dump: Path) -> duckdb.DuckDBPyRelation:
    types = {column.name: column.kind for column in columns_of(table)}
    return duckdb.read_csv(str(dump), header=False, auto_detect=False, columns=types)


def delta_rows(path: Path) -> duckdb.DuckDBPyRelation:
    return duckdb.from_arrow(pa.table(DeltaTable(path).scan()))


def is_equal(folder: Path, dump: Path, revision: int | None) -> bool:
    """With `revision`, the rows that a later transaction has updated are only counted."""
    source = source_rows(dump.stem, dump)
    found = delta_rows(folder / dump.stem)
    due = source if revision is None else source.filter(f"revision <= {revision}")
    has_every_row = due.except_(found).shape[0] == 0
    return has_every_row and source.shape == found.shape


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the Delta tables")
    parser.add_argument("dumps", type=Path, nargs="+", help="TABLE.csv for each table")
    parser.add_argument("--revision", type=int, help="the last transaction that was applied")
    args = parser.parse_args()
    is_correct = all(is_equal(args.folder, dump, args.revision) for dump in args.dumps)
    print(json.dumps({"correct": is_correct}))


if __name__ == "__main__":
    main()

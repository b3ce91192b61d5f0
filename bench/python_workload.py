"""Work out what a table holds once it has taken every change of a workload as an upsert.

A write from Python has no kind for each row, so the `python` extra takes deletes as upserts too.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from workload import latest, read, write_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the workload's folder")
    parser.add_argument("target", type=Path, help="gets final.parquet")
    args = parser.parse_args()

    base, changes = read(args.source)
    final = latest(pa.concat_tables([base, *changes]))
    args.target.mkdir(parents=True, exist_ok=True)
    pq.write_table(final, args.target / "final.parquet", compression="zstd")
    write_counts(args.target)


if __name__ == "__main__":
    main()

"""Copies a Delta table through Polars.

Usage: read_with_polars.py OUTPUT TABLE

The rows that Polars reads go to the Arrow file `OUTPUT`.
"""

import sys

import polars as pl


def main(output: str, table: str) -> None:
    rows = pl.scan_delta(table).collect()
    rows.write_ipc(output, compat_level=pl.CompatLevel.oldest())


if __name__ == "__main__":
    main(*sys.argv[1:])

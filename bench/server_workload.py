"""Choose the rows that the `server` extra looks up: a random sample of a workload's end state."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

LOOKUPS = 1000
# The first lookups load the key index, and are not counted. `src/in_process.rs` leaves out as many.
WARM_UP_LOOKUPS = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    args = parser.parse_args()

    rows = pq.read_table(args.source)
    chosen = np.random.default_rng(7).choice(len(rows), WARM_UP_LOOKUPS + LOOKUPS, replace=False)
    pq.write_table(rows.take(chosen), args.target)


if __name__ == "__main__":
    main()

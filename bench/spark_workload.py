"""Stage what many tasks of Spark would, in a table that holds a workload's base rows.

At scale 1, each value has 10,000 rows. A tenth of them have the keys of base rows, and the rest
have new keys. No two values share a key. The folder gets:

table           The table, with the files of every value in its folder
staged/N        The bytes of value N
totals.json     For each N, what the table must hold once the first N values are committed
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from results import SPARK_TABLES, STAGED_COUNTS
from workload import random_orders

import freshlake

BASE_ROWS_PER_VALUE_ROW = 200
REPLACING_SHARE = 0.1


def totals_of(rows: pa.Table) -> np.ndarray:
    """The count, and two sums. A row's offset tells it from the row that it replaces."""
    return np.array([len(rows), *(pc.sum(rows[name]).as_py() for name in ("offset", "customer"))])


def generate(base: pa.Table, kind: str, folder: Path) -> None:
    table = freshlake.Table.create(folder / "table", base.schema, **SPARK_TABLES[kind])
    table.write(base)
    (folder / "staged").mkdir()

    rng = np.random.default_rng(11)
    value_rows = len(base) // BASE_ROWS_PER_VALUE_ROW
    replaced_rows = int(value_rows * REPLACING_SHARE)
    first_offset = pc.max(base["offset"]).as_py() + 1
    ops = np.full(value_rows, "U")

    totals = [totals_of(base)]
    for number in range(max(STAGED_COUNTS)):
        # The base rows are in no order of their keys, so a slice of them touches every file.
        replaced = base.slice(number * replaced_rows, replaced_rows)
        new_ids = rng.integers(0, 2**62, value_rows - replaced_rows)
        ids = np.concatenate([replaced["id"].to_numpy(), new_ids])
        offsets = first_offset + number * value_rows + np.arange(value_rows)
        rows = random_orders(rng, offsets, ops, ids)

        with table.stage() as staging:
            staging.write(rows)
            (folder / f"staged/{number}").write_bytes(bytes(staging.finish()))
        removed = totals_of(replaced) if table.key else 0
        totals.append(totals[-1] + totals_of(rows) - removed)
    (folder / "totals.json").write_text(json.dumps(np.array(totals).tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=Path, help="a workload's base.parquet")
    parser.add_argument("kind", choices=SPARK_TABLES)
    parser.add_argument("folder", type=Path, help="an empty folder")
    args = parser.parse_args()
    generate(pq.read_table(args.base), args.kind, args.folder)


if __name__ == "__main__":
    main()

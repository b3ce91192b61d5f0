"""Generate a workload for each merge rule from the main one, in a folder of the same layout.

In each folder, final.parquet is the end state under the rule. Where a table without the rule takes
the same changes, plain.parquet is its end state.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from workload import last_write_wins, read, replace

LATE_SHARE = 0.2
PARTIAL_COLUMNS = ["status", "amount"]
DAYS = 365
FIRST_DAY = 20_454  # 2026-01-01, in days since 1970.


def save(folder: Path, base: pa.Table, changes: list[pa.Table], **end_states: pa.Table) -> None:
    files = {f"changes-{number:02}": rows for number, rows in enumerate(changes)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in {"base": base, **files, **end_states}.items():
        pq.write_table(rows, folder / f"{name}.parquet", compression="zstd")


def micros(rows: pa.Table) -> np.ndarray:
    return rows["updated"].cast(pa.int64()).to_numpy()


def newest_wins(log: pa.Table) -> pa.Table:
    """The rows that remain if the changes are applied in the order of their times."""
    return last_write_wins(log.take(np.argsort(micros(log), kind="stable")))


def sequence(folder: Path, base: pa.Table, changes: list[pa.Table]) -> None:
    """Date a fifth of the changes back to before the first base row."""
    rng = np.random.default_rng(43)
    delay = micros(changes[-1]).max() - micros(base).min() + 1

    def with_late_rows(rows: pa.Table) -> pa.Table:
        is_late = rng.random(len(rows)) < LATE_SHARE
        times = pa.array(micros(rows) - delay * is_late, rows["updated"].type)
        return replace(rows, "updated", times)

    changes = [with_late_rows(rows) for rows in changes]
    log = pa.concat_tables([base, *changes])
    save(folder, base, changes, final=newest_wins(log), plain=last_write_wins(log))


def partial(folder: Path, base: pa.Table, changes: list[pa.Table]) -> None:
    """Give random base rows new values in two columns.

    The files hold whole rows, so a plain table reaches the same end state. A partial writer is
    given only the key and the two columns.
    """
    rng = np.random.default_rng(44)

    def updates(new_values: pa.Table) -> pa.Table:
        rows = base.take(rng.integers(0, len(base), len(new_values)))
        for name in PARTIAL_COLUMNS:
            rows = replace(rows, name, new_values[name].combine_chunks())
        return rows

    changes = [updates(rows) for rows in changes]
    final = last_write_wins(pa.concat_tables([base, *changes]))
    save(folder, base, changes, final=final, plain=final)


def partitions(folder: Path, base: pa.Table, changes: list[pa.Table]) -> None:
    """Give every row and change a random day, so that nearly every update moves its row."""
    rng = np.random.default_rng(45)

    def with_days(rows: pa.Table) -> pa.Table:
        days = rng.integers(FIRST_DAY, FIRST_DAY + DAYS, len(rows), dtype=np.int32)
        return rows.append_column("day", pa.array(days).cast(pa.date32()))

    base = with_days(base)
    changes = [with_days(rows) for rows in changes]
    save(folder, base, changes, final=last_write_wins(pa.concat_tables([base, *changes])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the main workload's folder")
    parser.add_argument("dir", type=Path)
    args = parser.parse_args()
    base, changes = read(args.source)
    for generate in (sequence, partial, partitions):
        generate(args.dir / generate.__name__, base, changes)
    (args.dir / "complete").touch()


if __name__ == "__main__":
    main()

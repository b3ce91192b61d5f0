"""Commit staged values as the driver of a stream does, and print one JSON line.

The calls are those of `_Target.commit` in `freshlake/spark.py`, and must be kept like them. They
need no Spark. `spark_workload.py` makes the values.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from results import Sample

from freshlake import Staged, Table

APPLICATION = "spark/benchmark"


def commit(location: Path, staged: list[Staged]) -> Sample:
    start = time.perf_counter()
    table = Table.open(location)
    last_epoch = table.epoch(APPLICATION)
    opened = time.perf_counter()

    is_settled = table.sequence_column is not None or bool(table.aggregates)
    split_keys = 0 if is_settled else table.count_split_keys(staged)
    counted = time.perf_counter()

    table.commit_staged(staged, epoch=(APPLICATION, 0))
    committed = time.perf_counter()

    return {
        "seconds": committed - start,
        "open_s": opened - start,
        "split_keys_s": counted - opened,
        "commit_s": committed - counted,
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,  # Linux: KiB
        "correct": last_epoch is None and split_keys == 0,
    }


def time_open(location: Path) -> float:
    """What each task of the next batch pays before it can stage a row."""
    start = time.perf_counter()
    table = Table.open(location)
    seconds = time.perf_counter() - start
    del table  # Only now, so that freeing it is not timed.
    return seconds


def stored_totals(location: Path) -> list[int]:
    # Only now: pyarrow and NumPy would count in the commit's peak memory.
    from spark_workload import totals_of

    rows = Table.open(location).view().scan(columns=["offset", "customer"]).to_arrow()
    return list(map(int, totals_of(rows)))


def measure(folder: Path, count: int, location: Path) -> Sample:
    # A commit changes no file in place, so links keep the prepared table as it is.
    shutil.copytree(folder / "table", location, copy_function=os.link)
    values = [(folder / f"staged/{number}").read_bytes() for number in range(count)]
    staged = list(map(Staged, values))
    os.sync()  # Or the commit's fsync would wait for the staged files.

    sample = commit(location, staged)
    reopen_s = time_open(location)
    expected = json.loads((folder / "totals.json").read_text())[count]
    return sample | {
        "rows": sum(value.rows for value in staged),
        "reopen_s": reopen_s,
        "value_bytes": statistics.median(map(len, values)),
        "correct": sample["correct"] and stored_totals(location) == expected,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as spark_workload.py leaves it")
    parser.add_argument("count", type=int, help="how many of its values to commit")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as lake:
        print(json.dumps(measure(args.folder, args.count, Path(lake) / "orders")))


if __name__ == "__main__":
    main()

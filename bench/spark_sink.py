"""Write one cached frame through each sink of a local Spark, and print one JSON line.

The line has a list of samples for each sink. Every write makes a new table. Its time is that of
`save`: planning, creating the table, the tasks and the commit. One write through each sink comes
first and is not counted, so that the JVM has compiled its code.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import freshlake.spark
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from results import FLOOR, SPARK_TABLES, Sample
from workload import same_rows

import freshlake

SINKS = [FLOOR, *SPARK_TABLES]


def start_spark(scratch: Path) -> SparkSession:
    """A session with a task slot for each core. No setting here bears on speed."""
    os.environ.update(
        PYSPARK_PYTHON=sys.executable,
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
    )
    settings: dict[str, Any] = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    freshlake.spark.register(spark)
    return spark


def time_save(frame: DataFrame, sink: str, location: Path) -> float:
    writer = frame.write.mode("append")
    if sink == FLOOR:
        writer = writer.format("parquet")
    else:
        writer = writer.format("freshlake").options(**SPARK_TABLES[sink])

    os.sync()  # Or its fsync would wait for what an earlier write has left unwritten.
    start = time.perf_counter()
    writer.save(str(location))
    return time.perf_counter() - start


def stored_rows(sink: str, location: Path) -> pa.Table:
    if sink == FLOOR:
        return pq.read_table(location)
    return freshlake.Table.open(location).view().scan().to_arrow()


def measure(spark: SparkSession, file: Path, runs: int, scratch: Path) -> dict[str, list[Sample]]:
    expected = pq.read_table(file)
    tasks = spark.sparkContext.defaultParallelism
    frame = spark.read.parquet(str(file)).repartition(tasks).cache()
    rows = frame.count()
    for sink in SINKS:
        time_save(frame, sink, scratch / f"warm-up-{sink}")

    samples: dict[str, list[Sample]] = {sink: [] for sink in SINKS}
    for sink in SINKS * runs:
        with tempfile.TemporaryDirectory(dir=scratch) as lake:
            location = Path(lake) / "orders"
            seconds = time_save(frame, sink, location)
            is_correct = same_rows(stored_rows(sink, location), expected)
        samples[sink].append({"rows": rows, "seconds": seconds, "correct": is_correct})
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the rows to write")
    parser.add_argument("runs", type=int)
    parser.add_argument("scratch", type=Path, help="the absolute path of an empty folder")
    args = parser.parse_args()

    with start_spark(args.scratch) as spark:
        samples = measure(spark, args.file, args.runs, args.scratch)
    print(json.dumps(samples))


if __name__ == "__main__":
    main()

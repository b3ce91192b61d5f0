"""Copies the data files of tables through Spark's Parquet reader.

Usage: read_with_spark.py OUTPUT TABLE...

The rows that Spark reads from each table go to the Parquet folder `OUTPUT/<table's name>`.
Spark does not see the Delta log, so a table must have no partitions and no replaced rows.
"""

import os
import sys
from pathlib import Path

from pyspark.sql import SparkSession

SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}


def main(output: Path, *tables: Path) -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    # Otherwise pyspark would start whichever Spark the machine has, and not the pinned one.
    os.environ.pop("SPARK_HOME", None)
    os.environ["PYSPARK_PYTHON"] = sys.executable
    with SparkSession.Builder().config(map=dict(SETTINGS)).getOrCreate() as spark:
        for table in tables:
            files = [str(file) for file in table.rglob("part-*.parquet")]
            spark.read.parquet(*files).write.parquet(str(output / table.name))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

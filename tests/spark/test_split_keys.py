"""A key in several tasks gets the last partition's row and a warning, unless a rule decides."""

import re
import time

import outside

import freshlake

SCHEMA = "id long, revision long"
# Key 1 is in three tasks and key 2 in two. Key 3 is twice in one task, which does not split it.
PARTITIONS = [
    [(1, 30), (2, 20), (3, 20), (3, 10)],
    [(1, 20), (2, 10), (4, 10)],
    [(1, 10), (5, 10)],
]


def write(spark, table, partitions, **options):
    rows = spark.sparkContext.parallelize(partitions, len(partitions)).flatMap(iter)
    writer = spark.createDataFrame(rows, SCHEMA).write.format("freshlake")
    writer.options(**options).mode("append").save(table)
    return {row["id"]: row["revision"] for row in outside.rows(table)}


def warnings_of(driver_log, table):
    """The count in each warning about a table."""
    pattern = rf"FreshlakeWarning: a write to {re.escape(table)} has (\d+) key"
    found = re.findall(pattern, driver_log.read_text(errors="replace"))
    return [int(count) for count in found]


def test_only_keys_that_no_rule_settles_are_warned_of(spark, driver_log, tmp_path):
    sequenced, summed, plain = (str(tmp_path / name) for name in ("sequenced", "summed", "plain"))
    found = write(spark, sequenced, PARTITIONS, key="id", sequence_column="revision")
    assert found == {1: 30, 2: 20, 3: 20, 4: 10, 5: 10}

    freshlake.Table.create(summed, SCHEMA, key="id", aggregates={"revision": "sum"})
    assert write(spark, summed, PARTITIONS) == {1: 60, 2: 30, 3: 30, 4: 10, 5: 10}

    assert write(spark, plain, [[(1, 0), (1, 99)], [(2, 99)]], key="id") == {1: 99, 2: 99}
    assert write(spark, plain, PARTITIONS, key="id") == {1: 10, 2: 10, 3: 10, 4: 10, 5: 10}

    # Spark copies warnings to the log in the background, so wait for the last one.
    deadline = time.monotonic() + 30
    while not warnings_of(driver_log, plain) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert warnings_of(driver_log, plain) == [2]
    assert warnings_of(driver_log, sequenced) == []
    assert warnings_of(driver_log, summed) == []

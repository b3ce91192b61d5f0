"""`df.write` appends and overwrites, each time as one version."""

import faults
import outside
import pytest
from deltalake import DeltaTable

import freshlake


def ids(table):
    return [row["id"] for row in outside.rows(table)]


def test_appends_and_overwrites_are_one_version_each(spark, table):
    spark.range(0, 10, numPartitions=2).write.format("freshlake").mode("append").save(table)
    first = outside.version(table)
    assert ids(table) == list(range(10))

    # Two of these tasks have no rows.
    spark.range(9, 11, numPartitions=4).write.format("freshlake").mode("append").save(table)
    assert ids(table) == [*range(10), 9, 10]

    spark.range(20, 25).write.format("freshlake").mode("overwrite").save(f"file://{table}")
    assert ids(table) == list(range(20, 25))

    spark.range(0).write.format("freshlake").mode("overwrite").save(table)
    assert ids(table) == []
    assert outside.version(table) == first + 3


def test_an_overwrite_with_a_bad_row_in_one_task_changes_nothing(spark, table):
    freshlake.Table.create(table, "id long", key="id").write([{"id": 100}])
    frame = spark.range(4, numPartitions=2).selectExpr("nullif(id, 3) AS id")
    with pytest.raises(Exception, match="InputError.*null"):
        frame.write.format("freshlake").mode("overwrite").save(table)
    assert ids(table) == [100]


def test_options_define_a_new_table(spark, table):
    frame = spark.range(6).selectExpr("id", "id % 2 AS region", "id AS revision")
    options = {"key": "id, region", "partition_by": "region", "sequence_column": "revision"}
    frame.write.format("freshlake").options(**options, buckets=3).mode("append").save(table)

    created = freshlake.Table.open(table)
    assert created.key == ["id", "region"]
    assert created.sequence_column == "revision"
    assert created.buckets == 3
    assert DeltaTable(table).metadata().partition_columns == ["region"]
    assert outside.rows(table) == [{"id": n, "region": n % 2, "revision": n} for n in range(6)]


@pytest.mark.parametrize("rule", [{}, {"sequence_column": "revision"}], ids=["plain", "sequence"])
def test_executors_write_the_rows_and_send_the_driver_only_a_description(spark, tmp_path, rule):
    def message_bytes(rows):
        table = str(tmp_path / f"table-{rows}")
        journal = tmp_path / f"journal-{rows}"
        journal.mkdir()
        columns = ["id", "id AS revision", "md5(string(id)) AS digest"]
        frame = spark.range(rows, numPartitions=2).selectExpr(*columns)
        writer = frame.write.format("faulty").options(journal=str(journal), key="id", **rule)
        writer.mode("append").save(table)

        assert outside.read(table).num_rows == rows
        # Each executor has a working folder of its own.
        assert len({task["working_folder"] for task in faults.events(journal, "task")}) == 2
        (commit,) = faults.events(journal, "commit")
        assert commit["files_written"] == 0
        return commit["message_bytes"]

    # Only the digits of counts and sizes may grow.
    assert message_bytes(100_000) < message_bytes(100) * 1.1

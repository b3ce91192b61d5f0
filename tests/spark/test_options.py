"""Options that are wrong, or that contradict the table, are refused before anything is written."""

import re
from pathlib import Path

import outside
import pytest
from pyspark.errors import PySparkException

import freshlake


@pytest.fixture
def writer(spark):
    frame = spark.range(2).selectExpr("id", "id AS revision")
    return frame.write.format("freshlake").mode("overwrite")


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("key", "revision", "`key` is ['revision'], but the table has ['id']"),
        ("partition_by", "id", "`partition_by` is ['id'], but the table has []"),
        ("sequence_column", "revision", "`sequence_column` is revision, but the table has None"),
        ("buckets", "8", "`buckets` is 8, but the table has 2"),
        ("buckets", "many", "`buckets` must be a whole number"),
        ("keys", "id", "there is no option `keys`"),
    ],
    ids=["key", "partition_by", "sequence_column", "buckets", "not_a_number", "misspelt"],
)
def test_an_option_that_does_not_fit_the_table_is_refused(writer, table, option, value, message):
    freshlake.Table.create(table, "id long, revision long", key="id", buckets=2)
    with pytest.raises(PySparkException, match=re.escape(message)):
        writer.option(option, value).save(table)
    assert outside.version(table) == 0
    assert not list(Path(table).rglob("*.parquet"))


def test_a_missing_path_is_refused(writer):
    with pytest.raises(PySparkException, match="give it as the option `path`"):
        writer.save()


def test_a_relative_path_is_refused(writer):
    with pytest.raises(PySparkException, match="the path `lake/orders` is relative"):
        writer.save("lake/orders")

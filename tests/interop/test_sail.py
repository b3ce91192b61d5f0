"""Four workers and a coordinator make one version, which a distributed engine then reads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from deltalake import DeltaTable
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession
from support.readers import assert_all_read, rows

# Worker `w` writes the offsets 0 to 999 as values, each under the key `offset % 250 * 4 + w`.
EXPECTED = [{"id": key, "value": 750 + key // 4} for key in range(1000)]


@pytest.fixture
def coordinate(binary, tmp_path):
    program = Path(os.environ.get("FRESHLAKE_EXAMPLES", binary.parent / "examples")) / "coordinator"

    def run():
        subprocess.run([program, tmp_path / "t"], check=True, timeout=300)
        return tmp_path / "t"

    return run


@pytest.fixture
def spark(monkeypatch):
    # pyspark takes a process without a main file, such as a worker of pytest's, for its doctests.
    monkeypatch.setattr(sys.modules["__main__"], "__file__", __file__, raising=False)
    monkeypatch.setenv("SAIL_MODE", "local-cluster")
    monkeypatch.setenv("SAIL_CLUSTER__DRIVER_LISTEN_HOST", "127.0.0.1")
    monkeypatch.setenv("SAIL_CLUSTER__WORKER_LISTEN_HOST", "127.0.0.1")
    server = SparkConnectServer("127.0.0.1", 0)
    server.start()
    try:
        _, port = server.listening_address
        session = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
        yield session
        session.stop()
    finally:
        server.stop()


def test_the_workers_rows_arrive_as_one_version_and_only_once(binary, coordinate):
    for _ in range(2):
        table = coordinate()
        assert DeltaTable(table).version() == 1
    assert_all_read(binary, table, [], version=0)
    assert_all_read(binary, table, EXPECTED)


def test_sail_reads_the_table_in_cluster_mode(freshlake, coordinate, spark):
    table = str(coordinate())
    frame = spark.read.format("delta").load(table)
    assert rows(frame.toArrow()) == EXPECTED
    groups = frame.groupBy((frame.id % 4).alias("worker")).count().collect()
    assert sorted(map(tuple, groups)) == [(worker, 250) for worker in range(4)]

    freshlake("delete", table, "--where", "id < 100")
    frame = spark.read.format("delta").load(table)
    assert rows(frame.where("id < 200").toArrow()) == EXPECTED[100:200]

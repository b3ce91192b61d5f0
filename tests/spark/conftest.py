"""One Spark cluster for the whole run: a driver and two executors, each in its own process."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import faults
import freshlake.spark
import pyspark
import pytest
from pyspark.sql import SparkSession

SPARK_HOME = Path(pyspark.__file__).parent
# These JVMs live too briefly for an optimizing compiler to pay.
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    # The master and the workers open their status pages regardless, on loopback.
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.master.rest.enabled": "false",
    "spark.driver.extraJavaOptions": JAVA_OPTIONS,
    "spark.executor.extraJavaOptions": JAVA_OPTIONS,
    # The session starts only once both executors are there.
    "spark.cores.max": "2",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
    "spark.sql.shuffle.partitions": "2",
    # Not UTC, so that a timestamp which is shifted on its way shows.
    "spark.sql.session.timeZone": "Asia/Kolkata",
}


@contextmanager
def stderr_to(path):
    """Processes that start meanwhile write their stderr to `path` for as long as they live."""
    original = os.dup(2)
    with path.open("ab") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


@pytest.fixture(scope="session")
def driver_log(tmp_path_factory):
    """The file that has the stderr of the driver's JVM."""
    return tmp_path_factory.mktemp("driver") / "stderr.log"


@pytest.fixture(scope="session")
def spark(driver_log):
    # Executors have working folders of their own, so these paths must be absolute.
    import_paths = [Path(freshlake.__file__).absolute().parents[1], Path(__file__).parent]
    os.environ.update(
        PYTHONPATH=os.pathsep.join(map(str, import_paths)),
        PYSPARK_PYTHON=sys.executable,
        SPARK_HOME=str(SPARK_HOME),
        SPARK_SCALA_VERSION="2.13",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
    )
    builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=SETTINGS)
    builder.config("spark.sql.warehouse.dir", str(driver_log.with_name("warehouse")))
    with stderr_to(driver_log):
        session = builder.getOrCreate()
    executors_folder = SPARK_HOME / "work" / session.sparkContext.applicationId

    freshlake.spark.register(session)
    session.dataSource.register(faults.FaultyDataSource)
    yield session
    session.stop()
    shutil.rmtree(executors_folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def stop_streams(spark):
    """A test that fails leaves no stream to take the cores of the next."""
    yield
    for query in spark.streams.active:
        query.stop()


@pytest.fixture
def table(tmp_path):
    """A folder that has no table yet."""
    return str(tmp_path / "table")


@pytest.fixture
def journal(tmp_path):
    """The folder in which the format `faulty` records what it does."""
    folder = tmp_path / "journal"
    folder.mkdir()
    return folder

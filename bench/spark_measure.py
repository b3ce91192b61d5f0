"""The measurements of the `spark` extras: the sink on a local Spark, and the driver's commit.

Starting Spark and staging a table's values are both slow. So each is done once, for a *part* that
takes all of its rounds together.
"""

import os
import sys
import tempfile

from measure import HERE, Bench, Failure, output, with_rate
from results import (
    FLOOR,
    SPARK,
    SPARK_TABLES,
    STAGED_COUNTS,
    Sample,
    driver_commit,
    ours,
)

PYTHON_VARIABLE = "FRESHLAKE_SPARK_PYTHON"


def sample_key(name: str, run: int) -> str:
    return f"{name}#{run}"


def sink_rounds(runs: int) -> list[tuple[str, int]]:
    """The name and the round of each sample of the sinks."""
    return [(ours(SPARK, sink), run) for run in range(runs) for sink in [FLOOR, *SPARK_TABLES]]


def commit_rounds(runs: int) -> list[tuple[int, int]]:
    """The count of values and the round of each commit. The largest is slow, and is taken once."""
    *smaller, largest = STAGED_COUNTS
    return [(count, run) for run in range(runs) for count in smaller] + [(largest, 0)]


def measure_sinks(runs: int, bench: Bench, _part: str) -> dict[str, Sample]:
    python = os.environ.get(PYTHON_VARIABLE)
    if not python:
        raise Failure(f"set {PYTHON_VARIABLE} to a Python that has pyspark")

    data = bench.data()
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        arguments = [str(data / "base.parquet"), str(runs), scratch]
        by_sink = bench.package("spark_sink.py", *arguments, python=python)
    return {
        sample_key(ours(SPARK, sink), run): with_rate(sample, sample["rows"])
        for sink, samples in by_sink.items()
        for run, sample in enumerate(samples)
    }


def measure_commits(runs: int, bench: Bench, kind: str) -> dict[str, Sample]:
    """Each commit has a new process, as it has on Spark's driver."""
    data = bench.data()
    samples = {}
    with tempfile.TemporaryDirectory(dir=data) as folder:
        arguments = [HERE / "spark_workload.py", data / "base.parquet"]
        output(sys.executable, *arguments, kind, folder, env=bench.package_environment())
        for count, run in commit_rounds(runs):
            key = sample_key(driver_commit(kind, count), run)
            samples[key] = bench.package("spark_commit.py", folder, str(count))
    return samples

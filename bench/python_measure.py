"""The measurements of the `python` extra: the Python package, beside the library."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import Bench, with_rate
from results import Sample


@dataclass(frozen=True)
class PythonBench:
    bench: Bench
    # Both sides scan this table, which holds the end state of the main workload.
    scanned_table: Path

    def upserted_rows(self) -> Path:
        """The file of the rows that the upserts must leave."""
        folder = self.bench.generated("upserted", "python_workload.py", self.bench.data())
        return folder / "final.parquet"

    def package_scan(self) -> Sample:
        expected = self.bench.data() / "final.parquet"
        sample = self.bench.package("python_client.py", self.scanned_table, expected)
        return with_rate(sample, sample["rows"])

    def library_scan(self) -> Sample:
        sample = self.bench.library("scan", self.scanned_table, self.bench.data() / "final.parquet")
        return with_rate(sample, sample["rows"])

    def package_upsert(self) -> Sample:
        data = self.bench.data()
        expected = self.upserted_rows()
        with tempfile.TemporaryDirectory(dir=data) as lake:
            table = Path(lake) / "orders"
            sample = self.bench.package("python_client.py", table, expected, "--upsert", data)
        return with_rate(sample, sample["rows"])

    def library_upsert(self, writer: str) -> Sample:
        data = self.bench.data()
        expected = self.upserted_rows()
        with tempfile.TemporaryDirectory(dir=data) as lake:
            sample = self.bench.library("upsert", writer, Path(lake) / "orders", data, expected)
        return with_rate(sample, sample["rows"])

"""The measurements of the `server` extras: Flight SQL through ADBC, beside the library."""

import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import HERE, Bench, figures, output, with_rate
from results import Sample


@dataclass(frozen=True)
class ServerBench:
    bench: Bench

    @property
    def command(self) -> Path:
        return self.bench.bin_dir / "freshlake"

    @property
    def table(self) -> Path:
        """The table that both sides scan and look up."""
        return self.bench.data() / "server/lake/orders"

    @property
    def lookups(self) -> Path:
        return self.bench.data() / "server/lookups.parquet"

    def prepare_reads(self) -> None:
        """Write the main workload to the table. It is made anew, since its layout is a build's."""
        data = self.bench.data()
        shutil.rmtree(data / "server", ignore_errors=True)
        self.table.parent.mkdir(parents=True)

        changes = sorted(data.glob("changes-*.parquet"))
        columns = ["--op-column", "op", "--offset-column", "offset"]
        output(self.command, "ingest", self.table, data / "base.parquet", "--key", "id", *columns)
        output(self.command, "ingest", self.table, *changes, *columns)
        output(sys.executable, HERE / "server_workload.py", data / "final.parquet", self.lookups)

    def client(self, *arguments: str | Path) -> Sample:
        return figures(sys.executable, HERE / "server_client.py", self.command, *arguments)

    def adbc_scan(self) -> Sample:
        sample = self.client("scan", self.table, self.bench.data() / "final.parquet")
        return with_rate(sample, sample["rows"])

    def library_scan(self) -> Sample:
        sample = self.bench.library("scan", self.table, self.bench.data() / "final.parquet")
        return with_rate(sample, sample["rows"])

    def adbc_lookup(self) -> Sample:
        return self.client("lookup", self.table, self.lookups)

    def library_lookup(self) -> Sample:
        return self.bench.library("lookup", self.table, self.lookups)

    def adbc_ingest(self, kind: str) -> Sample:
        data = self.bench.data()
        with tempfile.TemporaryDirectory(dir=data) as lake:
            table = Path(lake) / "orders"
            sample = self.client("ingest", table, data / "base.parquet", "--kind", kind)
        return with_rate(sample, sample["rows"])

    def library_ingest(self, kind: str, way: str) -> Sample:
        data = self.bench.data()
        with tempfile.TemporaryDirectory(dir=data) as lake:
            table = Path(lake) / "orders"
            sample = self.bench.library("ingest", way, kind, table, data / "base.parquet")
        return with_rate(sample, sample["rows"])

    def delay(self) -> Sample:
        folders = [self.bench.bin_dir, self.bench.work_dir]
        return figures(sys.executable, HERE / "server_delay.py", *folders, str(self.bench.scale))

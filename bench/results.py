"""What a run measured: every sample by the name of its measurement, saved as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

MODES = ["primary-key", "deduplicate"]
LASTING_STORES = ["log", "log-nosync", "rocks"]
PEERS = ["delta", "paimon", "lance", "ducklake", "lancewal"]
FLOOR = "parquet"  # Merges nothing, so it is shown but never compared with.
FLAT_EXTRAS = [
    "tail-scan",
    "many-files",
    "write-latency",
    "group-commit",
    "spill",
    "log-io",
    "alter",
]
# These make their own rows, and need no workload.
SYNTHETIC_EXTRAS = [
    "tail-lookup",
    "uuid-keys",
    "uuid-keys-100m",
    "latency",
    "checkpoint",
    "many-commits",
    "wide-scan",
]
NO_COMPACT = "no-compact"
COMMAND_FLAGS = {"cli": [], "cli-no-compact": ["--no-compact"]}  # For each variant of the command.
LONG = "long"  # The workload of 200 commits, and the variant that runs it.
MIXED = "mixed"  # The workload of text keys and 30 columns, and the variant that runs it.
RULES = "rules"  # The extra of the merge rules, and the first part of its measurements' names.
COMPARED_RULES = ["sequence", "partial"]  # Paimon and a plain table take their changes too.
INGEST = "ingest"  # The extra of text files, and the first part of its measurements' names.
MIRROR = "mirror"  # The extra of PostgreSQL, and the first part of its measurements' names.
# The parts that each extra runs.
MIRROR_EXTRAS = {
    MIRROR: ["rates", "tables", "transaction"],
    "mirror-rates": ["rates"],
    "mirror-memory": ["tables", "transaction"],
    "mirror-tables": ["tables"],
    "mirror-transaction": ["transaction"],
}
BARE_COPY = f"{MIRROR}/copy-psql"
BARE_DRAIN = f"{MIRROR}/drain-pg_recvlogical"
MERGE_LOOP = f"{MIRROR}/drain-merge-loop"
KAFKA = "kafka"  # The extra of a topic, and the first part of its measurements' names.
KAFKA_FORMATS = {"json": "JSON", "avro": "Avro"}  # With the title of each.
SERVER = "server"  # The extra of Flight SQL, and the first part of its measurements' names.
SERVER_PARTS = ["scan", "ingest", "lookup", "delay"]
# The parts that each extra runs.
SERVER_EXTRAS = {SERVER: SERVER_PARTS} | {f"{SERVER}-{part}": [part] for part in SERVER_PARTS}
TABLE_KINDS = ["append", "keyed"]  # A bulk ingest makes each, which is the name of its variant.
WRITE_WAYS = {"writer": "a writer", "staged": "a staged write"}  # With the title of each.
PGBENCH_RATE = 1000  # Transactions a second, while the mirror's delay is measured.
PYTHON = "python"  # The extra of the package, and the first part of its measurements' names.
# The library's writers, with the title of each. The package's writer is a shared one.
LIBRARY_WRITERS = {"shared": "a shared writer", "default": "a default writer"}
SPARK = "spark"  # The extra of the sink, and the first part of its measurements' names.
SPARK_PARTS = ["sink", "commit"]
# The parts that each extra runs.
SPARK_EXTRAS = {SPARK: SPARK_PARTS} | {f"{SPARK}-{part}": [part] for part in SPARK_PARTS}
# What defines each kind of table, both as options of the sink and as arguments of `Table.create`.
SPARK_TABLES: dict[str, dict[str, Any]] = {
    "append": {},
    "keyed": {"key": "id"},
    "sequence": {"key": "id", "sequence_column": "offset"},
}
STAGED_COUNTS = [10, 100, 1000]  # How many staged values the driver commits at once.

Sample = dict[str, Any]


def ours(mode: str, variant: str = "memory") -> str:
    """The name of a Freshlake measurement. The variant `memory` has every default."""
    return f"{mode}/{variant}"


def peer_on(workload: str, peer: str) -> str:
    """The name of a peer's measurement on another workload than the main one."""
    return f"{workload}/{peer}"


def plain_beside(rule: str) -> str:
    """The name of the measurement in which a table without the rule takes the rule's changes."""
    return f"{RULES}/{rule}-plain"


def paimon_with(rule: str) -> str:
    return f"{RULES}/{rule}-paimon"


def duckdb_on(case: str) -> str:
    return f"{INGEST}/{case}-duckdb"


def tenfold(case: str) -> str:
    """The variant in which a case's file is ten times as long."""
    return f"{case}-tenfold"


def quarter(format: str) -> str:
    """The variant in which the topic holds a quarter of its messages."""
    return f"{format}-quarter"


def bare_consumer(format: str) -> str:
    return f"{KAFKA}/{format}-discarded"


def kafka_loop(format: str) -> str:
    return f"{KAFKA}/{format}-merge-loop"


def in_process(variant: str, way: str = "library") -> str:
    """The name of the measurement in which the library does the work of a server's variant."""
    return f"{SERVER}/{variant}-{way}"


def beside_package(variant: str, way: str = "library") -> str:
    """The name of the measurement in which the library does the work of the package's variant."""
    return f"{PYTHON}/{variant}-{way}"


def driver_commit(kind: str, count: int) -> str:
    return f"{SPARK}/commit-{kind}-{count}"


@dataclass
class Results:
    scale: float
    runs: int
    cores: int | None
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        """Replace the file in one step, so that an interrupted run leaves a readable one."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.tmp")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    def measured(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self.samples]

    def median(self, name: str, key: str) -> float | None:
        values = [s[key] for s in self.samples.get(name, []) if s.get(key) is not None]
        return statistics.median(values) if values else None

    def is_correct(self, name: str) -> bool:
        return all(sample.get("correct") for sample in self.samples[name])

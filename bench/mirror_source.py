"""A PostgreSQL for the `mirror` extras, and each contender that reads from it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
from measure import HERE, Bench, Failure, figures, output, timed_process, timed_with_last_line
from results import Sample

sys.path.append(str(HERE.parent / "tests/interop"))
from support.postgres import Database, Server, programs

# The set-up is quick, and the server starts no work of its own during a measurement.
SETTINGS = {
    "fsync": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "max_wal_size": "16GB",
    "shared_buffers": "1GB",
    "maintenance_work_mem": "256MB",
    "random_page_cost": "1.1",
}
MIRROR_NAME = "freshlake"  # By default, the command's slot and its publication.


@dataclass(frozen=True)
class Source:
    database: Database
    command: Path
    scratch: Path

    def mirror(self, copies: int) -> Sample:
        """Run `freshlake mirror` with default settings. It must copy just so many tables."""
        arguments: list[str | Path] = [self.database.url, self.scratch / "lake", "--stats"]
        sample, stats = timed_with_last_line(self.command, "mirror", *arguments)
        # A table that was copied again would be right, but its time would not be a drain's.
        if (made := json.loads(stats)["copies"]) != copies:
            raise Failure(f"the mirror copied {made} tables, and {copies} were expected")
        return sample

    def checked_mirror(self, tables: list[str], copies: int) -> Sample:
        sample = self.mirror(copies)
        return sample | self.compare(self.scratch / "lake/public", tables)

    def bare_copy(self, table: str) -> Sample:
        sample = timed_process(*self.psql(), f"--command=COPY {table} TO STDOUT (FORMAT binary)")
        return {"seconds": sample["seconds"], "correct": True}

    def fork_slot(self, name: str) -> None:
        """Make a slot that starts exactly where the mirror's does."""
        self.database.sql(f"SELECT pg_copy_logical_replication_slot('{MIRROR_NAME}', '{name}')")

    def bare_drain(self, slot: str, end_lsn: str) -> Sample:
        sample = timed_process(
            self.database.server.programs / "pg_recvlogical",
            f"--dbname={self.database.url}",
            f"--slot={slot}",
            "--start",
            "--no-loop",
            f"--endpos={end_lsn}",
            "--file=/dev/null",
            "--option=proto_version=1",
            f"--option=publication_names={MIRROR_NAME}",
        )
        return {"seconds": sample["seconds"], "correct": self.is_drained(slot)}

    def is_drained(self, slot: str) -> bool:
        options = f"'proto_version', '1', 'publication_names', '{MIRROR_NAME}'"
        changes = f"pg_logical_slot_peek_binary_changes('{slot}', NULL, 1, {options})"
        return not self.database.sql(f"SELECT FROM {changes}")

    def load_loop(self, table: str) -> None:
        """Give the MERGE loop a Delta table with the rows that the source has now."""
        output(*self.loop_command(table), "load", *self.dump([table]))

    def loop_drain(self, table: str, slot: str) -> Sample:
        return figures(*self.loop_command(table), "drain", self.database.url, slot, MIRROR_NAME)

    def check_loop(self, table: str, transactions: int) -> Sample:
        return self.compare(self.scratch / "loop", [table], f"--revision={transactions}")

    def loop_command(self, table: str) -> list[str | Path]:
        return [sys.executable, HERE / "mirror_loop.py", self.scratch / "loop" / table]

    def compare(self, folder: Path, tables: list[str], *flags: str) -> Sample:
        return figures(sys.executable, HERE / "mirror_check.py", folder, *self.dump(tables), *flags)

    def dump(self, tables: list[str]) -> list[Path]:
        """Write each table to a CSV file of its name."""
        files = [self.scratch / f"{table}.csv" for table in tables]
        commands = []
        for file in files:
            literal = str(file).replace("'", "''")
            commands.append(rf"--command=\copy {file.stem} TO '{literal}' (FORMAT csv)")
        output(*self.psql(), *commands)
        return files

    def psql(self) -> list[str | Path]:
        program = self.database.server.programs / "psql"
        return [program, "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--dbname={self.database.url}"]


@contextmanager
def new_source(bench: Bench) -> Iterator[Source]:
    """An empty database and an empty lake, which are both removed afterwards."""
    folder = programs()
    if folder is None:
        raise Failure("no PostgreSQL was found; set FRESHLAKE_POSTGRES to the folder of its initdb")
    try:
        server = Server(folder, SETTINGS)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"cannot start PostgreSQL: {error}") from error

    try:
        bench.work_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=bench.work_dir) as scratch:
            yield Source(Database(server, "postgres"), bench.bin_dir / "freshlake", Path(scratch))
    except psycopg.Error as error:
        raise Failure(str(error)) from error
    finally:
        server.remove()

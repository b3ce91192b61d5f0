"""Running `freshlake mirror`, and comparing its lake with the source."""

import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

from support import readers
from support.command import Freshlake, Outcome
from support.postgres import Database


class Mirror:
    """One database, and its lake in the test's folder."""

    def __init__(self, freshlake: Freshlake, database: Database, lake: Path) -> None:
        self.freshlake = freshlake
        self.database = database
        self.lake = lake

    def __call__(self, *flags: str, code: int = 0) -> Outcome:
        """Runs it to its end. The outcome's `stats` say how many tables it copied."""
        return self.freshlake("mirror", self.database.url, self.lake, "--stats", *flags, code=code)

    def follow(self, *flags: str) -> subprocess.Popen[bytes]:
        """Starts it with short commits. All that it says is added to `log`."""
        with self.lake.with_suffix(".log").open("ab") as log:
            args = [self.database.url, self.lake, "--follow", "--commit-interval", "100ms"]
            return self.freshlake.start("mirror", *args, *flags, stderr=log)

    @property
    def log(self) -> str:
        return self.lake.with_suffix(".log").read_text()

    def path(self, table: str) -> Path:
        return self.lake / "public" / table

    def rows(self, table: str, version: int | None = None) -> Counter[tuple[Any, ...]]:
        """A table of the schema `public`, as DuckDB reads it."""
        found = readers.duck(self.path(table), version=version)
        return Counter(zip(*(column.to_pylist() for column in found.columns), strict=True))

    def source_rows(self, table: str) -> Counter[tuple[Any, ...]]:
        return Counter(self.database.sql(f'SELECT * FROM public."{table}"'))

    def assert_equal(self, *tables: str) -> None:
        for table in tables:
            assert self.rows(table) == self.source_rows(table), table

    def wait_until_equal(self, *tables: str) -> None:
        def is_equal(table: str) -> bool:
            exists = any(self.path(table).glob("_delta_log/*.json"))
            return exists and self.rows(table) == self.source_rows(table)

        self.freshlake.wait_until(lambda: all(map(is_equal, tables)), pause_seconds=0.1)

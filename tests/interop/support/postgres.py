"""A real PostgreSQL on loopback, in a temporary folder of its own."""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psycopg

from support.ports import ReservedPort

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "wal_level": "logical",
    "max_replication_slots": "20",
    "max_wal_senders": "20",
}


def programs() -> Path | None:
    """The folder that has `initdb`. `cargo xtask test` finds or installs it."""
    if named := os.environ.get("FRESHLAKE_POSTGRES"):
        return Path(named)
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Server:
    """It trusts every user, and is running from its making until it is removed."""

    def __init__(self, programs: Path, settings: Mapping[str, str] | None = None) -> None:
        self.programs = programs
        self.reserved = ReservedPort()
        self.port = self.reserved.number
        self.folder = Path(tempfile.mkdtemp(prefix="freshlake-postgres-"))
        self.data = self.folder / "data"
        self.give(self.folder)

        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        self._run_as_owner("initdb", "--no-sync", *options, self.data)
        own = {"port": str(self.port), "unix_socket_directories": str(self.folder)}
        self.configure({**SETTINGS, **own, **(settings or {})})
        self.start()

    def configure(self, settings: Mapping[str, str]) -> None:
        """Adds settings, which hold from the next start."""
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def give(self, path: Path) -> None:
        """Makes a file the server's own. PostgreSQL refuses to run as root."""
        if os.geteuid() == 0:
            shutil.chown(path, "nobody")

    def start(self) -> None:
        self._run_as_owner("pg_ctl", "start", "--wait", "-D", self.data, "-l", self.folder / "log")

    def stop(self, mode: str = "fast") -> None:
        """The mode `immediate` is a crash."""
        self._run_as_owner("pg_ctl", "stop", "--wait", "-D", self.data, "-m", mode)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def remove(self) -> None:
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)
        self.reserved.close()

    def url(self, database: str = "postgres", user: str = "postgres") -> str:
        return f"postgres://{user}@127.0.0.1:{self.port}/{database}"

    def create_database(self, name: str) -> "Database":
        Database(self, "postgres").sql(f'CREATE DATABASE "{name}"')
        return Database(self, name)

    def _run_as_owner(self, program: str, *args: str | Path) -> None:
        owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        subprocess.run(
            [self.programs / program, *args],
            user=owner.pw_uid,
            group=owner.pw_gid,
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )


class Database:
    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self.url = server.url(name)

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        """A connection on which each statement commits, unless it is told to `BEGIN`."""
        return psycopg.connect(self.url, autocommit=True)

    def sql(self, *statements: str) -> list[tuple[Any, ...]]:
        """Runs each on one new connection, and returns the rows of the last."""
        with self.connect() as connection:
            for statement in statements:
                cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def value(self, query: str) -> Any:
        return self.sql(query)[0][0]

    def remove(self) -> None:
        """Drops it with its slots, whoever is still connected."""
        mine = f"WHERE datname = '{self.name}'"
        Database(self.server, "postgres").sql(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity {mine}",
            f'DROP DATABASE "{self.name}"',
        )

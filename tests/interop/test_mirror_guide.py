"""The walk-through of `docs/postgres.md` works as it is written."""

import os
import subprocess

import duckdb
from support import manual, readers
from support.command import PATIENCE_SECONDS

GUIDE_URL = "postgres://mirror@localhost/shop"


def blocks_of(heading):
    """The language and the code of each block in one section of the guide."""
    blocks = manual.blocks("docs/postgres.md")
    return [(block.language, block.code) for block in blocks if block.section == heading]


def run_in_shell(script, url, binary):
    # A command that kept the guide's own URL would reach a server that is not the test's.
    assert script.count(GUIDE_URL) == script.count("freshlake mirror") == 1, script
    done = subprocess.run(
        ["sh", "-ec", script.replace(GUIDE_URL, url)],
        env={**os.environ, "PATH": f"{binary.parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        check=False,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stderr


def test_the_guide_leads_from_an_empty_database_to_a_query(
    new_server, binary, tmp_path, monkeypatch, capsys
):
    server = new_server(wal_level="replica")
    shop = server.create_database("shop")
    monkeypatch.chdir(tmp_path)
    # DuckDB's default connection would download the Delta extension.
    monkeypatch.setattr(duckdb, "sql", readers.duckdb_connection().sql)

    shown = ""
    for language, code in blocks_of("A first mirror"):
        if language == "sql":
            shop.sql(code)
            if "ALTER SYSTEM" in code:
                server.restart()
        elif language == "sh":
            run_in_shell(code, server.url("shop", user="mirror"), binary)
        elif language == "python":
            exec(code, {})  # noqa: S102 (the guide's code is what is tested)
        else:
            assert language == "text"
            shown += code

    totals = shop.sql("SELECT status, count(*), sum(amount) FROM orders GROUP BY 1 ORDER BY 1")
    at_source = "".join(f"{status} {orders} {total}\n" for status, orders, total in totals)
    assert capsys.readouterr().out == shown == at_source
    assert shop.sql("SELECT slot_name FROM pg_replication_slots") == []
    assert shop.sql("SELECT pubname FROM pg_publication") == []


def test_the_query_that_watches_the_slot_shows_a_stopped_mirror(mirror, database):
    database.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    mirror()

    blocks = blocks_of("What the slot costs the source")
    (query,) = [code for _, code in blocks if "FROM pg_replication_slots" in code]
    # The server takes a moment to notice that the mirror has gone.
    stopped = ("freshlake", False, "reserved")
    mirror.freshlake.wait_until(lambda: stopped in [row[:3] for row in database.sql(query)])

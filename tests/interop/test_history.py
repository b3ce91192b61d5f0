"""What `history` says of each commit, reading by time, and dry runs, which leave no commit."""

import json
import os
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from support.delta_log import actions, commit, entries

START = datetime(2026, 3, 1, 9, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def upsert(freshlake, keys, value):
    rows = "id,v\n" + "".join(f"{key},{value}\n" for key in keys)
    freshlake("ingest", "t", "-", "--no-compact", stdin=rows)


@pytest.fixture
def table(freshlake):
    """In each version from 1 to 3, the row with key 0 has that version as its value."""
    freshlake("create", "t", "--schema", "id long, v int", "--key", "id", "--buckets", 1)
    upsert(freshlake, range(10), 1)
    upsert(freshlake, [0, 1, 10], 2)
    upsert(freshlake, [0, 1, 10], 3)
    return freshlake.folder / "t"


def row_counts(freshlake, *flags):
    commits = freshlake("history", "t", *flags).rows
    return [(each["rows_added"], each["rows_removed"]) for each in reversed(commits)]


def test_history_counts_the_rows_of_each_commit_whatever_its_limit(freshlake, table):
    freshlake("delete", "t", "--where", "id IN (5, 6)")
    freshlake("alter", "t", "--widen", "v long")
    freshlake("delete", "t", "--where", "true")
    freshlake("restore", "t", "--version", 1)

    expected = [(0, 0), (10, 0), (3, 2), (3, 3), (0, 2), (0, 0), (0, 9), (10, 0)]
    assert row_counts(freshlake) == expected
    for limit in range(1, len(expected)):
        assert row_counts(freshlake, "--limit", limit) == expected[-limit:]


def test_history_counts_the_rows_of_another_engine(freshlake):
    write_deltalake(freshlake.folder / "t", pa.table({"id": [1, 2, 3]}))
    write_deltalake(freshlake.folder / "t", pa.table({"id": [4]}), mode="overwrite")
    assert row_counts(freshlake) == [(3, 0), (1, 3)]


def set_times(table, seconds):
    for entry, second in zip(entries(table), seconds, strict=True):
        os.utime(entry, (at(second).timestamp(),) * 2)


def value_as_of(freshlake, time):
    (row,) = freshlake("get", "t", 0, "--as-of", time).rows
    assert freshlake.scan("t", "--as-of", time, "--where", "id = 0") == [row]
    return row["v"]


def test_a_time_reads_the_version_that_deltalake_reads(freshlake, table):
    set_times(table, [0, 10, 20, 30])
    outside = DeltaTable(table)
    for seconds, version in [(10, 1), (19.999, 1), (20, 2), (31, 3), (10**8, 3)]:
        assert value_as_of(freshlake, at(seconds).isoformat()) == version
        outside.load_as_version(at(seconds))
        assert outside.version() == version
    assert value_as_of(freshlake, "2026-03-01 10:00:25+01:00") == 2


def test_times_rise_even_if_a_clock_went_back(freshlake, table):
    set_times(table, [0, 20, 10, 30])
    assert freshlake.count("t", "--as-of", at(15).isoformat()) == 0
    assert value_as_of(freshlake, at(20).isoformat()) == 1
    assert value_as_of(freshlake, at(20.001).isoformat()) == 2


def test_history_gives_a_time_that_reads_each_version(freshlake, table):
    for each in freshlake("history", "t", "--limit", 3).rows:
        assert value_as_of(freshlake, each["as_of"]) == each["version"]


def test_in_commit_timestamps_count_from_their_first_version(freshlake, table):
    last = entries(table)[3]
    info, *others = last.read_text().splitlines()
    info = json.loads(info)
    info["commitInfo"]["inCommitTimestamp"] = int(at(30).timestamp() * 1000)
    last.write_text("\n".join([json.dumps(info), *others]) + "\n")

    (metadata,) = actions(table, "metaData")
    configuration = metadata["configuration"] | {
        "delta.enableInCommitTimestamps": "true",
        "delta.inCommitTimestampEnablementVersion": "3",
    }
    later = {"inCommitTimestamp": int(at(40).timestamp() * 1000)}
    commit(table, {"commitInfo": later}, {"metaData": metadata | {"configuration": configuration}})
    set_times(table, [0, 10, 20, 1000, 1000])

    assert [value_as_of(freshlake, at(second).isoformat()) for second in (10, 29, 30)] == [1, 2, 3]


def test_a_time_before_the_log_or_without_a_zone_is_refused(freshlake, table):
    set_times(table, [0, 10, 20, 30])
    early = freshlake("scan", "t", "--as-of", at(-1).isoformat(), code=1)
    assert "committed at 2026-03-01T09:00:00Z" in early.stderr

    for time in ("2026-03-01T09:00:20", "2026-03-02"):
        assert "no time zone" in freshlake("scan", "t", "--as-of", time, code=2).stderr
    freshlake("scan", "t", "--as-of", at(20).isoformat(), "--version", 1, code=2)


@pytest.mark.parametrize("command", [["delete"], ["update", "--set", "v = v + 1"]], ids=len)
def test_a_dry_run_counts_the_rows_and_leaves_no_file(freshlake, table, command):
    # A file of this many rows gets a key sidecar.
    upsert(freshlake, range(100, 5100), 4)
    edit = [command[0], "t", *command[1:], "--where", "id >= 10", "--stats"]
    before = set(table.rglob("*"))

    done = freshlake(*edit, "--dry-run")
    assert "5,001 rows would be" in done.stderr
    assert set(table.rglob("*")) == before
    assert done.stats["rows"] == freshlake(*edit).stats["rows"]


def test_a_dry_run_fails_where_the_update_would(freshlake, table):
    before = set(table.rglob("*"))
    update = ["update", "t", "--set", "v = id * 5000000000", "--where", "true"]
    assert freshlake(*update, "--dry-run", code=1).stderr == freshlake(*update, code=1).stderr
    assert set(table.rglob("*")) == before

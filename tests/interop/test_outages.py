"""Storage that is down, forbidden or damaged, and updates that would lose part of a value."""

import json
import random
import select
import time
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import readers
from support.command import PATIENCE_SECONDS
from werkzeug.wrappers import Response

pytest_plugins = ["support.s3_server"]


class Pipe:
    """An ingest that reads numbered rows from a pipe, and has committed its first."""

    def __init__(self, freshlake, s3, *flags):
        self.freshlake = freshlake
        self.table = s3.table
        self.sent = []
        freshlake("create", s3.table, "--schema", "id long", *flags)
        options = ["--format", "jsonl", "--commit-interval", "200ms"]
        self.process = freshlake.start("ingest", s3.table, "-", *options, bufsize=0)
        self.send_for(seconds=1)
        freshlake.wait_until(lambda: freshlake.count(s3.table) > 0, pause_seconds=0.2)

    def send_for(self, seconds):
        """Sends ten rows a second. If the ingest has ended, `finish` shows why."""
        with suppress(BrokenPipeError):
            for _ in range(seconds * 10):
                self.sent.append({"id": len(self.sent)})
                self.process.stdin.write(json.dumps(self.sent[-1]).encode() + b"\n")
                time.sleep(0.1)

    def finish(self):
        """Asserts that the ingest succeeds and lands each row once, and returns its messages."""
        self.process.stdin.close()
        code = self.process.wait(PATIENCE_SECONDS)
        messages = self.process.stderr.read().decode()
        assert code == 0, messages
        assert self.freshlake.scan(self.table, by="id") == self.sent
        return messages.splitlines()


def test_ingest_outlasts_an_outage(freshlake, s3):
    pipe = Pipe(freshlake, s3)
    s3.stop()
    pipe.send_for(seconds=30)
    s3.start()
    pipe.send_for(seconds=2)

    messages = pipe.finish()
    assert any("warning" in line and "trying again" in line for line in messages), messages


@pytest.mark.parametrize("flags", [[], ["--key", "id"]], ids=["append", "primary-key"])
def test_ingest_outlasts_an_outage_at_the_end_of_its_input(freshlake, s3, flags):
    pipe = Pipe(freshlake, s3, *flags)
    s3.stop()
    pipe.send_for(seconds=1)
    pipe.process.stdin.close()
    # The S3 client retries in silence for a random time. Any message shows that it has given up.
    select.select([pipe.process.stderr], [], [], 30)
    s3.start()
    pipe.finish()


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("command", ["ingest", "delete"])
def test_a_forbidden_commit_is_known_to_have_failed(freshlake, s3, command, status):
    def forbid_commits(request):
        if s3.is_log_put(request):
            return Response("<Error><Code>AccessDenied</Code></Error>", status=status)
        return None

    freshlake("ingest", s3.table, freshlake.write("1.csv", "id\n1\n"))
    s3.intercept = forbid_commits
    arguments = {"ingest": [freshlake.write("2.csv", "id\n2\n")], "delete": ["--where", "id = 1"]}
    refusal = freshlake(command, s3.table, *arguments[command], code=1)
    assert str(status) in refusal.stderr
    assert "unknown whether" not in refusal.stderr
    assert freshlake.scan(s3.table) == [{"id": 1}]


@pytest.mark.parametrize("table", ["in.csv", "in.csv/t"])
@pytest.mark.parametrize(
    "command",
    [["create", "--schema", "id long"], ["ingest", "in.csv"], ["scan"]],
    ids=["create", "ingest", "scan"],
)
def test_a_path_through_a_file_is_not_worth_a_retry(freshlake, command, table):
    freshlake.write("in.csv", "id\n1\n")
    message = freshlake(command[0], table, *command[1:], code=1).stderr.lower()
    assert "not a directory" in message
    assert "again" not in message
    assert "retry" not in message


def noise(ids, size):
    """Rows whose `bytes` do not compress, and so lie in the data file as they are."""
    return pa.table({"id": ids, "bytes": [random.Random(key).randbytes(size) for key in ids]})


def test_a_large_file_goes_up_in_parts(freshlake, binary, s3, tmp_path):
    uploads = []

    def note_upload(request):
        if request.method == "PUT" and request.path.endswith(".parquet"):
            uploads.append((request.path, request.args.get("partNumber")))

    data = noise(range(2000), size=10_000)
    pq.write_table(data, tmp_path / "in.parquet")
    s3.intercept = note_upload
    freshlake("ingest", s3.table, "in.parquet")

    assert len({path for path, _ in uploads}) == 1
    assert len({part for _, part in uploads}) > 1
    assert readers.rows(readers.ours(binary)(s3.table)) == data.to_pylist()
    freshlake("verify", s3.table)


@pytest.mark.parametrize("mode", ["append", "primary-key", "deduplicate"])
@pytest.mark.parametrize(
    "command",
    [["compact"], ["update", "--set", "v = 1", "--where", "id = 1"]],
    ids=["compact", "update"],
)
def test_a_rewrite_refuses_a_flipped_bit(freshlake, tmp_path, command, mode):
    flags = ["--mode", mode, "--buckets", 1] + ([] if mode == "append" else ["--key", "id"])
    for start in (0, 3):
        data = noise(range(start, start + 3), size=2000).append_column("v", [[0, 0, 0]])
        pq.write_table(data, tmp_path / f"{start}.parquet")
        freshlake("ingest", "t", f"{start}.parquet", *flags)
    # The bit is inside a value, so the file still decodes.
    stretch = noise([1], size=2000)["bytes"][0].as_py()[1000:1032]
    flipped = bytes([stretch[0] ^ 1]) + stretch[1:]
    (file,) = [file for file in tmp_path.glob("t/*.parquet") if stretch in file.read_bytes()]
    file.write_bytes(file.read_bytes().replace(stretch, flipped))

    history = freshlake("history", "t").rows
    assert "checksum" in freshlake(command[0], "t", *command[1:], code=1).stderr
    assert freshlake("history", "t").rows == history
    report = freshlake("verify", "t", code=1)
    assert file.name in report.stdout + report.stderr


ROW = {
    "five": 5,
    "big": 2**53 + 1,
    "price": Decimal("1.25"),
    "wide": Decimal("12345678901234567890.123456789"),
    "ratio": 0.1,
    "single": 0.5,
    "at": datetime(2026, 1, 2, 10, 30, tzinfo=UTC),
    "day": date(2026, 1, 1),
}
SCHEMA = (
    "five long, big long, price decimal(9,2), wide decimal(38,9), ratio double, single float, "
    "at timestamp, day date"
)


@pytest.fixture
def update(freshlake, binary, tmp_path):
    """Updates a table that holds `ROW`, and returns the exit code and the row afterwards."""
    pq.write_table(pa.Table.from_pylist([ROW]), tmp_path / "in.parquet")
    freshlake("ingest", "t", "in.parquet", "--schema", SCHEMA)

    def run(column, expression):
        assignment = f"{column} = {expression}"
        outcome = freshlake("update", "t", "--set", assignment, "--where", "five = 5", code=None)
        (row,) = readers.ours(binary)(tmp_path / "t").to_pylist()
        return outcome.code, row

    return run


@pytest.mark.parametrize(
    ("column", "expression"),
    [
        ("five", "five * 1.5"),
        ("five", "five / 2"),
        ("five", "price"),
        ("five", "ratio"),
        ("five", "big * big"),
        ("big", "big / 2"),
        ("price", "price * 1.5"),
        ("price", "price / 3"),
        ("price", "price + 0.001"),
        ("price", "wide - 12345678901234567890"),
        ("ratio", "big"),
        ("ratio", "big / 1"),
        ("big", "CAST(big / 1 AS decimal(38,0))"),
        ("at", "'2026-01-01 10:00:00.1234567'"),
        ("day", "at"),
    ],
)
def test_an_update_refuses_a_value_that_its_column_cannot_hold(update, column, expression):
    assert update(column, expression) == (1, ROW)


@pytest.mark.parametrize(
    ("column", "expression", "exact"),
    [
        ("big", "big / 1", ROW["big"]),
        ("big", "big * 1.0", ROW["big"]),
        ("big", "big * 3 / 3", ROW["big"]),
        ("big", "coalesce(big, 0.5)", ROW["big"]),
        ("wide", "wide / 1", ROW["wide"]),
        ("wide", "wide * 1.0", ROW["wide"]),
    ],
)
def test_an_update_of_a_long_number_is_exact_or_refused(update, column, expression, exact):
    assert update(column, expression) in [(0, ROW | {column: exact}), (1, ROW)]


@pytest.mark.parametrize(
    ("column", "expression", "value"),
    [
        ("five", "five * 2.0", 10),
        ("five", "(five + 1) / 2", 3),
        ("five", "CAST(five * 1.5 AS long)", 7),
        ("big", "big + 2", 2**53 + 3),
        ("price", "price * 2", Decimal("2.50")),
        ("price", "price * 1.2", Decimal("1.50")),
        ("price", "19.99", Decimal("19.99")),
        ("price", "CAST(price + 0.001 AS decimal(9,2))", Decimal("1.25")),
        ("ratio", "five / 2", 2.5),
        ("single", "single * 1.5", 0.75),
        ("day", "CAST(at AS date)", date(2026, 1, 2)),
        ("at", "day", datetime(2026, 1, 1, tzinfo=UTC)),
    ],
)
def test_an_update_stores_an_exact_or_cast_value(update, column, expression, value):
    assert update(column, expression) == (0, ROW | {column: value})

"""An exception's class says what to do about it."""

import pickle
from datetime import datetime, timedelta

import pytest

import freshlake
from freshlake import Table, col

BAD_CALLS = {
    "schema": lambda table: Table.create(table.location + "-new", "id lung"),
    "key": lambda table: Table.create(table.location + "-new", "id long", key="other"),
    "mode": lambda table: Table.create(table.location + "-new", "id long", mode="other"),
    "syntax": lambda table: table.view().scan("id >").count(),
    "filter-column": lambda table: table.view().scan(col("other") == 1).count(),
    "column": lambda table: table.view().scan(columns="other").count(),
    "columns-and-select": lambda table: table.view().scan(columns="id", select="id"),
    "version": lambda table: table.view(version=99),
    "naive-time": lambda table: table.view(as_of=datetime(2100, 1, 1)),
    "cursor": lambda table: table.changes(cursor="nonsense"),
    "update-value": lambda table: table.update("id = 1", values={"amount": 0.5}),
    "update-nothing": lambda table: table.update("id = 1"),
    "interval": lambda table: table.writer(commit_interval=-1),
    "retention": lambda table: table.vacuum(retain=timedelta(0)),
}


@pytest.mark.parametrize("call", BAD_CALLS)
def test_a_bad_argument_is_an_input_error(orders, call):
    with pytest.raises(freshlake.InputError):
        BAD_CALLS[call](orders)
    assert orders.version() == 1


def test_a_missing_table_and_an_existing_one(orders, tmp_path):
    with pytest.raises(freshlake.TableNotFoundError, match="missing"):
        Table.open(tmp_path / "missing")
    with pytest.raises(freshlake.TableExistsError):
        Table.create(orders.location, "id long")


def test_a_closed_writer_must_be_opened_again(orders):
    writer = orders.writer()
    writer.close()
    with pytest.raises(freshlake.ReopenError):
        writer.write([{"id": 4}])


def test_a_position_that_has_moved(orders):
    with orders.writer() as writer:
        writer.write([{"id": 4}], positions={"queue": (None, 7)})
    with pytest.raises(freshlake.PositionMovedError, match="queue"), orders.writer() as writer:
        writer.write([{"id": 5}], positions={"queue": (3, 9)})
    assert orders.view().scan().count() == 4


@pytest.mark.parametrize("output", ["to_dicts", "to_arrow", "to_polars", "to_pandas"])
def test_a_damaged_file_is_a_corrupt_error(orders, tmp_path, output):
    for path in tmp_path.rglob("*.parquet"):
        path.write_bytes(bytes(path.stat().st_size))

    scan = Table.open(orders.location).view().scan()
    with pytest.raises(freshlake.CorruptError):
        getattr(scan, output)()


def test_a_damaged_staged_value_is_a_corrupt_error():
    with pytest.raises(freshlake.CorruptError):
        freshlake.Staged(b"nonsense")


def test_a_feature_that_is_lacking_is_unsupported(orders, tmp_path):
    [log] = tmp_path.glob("*/_delta_log")
    (log / f"{2:020}.json").write_text(
        '{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7,'
        ' "readerFeatures": ["teleport"], "writerFeatures": ["teleport"]}}\n'
    )
    with pytest.raises(freshlake.UnsupportedError, match="teleport"):
        Table.open(orders.location).view()


def test_an_exception_can_be_sent_to_another_process(tmp_path):
    with pytest.raises(ValueError) as raised:
        Table.open(tmp_path)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (freshlake.TableNotFoundError, str(raised.value))

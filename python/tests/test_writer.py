"""Writers, their stores, and staged writes."""

import pickle
import time
from datetime import timedelta

import pytest

import freshlake


def ids(source):
    return sorted(row["id"] for row in source.view().scan().to_dicts())


def test_rows_are_visible_at_once_and_committed_on_a_clean_exit(orders):
    with orders.writer(manual_commits=True, memory_budget_bytes=2**24) as writer:
        before = writer.view()
        assert writer.write([{"id": 4}]) == 1
        assert writer.delete_keys([{"id": 1}]) == 1
        assert (ids(writer), ids(writer.table)) == ([2, 3, 4], [1, 2, 3])
        assert sorted(row["id"] for row in before.scan().to_dicts()) == [1, 2, 3]
    assert ids(orders) == [2, 3, 4]


def test_an_exception_abandons_the_uncommitted_rows(orders):
    with pytest.raises(ZeroDivisionError), orders.writer(manual_commits=True) as writer:
        writer.write([{"id": 4}])
        writer.commit()
        writer.write([{"id": 5}])
        raise ZeroDivisionError
    assert ids(orders) == [1, 2, 3, 4]


def test_status_follows_commit_and_close(orders):
    writer = orders.writer(manual_commits=True)
    writer.write([{"id": 4}])
    assert writer.status().oldest_uncommitted_seconds is not None
    assert writer.commit() == 2
    assert writer.status() == freshlake.WriterStatus(
        is_open=True,
        failure=None,
        rows_written=1,
        commits=1,
        last_version=2,
        oldest_uncommitted_seconds=None,
    )
    assert writer.close() == 2
    assert not writer.status().is_open


@pytest.mark.parametrize(
    "options",
    [
        {"commit_interval": 0.01},
        {"commit_interval": timedelta(milliseconds=10)},
        {"commit_interval": 3600, "commit_rows": 1},
    ],
)
def test_a_writer_commits_in_the_background(orders, options):
    with orders.writer(**options) as writer:
        writer.write([{"id": 4}])
        deadline = time.monotonic() + 60
        while orders.version() == 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert ids(orders) == [1, 2, 3, 4]


def test_a_partial_write_keeps_the_other_columns(orders):
    with orders.writer() as writer:
        writer.write([{"id": 1, "amount": 11}], partial=True)
    assert orders.view().get([{"id": 1}]).to_dicts() == [{"id": 1, "status": "open", "amount": 11}]


def test_edits_reach_uncommitted_rows(orders):
    with orders.writer(manual_commits=True) as writer:
        writer.write([{"id": 4, "amount": 40}, {"id": 5, "amount": 50}])
        assert writer.update("id >= 3", expressions={"amount": "amount * 2"}).rows == 3
        assert writer.delete("amount >= 80").rows == 2
    assert ids(orders) == [1, 2, 3]


def test_refresh_shows_the_commits_of_others(orders):
    with orders.writer(manual_commits=True) as writer:
        freshlake.Table.open(orders.location).write([{"id": 4}])
        assert writer.refresh() == 2
        assert ids(writer) == [1, 2, 3, 4]


def test_positions_are_committed_with_their_rows(orders):
    with orders.writer() as writer:
        writer.write([{"id": 4}], positions={"queue": (None, 7)})
        writer.delete_keys([{"id": 1}], positions={"queue": (7, 8)})
    assert (orders.positions(), ids(orders)) == ({"queue": 8}, [2, 3, 4])


def test_a_log_store_keeps_the_rows_of_an_abandoned_writer(orders, tmp_path):
    store = freshlake.LogStore(tmp_path / "log")
    writer = orders.writer(store=store, manual_commits=True)
    writer.write([{"id": 4}])
    writer.abandon()
    assert ids(orders) == [1, 2, 3]

    orders.writer(store=store).close()
    assert ids(orders) == [1, 2, 3, 4]


def test_a_relative_log_folder_stays_when_the_working_folder_changes(orders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer = orders.writer(store=freshlake.LogStore("log"), manual_commits=True)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    writer.write([{"id": 4}])
    writer.abandon()

    orders.writer(store=freshlake.LogStore(tmp_path / "log")).close()
    assert ids(orders) == [1, 2, 3, 4]


def test_dropping_uncommitted_rows_warns(orders):
    writer = orders.writer(manual_commits=True)
    writer.write([{"id": 4}])
    with pytest.warns(Warning, match="commit"):
        del writer
    assert ids(orders) == [1, 2, 3]


def stage(table, rows):
    with table.stage() as staging:
        assert staging.write(rows) == len(rows)
        return staging.finish()


def test_staged_values_travel_and_commit_together_in_order(orders):
    first = stage(orders, [{"id": 4, "amount": 1}, {"id": 5, "amount": 1}])
    second = stage(orders, [{"id": 4, "amount": 2}])
    copies = [pickle.loads(pickle.dumps(first)), freshlake.Staged(bytes(second))]
    assert [staged.rows for staged in copies] == [2, 1]
    assert (orders.count_split_keys(copies), ids(orders)) == (1, [1, 2, 3])

    assert orders.commit_staged(copies, overwrite=True, positions={"queue": (None, 3)}) == 2
    assert (ids(orders), orders.positions()) == ([4, 5], {"queue": 3})
    assert orders.view().get([{"id": 4}]).to_dicts()[0]["amount"] == 2


def test_an_epoch_commits_once(create):
    table = create("id long")
    assert table.epoch("job") is None
    for _ in range(2):
        table.commit_staged([stage(table, [{"id": 1}])], epoch=("job", 0))
    assert (table.epoch("job"), ids(table)) == (0, [1])


def test_staging_takes_deletes_and_partial_rows(orders):
    with orders.stage() as staging:
        assert staging.delete_keys([{"id": 1}, {"id": 3}]) == 2
        staging.write([{"id": 2, "amount": 21}], partial=True)
        orders.commit_staged([staging.finish()])
    assert orders.view().scan().to_dicts() == [{"id": 2, "status": "paid", "amount": 21}]


@pytest.mark.parametrize(
    "end", [lambda staging: None, freshlake.Staging.abandon], ids=["exit", "call"]
)
@pytest.mark.filterwarnings("ignore:a staging was left")
def test_abandoned_staging_cannot_be_finished(orders, end):
    with orders.stage() as staging:
        staging.write([{"id": 4}])
        end(staging)
    with pytest.raises(freshlake.FreshlakeError):
        staging.finish()
    assert ids(orders) == [1, 2, 3]

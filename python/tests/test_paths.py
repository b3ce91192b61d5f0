"""Tables and stores are in the folders that the caller meant."""

import freshlake


def test_a_relative_log_stays_where_it_was_opened(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    table = freshlake.Table.create("t", "id long")
    writer = table.writer(store=freshlake.LogStore("t.log"), manual_commits=True)

    monkeypatch.chdir("elsewhere")
    writer.write([{"id": 1}])
    writer.abandon()

    with table.writer(store=freshlake.LogStore(tmp_path / "t.log")) as recovered:
        assert recovered.view().scan().to_dicts() == [{"id": 1}]
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    freshlake.Table.create("~/t", "id long")

    assert freshlake.Table.open(tmp_path / "home/t").schema.names == ["id"]
    assert not (tmp_path / "~").exists()


def test_rocksdb_keeps_rows_for_the_next_writer(tmp_path):
    table = freshlake.Table.create(tmp_path / "t", "id long")
    store = freshlake.RocksStore(tmp_path / "t.rocks")
    writer = table.writer(store=store, manual_commits=True)
    writer.write([{"id": 1}])
    writer.abandon()
    assert table.view().scan().count() == 0

    table.writer(store=store).close()
    assert table.view().scan().to_dicts() == [{"id": 1}]

"""Threads write and read at once."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest

import freshlake

THREADS = 3
WRITES = 15
ROWS = 20


@pytest.mark.parametrize("has_log", [False, True], ids=["memory", "log"])
def test_readers_see_whole_writes_while_threads_write_and_commit(create, tmp_path, has_log):
    table = create("id long, write long", key="id", buckets=2)
    store = freshlake.LogStore(tmp_path / "log") if has_log else None
    start = threading.Barrier(THREADS + 2, timeout=60)
    written = threading.Event()

    def write(thread):
        start.wait()
        for number in range(thread * WRITES, (thread + 1) * WRITES):
            ids = range(number * ROWS, (number + 1) * ROWS)
            writer.write({"id": key, "write": number} for key in ids)
            assert len(writer.view().get([{"id": ids[-1]}])) == 1
            if number % 7 == 0:
                writer.commit()

    def read():
        start.wait()
        seen = set()
        while True:
            is_last = written.is_set()
            sizes = Counter(row["write"] for row in writer.view().scan().to_dicts())
            assert set(sizes.values()) <= {ROWS}
            assert seen <= sizes.keys()
            seen = set(sizes)
            if is_last:
                return len(seen)

    with table.writer(store=store) as writer, ThreadPoolExecutor(THREADS + 2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            list(pool.map(write, range(THREADS)))
        finally:
            written.set()
        assert [reader.result() for reader in readers] == [THREADS * WRITES] * 2

    ids = table.view().scan().to_arrow()["id"].to_pylist()
    assert sorted(ids) == list(range(THREADS * WRITES * ROWS))


def test_threads_commit_to_one_table(create):
    table = create("id long")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda key: table.write([{"id": key}]), range(8))) == [1] * 8
    assert sorted(row["id"] for row in table.view().scan().to_dicts()) == list(range(8))


def test_threads_that_share_an_iterator_get_each_batch_once(create):
    table = create("id long")
    for key in range(8):
        table.write([{"id": key}])

    batches = table.view().scan().batches()

    def drain(_):
        return [row["id"] for batch in batches for row in batch.to_dicts()]

    with ThreadPoolExecutor(3) as pool:
        assert sorted(chain(*pool.map(drain, range(3)))) == list(range(8))


def test_a_call_that_waits_lets_other_threads_run(orders, run_python):
    script = """
        import sys, threading, freshlake

        table = freshlake.Table.open(sys.argv[1])
        changes = table.changes(start=1, follow=True)
        next(changes)
        threading.Timer(0.1, table.delete, ["id = 2"]).start()
        print(next(changes).changes.to_dicts()[0]["op"])
    """
    assert run_python(script, orders.location) == ["delete"]


def test_python_exits_while_a_daemon_thread_is_in_a_call(orders, run_python):
    script = """
        import sys, threading, freshlake

        view = freshlake.Table.open(sys.argv[1]).view()
        scanned = threading.Event()

        def scan_forever():
            while view.scan().to_dicts():
                scanned.set()

        threading.Thread(target=scan_forever, daemon=True).start()
        print(scanned.wait(60))
    """
    assert run_python(script, orders.location) == ["True"]

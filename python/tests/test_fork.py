"""After a fork, a call works or raises. It never hangs."""

import os
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

PRELUDE = """
import gc, os, signal, sys, freshlake

def in_child(work):
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        work()
        # Unlike `os._exit`, this runs the destructors of all that the child has inherited.
        sys.exit()
    print("exit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.fixture
def run_forking(run_python, orders):
    return lambda script: run_python(PRELUDE + textwrap.dedent(script), orders.location)


def test_a_child_forked_before_the_first_use_works(run_forking):
    script = """
        in_child(lambda: print(freshlake.Table.open(sys.argv[1]).write([{"id": 4}])))
        print(freshlake.Table.open(sys.argv[1]).view().scan().count())
    """
    assert run_forking(script) == ["1", "exit 0", "4"]


def test_a_child_forked_after_the_first_use_gets_fork_errors(run_forking):
    calls = [
        "freshlake.Table.open(sys.argv[1])",
        "freshlake.Table.create('other', 'id long')",
        "freshlake.ingest(table, 'rows.csv')",
        "table.view()",
        "table.write([{'id': 9}])",
        "table.writer()",
        "scan.count()",
        "scan.to_dicts()",
        "next(batches)",
        "next(changes)",
        "writer.write([{'id': 9}])",
        "writer.view()",
        "writer.commit()",
        "writer.close()",
        "staging.write([{'id': 9}])",
        "staging.finish()",
    ]
    script = f"""
        table = freshlake.Table.open(sys.argv[1])
        scan = table.view().scan()
        batches = scan.batches()
        changes = table.changes()
        writer = table.writer()
        staging = table.stage()

        def call_each():
            for call in {calls}:
                try:
                    eval(call)
                except freshlake.ForkError:
                    print(call)

        in_child(call_each)
        print(scan.count())
    """
    assert run_forking(script) == [*calls, "exit 0", "3"]


@pytest.mark.parametrize(
    "work",
    ["pass", "globals().pop('writer'); gc.collect()"],
    ids=["exits", "drops-the-writer"],
)
def test_a_child_does_no_harm_to_the_parents_log_writer(run_forking, orders, work):
    script = f"""
        table = freshlake.Table.open(sys.argv[1])
        store = freshlake.LogStore("log")
        writer = table.writer(store=store, manual_commits=True)
        writer.write([{{"id": 4}}])

        def work():
            {work}

        in_child(work)
        print(table.version())
        writer.write([{{"id": 5}}])
        print(table.view(store=store).scan().count())
        writer.close()
    """
    assert run_forking(script) == ["exit 0", "1", "5"]
    assert sorted(row["id"] for row in orders.view().scan().to_dicts()) == [1, 2, 3, 4, 5]


def test_a_child_that_leaves_the_parents_with_blocks_undoes_nothing(run_forking, orders):
    script = """
        table = freshlake.Table.open(sys.argv[1])
        store = freshlake.LogStore("log")
        with table.writer(store=store, manual_commits=True) as writer, table.stage() as staging:
            writer.write([{"id": 4}])
            staging.write([{"id": 5}])
            in_child(lambda: None)
            table.commit_staged([staging.finish()])
    """
    assert run_forking(script) == ["exit 0"]
    assert sorted(row["id"] for row in orders.view().scan().to_dicts()) == [1, 2, 3, 4, 5]


def test_the_log_stays_locked_after_a_child_exits(run_forking):
    script = """
        table = freshlake.Table.open(sys.argv[1])
        with table.writer(store=freshlake.LogStore("log")):
            in_child(lambda: None)
            try:
                table.writer(store=freshlake.LogStore("log"))
            except freshlake.FreshlakeError as error:
                print("in use" in str(error))
    """
    assert run_forking(script) == ["exit 0", "True"]

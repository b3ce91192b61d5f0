"""`ingest --again` reads files exactly once more, however often it is killed."""

import pytest
from support.held_run import HeldRun, csv_lines, held_csv, rows_of

AGAIN = ["t", "a.csv", "b.csv", "--again"]
REJECTS = ["--rejects", "bad"]
IDS = range(70)


@pytest.fixture(autouse=True)
def table(freshlake):
    """An append table, which shows a doubled row, with two files ingested and then undone."""
    freshlake("create", "t", "--schema", "id long, v long")
    freshlake.write("a.csv", "id,v\n" + csv_lines(IDS[:10]))
    freshlake.write("b.csv", held_csv(IDS[10:], hold_after=30))
    freshlake("ingest", "t", "a.csv", "b.csv", *REJECTS)
    assert "--again" in freshlake("restore", "t", "--version", 0).stderr


def assert_has_each_row(freshlake, times=1):
    assert freshlake.scan("t", by="id") == rows_of(sorted([*IDS] * times))


def held_in_the_second_file(freshlake, store="memory"):
    run = HeldRun(freshlake, *AGAIN, "--commit-rows", 20, "--store", store)
    assert freshlake.count("t") == 30
    return run


def test_only_the_flag_reads_a_finished_file(freshlake):
    assert freshlake("ingest", "t", "a.csv", "b.csv", "--stats").stats["rows"] == 0
    for times in (1, 2):
        freshlake("ingest", *AGAIN, "a.csv", *REJECTS)
        assert_has_each_row(freshlake, times)
    assert freshlake("ingest", "t", "a.csv", "b.csv", "--stats").stats["rows"] == 0


def test_a_file_that_has_grown_is_read_from_its_start(freshlake):
    freshlake.write("a.csv", "id,v\n" + csv_lines(range(12)))
    freshlake("ingest", "t", "a.csv", "--again")
    assert freshlake.scan("t", by="id") == rows_of(range(12))


@pytest.mark.parametrize("flag", [["--again"], []], ids=len)
@pytest.mark.parametrize("store", ["memory", "log:store"])
def test_a_killed_run_resumes_with_the_flag_or_without(freshlake, store, flag):
    held_in_the_second_file(freshlake, store).kill()
    freshlake("ingest", "t", "a.csv", "b.csv", *flag, "--store", store, *REJECTS)
    assert_has_each_row(freshlake)

    freshlake("ingest", *AGAIN, *REJECTS)
    assert_has_each_row(freshlake, 2)


def test_two_runs_at_once_share_one_reading(freshlake):
    run = held_in_the_second_file(freshlake)
    freshlake("ingest", *AGAIN, *REJECTS)
    outcome = run.finish()
    assert outcome.code == 0, outcome.stderr
    assert_has_each_row(freshlake)


def test_a_restore_makes_an_unfinished_reading_start_over(freshlake):
    held_in_the_second_file(freshlake).kill()
    freshlake("restore", "t", "--version", 0)
    freshlake("ingest", *AGAIN, *REJECTS)
    assert_has_each_row(freshlake)


def test_rows_known_by_their_offsets_cannot_be_read_again(freshlake):
    refused = freshlake("ingest", *AGAIN, "--offset-column", "id", code=2)
    assert "--again cannot go with --offset-column" in refused.stderr

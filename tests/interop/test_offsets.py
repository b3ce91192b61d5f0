"""`--offset-column` skips only rows that the table has, and a cut line is never taken silently."""

import pytest
from support.delta_log import actions, commit
from support.results import messages, rejected_lines

BY_OFFSET = ["--offset-column", "lsn"]
LAYOUTS = {
    "append": [],
    "1 bucket": ["--key", "id", "--buckets", 1],
    "8 buckets": ["--key", "id", "--buckets", 8],
}


def as_csv(rows):
    return "lsn,id,v\n" + "".join(f"{lsn},{key},{value}\n" for lsn, key, value in rows)


def stored(freshlake):
    return [(row["lsn"], row["id"], row["v"]) for row in freshlake.scan("t", by="lsn")]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "bad",
    [(100, 2, "b"), (100, 1, "c"), (99, 2, "b")],
    ids=["equal offset", "equal offset and key", "lower offset"],
)
def test_an_offset_that_does_not_rise_stops_every_run(freshlake, layout, bad):
    freshlake.write("in.csv", as_csv([(100, 1, "a"), bad, (101, 3, "d")]))
    for _ in range(2):
        refused = freshlake("ingest", "t", "in.csv", *BY_OFFSET, *LAYOUTS[layout], code=1)
        assert "line 3" in refused.stderr and "lsn" in refused.stderr
        assert stored(freshlake) == [(100, 1, "a")]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", ["in.csv", "-"], ids=["file", "pipe"])
def test_rejects_takes_the_rows_whose_offsets_do_not_rise(freshlake, layout, source):
    bad = [(100, key, "b") for key in range(2, 10)] + [(50, 10, "c"), (60, 11, "c")]
    content = as_csv([(100, 1, "a"), *bad, (101, 12, "d")])
    freshlake.write("in.csv", content)
    flags = [*BY_OFFSET, *LAYOUTS[layout], "--rejects", "bad", "--stats"]
    stats = freshlake("ingest", "t", source, *flags, stdin=content).stats
    assert (stats["rows"], stats["skipped"], stats["rejected"]) == (2, 0, len(bad))
    assert rejected_lines(freshlake) == list(range(3, 3 + len(bad)))
    assert stored(freshlake) == [(100, 1, "a"), (101, 12, "d")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stretch_that_is_sent_again_is_skipped_and_counted(freshlake, layout):
    rows = [(10 * n, n, "a") for n in range(9)]
    freshlake.write("in.csv", as_csv(rows[:6] + rows[2:] + rows[-1:]))
    stats = freshlake("ingest", "t", "in.csv", *BY_OFFSET, *LAYOUTS[layout], "--stats").stats
    assert (stats["rows"], stats["skipped"], stats["rejected"]) == (9, 5, 0)
    assert stored(freshlake) == rows


def test_a_repeat_is_told_from_a_changed_row_many_commits_later(freshlake):
    rows = [(n, n, "a") for n in range(30_000)]
    freshlake.write("in.csv", as_csv([*rows, rows[0], (1, 1, "changed")]))
    flags = [*BY_OFFSET, "--commit-rows", 10_000, "--rejects", "bad", "--stats"]
    stats = freshlake("ingest", "t", "in.csv", *flags).stats
    assert (stats["rows"], stats["skipped"], stats["rejected"]) == (len(rows), 1, 1)


def test_a_delete_at_the_offset_of_its_insert_is_no_repeat(freshlake):
    freshlake.write("in.csv", "op,lsn,id,v\nI,100,1,a\nD,100,1,a\n")
    flags = [*BY_OFFSET, "--key", "id", "--op-column", "op"]
    assert "line 3" in freshlake("ingest", "t", "in.csv", *flags, code=1).stderr


def test_files_of_one_run_may_overlap(freshlake):
    rows = [(n, n, "a") for n in range(9)]
    freshlake.write("a.csv", as_csv(rows[:6]))
    freshlake.write("b.csv", as_csv(rows[2:]))
    stats = freshlake("ingest", "t", "a.csv", "b.csv", *BY_OFFSET, "--stats").stats
    assert (stats["rows"], stats["skipped"]) == (9, 4)
    assert stored(freshlake) == rows


PLAIN_WRITES = {
    "file": ["ingest", "t", "plain.csv"],
    "pipe": ["ingest", "t", "-"],
    "sql": ["sql", "--table", "t=t", "INSERT INTO t VALUES (0, 99, 'plain')"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("write", PLAIN_WRITES)
def test_rows_without_offsets_use_up_none_of_a_source(freshlake, write, layout):
    rows = [(n, n, "a") for n in range(1, 5)]
    command = ["ingest", "t", "-", *BY_OFFSET, *LAYOUTS[layout]]
    plain = as_csv([(0, 99, "plain")])
    freshlake.write("plain.csv", plain)

    freshlake(*command, stdin=as_csv(rows[:2]))
    freshlake(*PLAIN_WRITES[write], stdin=plain)
    freshlake(*command, stdin=as_csv(rows))
    assert sorted(stored(freshlake)) == [(0, 99, "plain"), *rows]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", ["plain.csv", "-"], ids=["file", "pipe"])
def test_a_source_can_start_from_low_offsets_after_a_plain_load(freshlake, source, layout):
    loaded = [(1000 + n, n, "plain") for n in range(100)]
    freshlake.write("plain.csv", as_csv(loaded))
    freshlake("ingest", "t", source, *LAYOUTS[layout], stdin=as_csv(loaded))

    streamed = [(1, 201, "a"), (2, 202, "b")]
    freshlake("ingest", "t", "-", *BY_OFFSET, stdin=as_csv(streamed))
    assert sorted(stored(freshlake)) == [*streamed, *loaded]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("write", ["file", "pipe"])
def test_a_table_fed_by_offsets_refuses_durable_rows_without_them(freshlake, write, layout):
    rows = [(n, n, "a") for n in range(1, 5)]
    command = ["ingest", "t", "-", *BY_OFFSET, *LAYOUTS[layout]]
    freshlake(*command, stdin=as_csv(rows[:2]))

    plain = as_csv([(0, 99, "plain")])
    freshlake.write("plain.csv", plain)
    refused = freshlake(*PLAIN_WRITES[write], "--store", "log:store", stdin=plain, code=1)
    assert "--offset-column" in refused.stderr

    freshlake(*command, stdin=as_csv(rows[2:]))
    assert stored(freshlake) == rows


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", ["plain.csv", "-"], ids=["file", "pipe"])
def test_offsets_that_a_durable_ingest_has_used_are_refused(freshlake, source, layout):
    rows = [(1000 + n, n, "plain") for n in range(100)]
    freshlake.write("plain.csv", as_csv(rows))
    freshlake("ingest", "t", source, "--store", "log:store", *LAYOUTS[layout], stdin=as_csv(rows))

    freshlake.write("in.csv", as_csv([(1, 201, "a"), (2, 202, "b")]))
    assert "offset" in freshlake("ingest", "t", "in.csv", *BY_OFFSET, code=1).stderr
    assert stored(freshlake) == rows


def test_a_table_fed_by_one_offset_column_refuses_another(freshlake):
    freshlake("ingest", "t", "-", *BY_OFFSET, stdin=as_csv([(100, 1, "a")]))
    later = as_csv([(101, 2, "b")])
    refused = freshlake("ingest", "t", "-", "--offset-column", "id", stdin=later, code=1)
    assert "--offset-column lsn" in refused.stderr

    freshlake("ingest", "t", "-", "--offset-column", "LSN", stdin=later)
    assert stored(freshlake) == [(100, 1, "a"), (101, 2, "b")]


def test_offsets_are_refused_while_the_number_of_buckets_differs(freshlake):
    old = [(key, key, "old") for key in range(20)]
    new = [(100 + key, key, "new") for key in range(20)]
    freshlake("ingest", "t", "-", *BY_OFFSET, "--key", "id", stdin=as_csv(old + new))
    table = freshlake.folder / "t"
    (metadata,) = actions(table, "metaData")
    changed = metadata["configuration"] | {"freshlake.buckets": "8"}

    commit(table, {"metaData": metadata | {"configuration": changed}})
    refused = freshlake("ingest", "t", "-", *BY_OFFSET, stdin=as_csv(old), code=1)
    assert "freshlake.buckets" in refused.stderr and "back to 4" in refused.stderr

    commit(table, {"metaData": metadata})
    freshlake("ingest", "t", "-", *BY_OFFSET, stdin=as_csv(old))
    assert stored(freshlake) == new


WHOLE_CSV = "lsn,v\n1,1000\n2,2500\n"
CUT_CSV = "lsn,v\n1,1000\n2,25"


@pytest.mark.parametrize(
    "arguments", [["-"], ["-", *BY_OFFSET], ["in.csv", *BY_OFFSET]], ids=" ".join
)
def test_a_last_line_that_may_be_cut_gives_a_warning(freshlake, arguments):
    freshlake.write("in.csv", CUT_CSV)
    done = freshlake("ingest", "t", *arguments, stdin=CUT_CSV)
    assert messages(done, "warning", "--whole-lines")
    assert [row["v"] for row in freshlake.scan("t", by="lsn")] == [1000, 25]


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        (WHOLE_CSV, ["-", *BY_OFFSET]),
        (WHOLE_CSV.replace("\n", "\r"), ["-", *BY_OFFSET]),
        (CUT_CSV, ["in.csv"]),
        ('{"lsn": 1}\n{"lsn": 2}', ["-", *BY_OFFSET]),
    ],
    ids=["line feeds", "carriage returns", "file without offsets", "closed json object"],
)
def test_other_last_lines_give_no_warning(freshlake, content, arguments):
    freshlake.write("in.csv", content)
    assert messages(freshlake("ingest", "t", *arguments, stdin=content), "warning") == []
    assert freshlake.count("t") == 2


WHOLE_JSON = '{"lsn": 1, "v": 1000}\n{"lsn": 2, "v": 2500}\n'
# Each is the format, the whole input, how many characters are cut from its end, and its values.
CUTS = {
    "csv inside a value": ("csv", WHOLE_CSV, 3, [1000, 2500]),
    "csv before a delimiter": ("csv", WHOLE_CSV, 6, [1000, 2500]),
    "csv inside quotes": ("csv", 'lsn,v\n1,a\n2,"b\nc"\n', 2, ["a", "b\nc"]),
    "csv after a quoted break": ("csv", 'lsn,v\n1,a\n2,"b\nc"\n', 3, ["a", "b\nc"]),
    "json inside a value": ("jsonl", WHOLE_JSON, 4, [1000, 2500]),
    "json before the ending": ("jsonl", WHOLE_JSON, 1, [1000, 2500]),
}


@pytest.mark.parametrize("name", CUTS)
@pytest.mark.parametrize("arguments", [["in"], ["in", *BY_OFFSET], ["-", *BY_OFFSET]], ids=" ".join)
def test_whole_lines_holds_back_a_line_until_it_ends(freshlake, name, arguments):
    form, whole, missing, expected = CUTS[name]
    command = ["ingest", "t", *arguments, "--format", form, "--whole-lines"]
    freshlake.write("in", whole[:-missing])
    assert messages(freshlake(*command, stdin=whole[:-missing]), "note", "line")
    assert [row["v"] for row in freshlake.scan("t")] == expected[:1]

    freshlake.write("in", whole)
    assert messages(freshlake(*command, stdin=whole), "note") == []
    assert [row["v"] for row in freshlake.scan("t", by="lsn")] == expected

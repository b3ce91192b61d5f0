"""The lake follows changes of definition, and copies a table again only where it must."""

import re
import shutil
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from support import readers

COLUMNS = "id int PRIMARY KEY, n int DEFAULT 0, note text"
ARROW_TYPES = {
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "double precision": pa.float64(),
    "text": pa.string(),
}

# Statements name their table `{t}`.
FILL = "INSERT INTO {t} SELECT i, 10 * i, 'first' FROM generate_series(1, 12) i"
PLAIN = (f"CREATE TABLE {{t}} ({COLUMNS})", FILL)
PARTITIONED = (
    f"CREATE TABLE {{t}} ({COLUMNS}) PARTITION BY RANGE (id)",
    "CREATE TABLE {t}_low PARTITION OF {t} FOR VALUES FROM (0) TO (10)",
    # A partition may have its columns in another order.
    "CREATE TABLE {t}_high (note text, n int, id int NOT NULL)",
    "ALTER TABLE {t} ATTACH PARTITION {t}_high FOR VALUES FROM (10) TO (100)",
    FILL,
)


def changes(number):
    """An insert, an update and a delete, of other rows for each number from 1 to 3."""
    return (
        f"INSERT INTO {{t}} (id, note) VALUES ({20 + number}, 'inserted')",
        f"UPDATE {{t}} SET note = 'updated' WHERE id = {number}",
        f"DELETE FROM {{t}} WHERE id = {3 + number}",
    )


BEFORE = changes(1)
AFTER = changes(2)
LATER = changes(3)


def execute(database, table, *statements):
    database.sql(*(statement.format(t=table) for statement in statements))


class Runs:
    """A mirror that is down, except while it catches up."""

    def __init__(self, mirror):
        self.mirror = mirror
        self.log = ""

    def catch_up(self, *tables):
        self.log += self.mirror().stderr
        self.mirror.assert_equal(*tables)

    def keep_up(self, *tables):
        """It stays down."""


class Follower:
    """A mirror that runs from its first catching up to the end of the test."""

    def __init__(self, mirror):
        self.mirror = mirror
        self.process = None

    @property
    def log(self):
        return self.mirror.log

    def catch_up(self, *tables):
        self.process = self.process or self.mirror.follow()
        try:
            self.mirror.wait_until_equal(*tables)
        except AssertionError as error:
            raise AssertionError(f"{tables} did not catch up:\n{self.log}") from error
        assert self.process.poll() is None, self.log

    keep_up = catch_up


@pytest.fixture(params=[Runs, Follower], ids=["down", "following"])
def service(request, mirror):
    return request.param(mirror)


def copies(service):
    """How often each table was copied, its first copy included."""
    return Counter(re.findall(r"copied public\.(\w+):", service.log))


def assert_same_columns(mirror, table):
    columns = mirror.database.sql(
        f"""SELECT column_name, data_type FROM information_schema.columns
            WHERE table_schema = 'public' AND table_name = '{table}' ORDER BY ordinal_position"""
    )
    found = [(field.name, field.type) for field in readers.duck(mirror.path(table)).schema]
    assert found == [(name, ARROW_TYPES[type_name]) for name, type_name in columns], table


@dataclass(frozen=True)
class Case:
    table: str
    statements: list[str]
    is_copied: bool
    setup: tuple[str, ...] = PLAIN
    # What is run once the mirror has seen all the cases of the group.
    later: tuple[str, ...] = ()


def streamed(table, *statements, **options):
    return Case(table, list(statements), is_copied=False, **options)


def copied(table, *statements, **options):
    return Case(table, list(statements), is_copied=True, **options)


NEW_COLUMNS = [
    streamed("plain", "ALTER TABLE {t} ADD extra text", "UPDATE {t} SET extra = 'x' WHERE id = 9"),
    copied("with_default", "ALTER TABLE {t} ADD extra int DEFAULT 7"),
    copied(
        "default_dropped",
        "BEGIN",
        "ALTER TABLE {t} ADD extra int DEFAULT 7",
        "ALTER TABLE {t} ALTER extra DROP DEFAULT",
        "COMMIT",
    ),
    copied("volatile_default", "ALTER TABLE {t} ADD extra float8 DEFAULT random()"),
    copied(
        "volatile_default_dropped",
        "BEGIN",
        "ALTER TABLE {t} ADD extra float8 DEFAULT random()",
        "ALTER TABLE {t} ALTER extra DROP DEFAULT",
        "COMMIT",
    ),
]
CHANGED_COLUMNS = [
    copied("widened", "ALTER TABLE {t} ALTER n TYPE bigint", "UPDATE {t} SET n = 5e9 WHERE id = 9"),
    copied("renamed", "ALTER TABLE {t} RENAME n TO m"),
    copied("dropped", "ALTER TABLE {t} DROP n"),
    # The new column has the name, the type and the place of the old one.
    copied("added_again", "ALTER TABLE {t} DROP note, ADD note text"),
    copied("rewritten", "ALTER TABLE {t} ALTER n TYPE int USING n + 1"),
]
WIDER_KEYS = [
    copied(
        "wider_type",
        "ALTER TABLE {t} ALTER id TYPE bigint",
        later=("INSERT INTO {t} VALUES (5e9, 0, 'large')",),
    ),
    copied(
        "more_columns",
        "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD PRIMARY KEY (id, n)",
        "INSERT INTO {t} VALUES (9, 1, 'same id')",
        later=("INSERT INTO {t} VALUES (9, 2, 'same id')", "DELETE FROM {t} WHERE n = 90"),
    ),
]
NEW_FILES = [
    streamed("truncated", "TRUNCATE {t}"),
    streamed(
        "refilled",
        "BEGIN",
        "INSERT INTO {t} VALUES (30, 0, 'lost')",
        "TRUNCATE {t}",
        "INSERT INTO {t} VALUES (9, 0, 'kept'), (31, 0, 'kept')",
        "COMMIT",
    ),
    streamed("not_truncated", "BEGIN", "TRUNCATE {t}", "ROLLBACK"),
    streamed("vacuumed", "VACUUM FULL {t}"),
]
PARTITIONS = [
    # It comes first, so that the copies of the later cases show that the mirror has seen it empty.
    streamed(
        "extended",
        "CREATE TABLE {t}_new PARTITION OF {t} FOR VALUES FROM (100) TO (200)",
        setup=PARTITIONED,
        later=("INSERT INTO {t} VALUES (100, 0, 'in the new partition')",),
    ),
    streamed("moved", "UPDATE {t} SET id = 50 WHERE id = 9", setup=PARTITIONED),
    copied(
        "attached",
        "ALTER TABLE {t} ATTACH PARTITION {t}_new FOR VALUES FROM (100) TO (200)",
        setup=(
            *PARTITIONED,
            f"CREATE TABLE {{t}}_new ({COLUMNS})",
            "INSERT INTO {t}_new VALUES (100, 0, 'came along')",
        ),
        later=("UPDATE {t}_new SET n = 1",),
    ),
    copied("detached", "ALTER TABLE {t} DETACH PARTITION {t}_low", setup=PARTITIONED),
    copied("emptied", "TRUNCATE {t}_low", setup=PARTITIONED),
]
GROUPS = {
    "new columns": NEW_COLUMNS,
    "changed columns": CHANGED_COLUMNS,
    "wider keys": WIDER_KEYS,
    "truncate and vacuum": NEW_FILES,
    "partitions": PARTITIONS,
}


@pytest.mark.parametrize("cases", GROUPS.values(), ids=GROUPS)
def test_a_table_stays_equal_through_a_change_of_definition(database, mirror, service, cases):
    tables = [case.table for case in cases]
    for case in cases:
        execute(database, case.table, *case.setup)
    service.catch_up(*tables)

    for case in cases:
        execute(database, case.table, *BEFORE, *case.statements, *AFTER)
        service.keep_up(case.table)
    service.catch_up(*tables)

    for case in cases:
        execute(database, case.table, *LATER, *case.later)
    service.catch_up(*tables)

    counts = copies(service)
    expected = {case.table: 2 if case.is_copied else 1 for case in cases}
    assert {table: counts[table] for table in tables} == expected, service.log
    for table in tables:
        assert_same_columns(mirror, table)


def test_one_truncate_empties_two_tables_without_a_copy(database, service):
    tables = ["one", "two", "spared"]
    for table in tables:
        execute(database, table, *PLAIN)
    service.catch_up(*tables)

    for table in tables:
        execute(database, table, *BEFORE)
    database.sql("TRUNCATE one, two")
    execute(database, "two", *AFTER)
    service.catch_up(*tables)

    assert copies(service) == Counter(tables)


def test_tables_come_and_go(database, mirror, service):
    for table in ["steady", "old_name", "dropped"]:
        execute(database, table, *PLAIN)
    service.catch_up("steady", "old_name", "dropped")

    for table in ["steady", "old_name"]:
        execute(database, table, *BEFORE)
    last_rows = mirror.source_rows("dropped")
    database.sql("ALTER TABLE old_name RENAME TO new_name", "DROP TABLE dropped")
    execute(database, "created", *PLAIN)

    tables = ["steady", "new_name", "created"]
    for statements in [AFTER, LATER]:
        for table in tables:
            execute(database, table, *statements)
        service.catch_up(*tables)

    assert copies(service) == Counter([*tables, "old_name", "dropped"])
    assert "public.old_name is no longer mirrored" in service.log
    assert "public.dropped is no longer mirrored" in service.log
    assert mirror.rows("dropped") == last_rows
    assert (22, 0, "inserted") not in mirror.rows("old_name")


def test_a_table_that_takes_the_name_of_a_dropped_one_replaces_it(database, service):
    execute(database, "t", *PLAIN)
    service.catch_up("t")

    execute(database, "t", *BEFORE, "BEGIN", "DROP TABLE {t}", *PLAIN, "COMMIT", *AFTER)
    service.catch_up("t")
    execute(database, "t", *LATER)
    service.catch_up("t")

    assert copies(service) == {"t": 2}


def test_partitions_arrive_as_one_table_until_one_is_detached(database, mirror):
    execute(database, "t", *PARTITIONED)
    assert mirror().stats["tables"] == 1
    assert list(mirror.path("t").parent.iterdir()) == [mirror.path("t")]

    database.sql("ALTER TABLE t DETACH PARTITION t_low")
    assert mirror().stats["tables"] == 2
    mirror.assert_equal("t", "t_low")


def test_a_parent_is_mirrored_without_the_rows_of_its_heirs(database, mirror):
    execute(database, "parent", *PLAIN)
    database.sql(
        "CREATE TABLE heir (extra int, PRIMARY KEY (id)) INHERITS (parent)",
        "CREATE TABLE keyless () INHERITS (parent)",
        "INSERT INTO heir VALUES (1, 0, 'heir', 1), (4, 0, 'heir', 4), (40, 0, 'heir', 40)",
        "INSERT INTO keyless VALUES (1, 0, 'keyless'), (41, 0, 'keyless')",
    )
    assert "public.keyless is left out" in mirror().stderr

    # These reach all three tables, and would fail if the one without a key were published.
    execute(database, "parent", *BEFORE)
    assert mirror().stats["copies"] == 0

    assert mirror.rows("parent") == Counter(database.sql("SELECT * FROM ONLY parent"))
    mirror.assert_equal("heir")


def test_a_table_that_is_restored_in_the_lake_is_copied_again(database, mirror, service, freshlake):
    execute(database, "t", *PLAIN)
    service.catch_up("t")
    first_version = DeltaTable(mirror.path("t")).version()
    execute(database, "t", *BEFORE)
    service.catch_up("t")

    freshlake("restore", mirror.path("t"), "--version", first_version)
    for statements in [AFTER, LATER]:
        execute(database, "t", *statements)
        service.catch_up("t")

    assert copies(service) == {"t": 2}


def test_a_table_whose_folder_is_deleted_is_copied_again(database, mirror):
    execute(database, "lost", *PLAIN)
    execute(database, "steady", *PLAIN)
    mirror()

    shutil.rmtree(mirror.path("lost"))
    execute(database, "lost", *AFTER)
    outcome = mirror()

    assert outcome.stats["copies"] == 1
    assert "it is gone from the lake" in outcome.stderr
    mirror.assert_equal("lost", "steady")


def test_a_table_that_is_selected_again_gets_what_it_missed(database, mirror):
    execute(database, "paused", *PLAIN)
    execute(database, "steady", *PLAIN)
    mirror()
    first_rows = mirror.source_rows("paused")

    execute(database, "paused", *BEFORE)
    assert "public.paused is no longer mirrored" in mirror("--tables", "steady").stderr
    assert mirror.rows("paused") == first_rows
    assert database.sql("SELECT tablename FROM pg_publication_tables") == [("steady",)]

    execute(database, "paused", *AFTER)
    assert mirror().stats["copies"] == 1
    execute(database, "paused", *LATER)
    assert mirror().stats["copies"] == 0
    mirror.assert_equal("paused", "steady")


def test_an_altered_type_makes_a_copy_only_if_it_changes_how_rows_are_printed(database, mirror):
    database.sql(
        "CREATE TYPE mood AS ENUM ('sad')",
        "CREATE TYPE entry AS (moods mood[])",
        "CREATE TABLE t (id int PRIMARY KEY, e entry)",
        "INSERT INTO t VALUES (1, ROW('{sad}'))",
    )
    mirror()
    steps = [
        ("ALTER TYPE mood ADD VALUE 'glad' BEFORE 'sad'", 0, "({sad})"),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", 1, "({blue})"),
        ("ALTER TYPE entry ADD ATTRIBUTE n int", 1, "({blue},)"),
    ]
    for statement, expected_copies, text in steps:
        database.sql(statement)
        assert mirror().stats["copies"] == expected_copies, statement
        assert list(mirror.rows("t")) == [(1, text)]


def test_a_partition_that_came_and_went_unseen_leaves_no_rows(database, mirror):
    execute(database, "t", *PARTITIONED)
    mirror()
    database.sql(
        "CREATE TABLE t_new PARTITION OF t FOR VALUES FROM (100) TO (200)",
        "INSERT INTO t (id) VALUES (100)",
        "DROP TABLE t_new",
    )
    mirror()
    mirror.assert_equal("t")


def test_an_append_only_table_keeps_its_rows_as_partitions_come_and_go(database, mirror):
    execute(database, "t", *PARTITIONED)
    mirror("--append-only", "t")
    database.sql(
        "CREATE TABLE t_new PARTITION OF t FOR VALUES FROM (100) TO (200)",
        "INSERT INTO t (id) VALUES (100)",
    )
    expected = mirror.source_rows("t")
    database.sql("DROP TABLE t_low")

    assert mirror("--append-only", "t").stats["copies"] == 0
    assert mirror.rows("t") == expected


def test_a_new_partition_that_was_filled_and_emptied_leaves_no_rows(database, mirror, service):
    execute(database, "t", *PARTITIONED)
    service.catch_up("t")
    database.sql(
        "BEGIN",
        "CREATE TABLE t_new PARTITION OF t FOR VALUES FROM (100) TO (200)",
        "INSERT INTO t (id) VALUES (100)",
        "TRUNCATE t_new",
        "INSERT INTO t (id) VALUES (99)",
        "COMMIT",
    )
    service.catch_up("t")


def test_a_publication_that_published_less_for_a_while_loses_no_change(database, mirror):
    execute(database, "t", *PLAIN)
    mirror()
    database.sql(
        "ALTER PUBLICATION freshlake SET (publish = 'insert')",
        "UPDATE t SET note = 'unpublished'",
        "ALTER PUBLICATION freshlake SET (publish = 'insert, update, delete, truncate')",
    )
    mirror()
    mirror.assert_equal("t")


def test_a_table_that_is_truncated_as_its_copy_begins_is_copied_once_more(database, mirror):
    execute(database, "t", *PLAIN)
    execute(database, "a", *PLAIN)
    mirror("--tables", "a")
    with database.connect() as writer, database.connect() as truncator:
        # The snapshot waits for the writer, so the table's definition is older than the truncate.
        writer.execute("BEGIN; INSERT INTO a (id) VALUES (50)")
        process = mirror.follow()
        mirror.freshlake.wait_until(lambda: "copying" in mirror.log)
        truncator.execute("BEGIN; TRUNCATE t; INSERT INTO t (id) VALUES (1); COMMIT")
        writer.execute("COMMIT")
    mirror.wait_until_equal("a", "t")
    process.kill()

    assert "public.t was altered or truncated as it was being copied" in mirror.log
    assert mirror.rows("t", version=1) == mirror.source_rows("t")

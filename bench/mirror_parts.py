"""The parts of the `mirror` extras. Each has a server of its own, and gives its samples by name."""

import mirror_workload as workload
from measure import with_rate
from mirror_source import Source
from mirror_workload import MANY_TABLES, TRANSACTION_ROWS
from results import BARE_COPY, BARE_DRAIN, MERGE_LOOP, MIRROR, Sample, ours


def rates(source: Source, scale: float) -> dict[str, Sample]:
    rows = round(2_000_000 * scale)
    source.database.sql(*workload.load("orders", rows))
    copies = {
        BARE_COPY: with_rate(source.bare_copy("orders"), rows),
        ours(MIRROR, "copy"): with_rate(source.checked_mirror(["orders"], copies=1), rows),
    }
    return copies | drains(source, rows, transactions=round(1000 * scale))


def drains(source: Source, rows: int, transactions: int) -> dict[str, Sample]:
    """Make one backlog on the copied table, which each contender reads from a slot of its own."""
    source.fork_slot("bare")
    source.fork_slot("loop")
    source.load_loop("orders")
    source.database.sql(*workload.updates(["orders"], rows, transactions, TRANSACTION_ROWS))
    end_lsn = source.database.value("SELECT pg_current_wal_lsn()::text")

    changes = transactions * TRANSACTION_ROWS
    bare = source.bare_drain("bare", end_lsn)
    mirror = source.checked_mirror(["orders"], copies=0)
    loop = source.loop_drain("orders", "loop")
    loop |= source.check_loop("orders", transactions=loop["rows"] // TRANSACTION_ROWS)
    return {
        BARE_DRAIN: with_rate(bare, changes),
        ours(MIRROR, "drain"): with_rate(mirror, changes),
        MERGE_LOOP: with_rate(loop, loop["rows"]),
    }


def many_tables(source: Source, scale: float) -> dict[str, Sample]:
    """The backlog goes round the tables, so that all of them have changes waiting at once."""
    rows = round(10_000 * scale)
    for table in MANY_TABLES:
        source.database.sql(*workload.load(table, rows))
    copy = source.checked_mirror(MANY_TABLES, copies=len(MANY_TABLES))

    rounds = 5
    each = rows // 10
    source.database.sql(*workload.updates(MANY_TABLES, rows, rounds, each))
    drain = source.checked_mirror(MANY_TABLES, copies=0)
    return {
        ours(MIRROR, "tables-copy"): with_rate(copy, len(MANY_TABLES) * rows),
        ours(MIRROR, "tables-drain"): with_rate(drain, len(MANY_TABLES) * rounds * each),
    }


def large_transaction(source: Source, scale: float) -> dict[str, Sample]:
    """The table is copied while it is empty, so that every row comes through the stream."""
    rows = round(10_000_000 * scale)
    source.database.sql(workload.create("events"), workload.add_key("events"))
    source.mirror(copies=1)

    source.database.sql(workload.insert("events", rows))
    drain = source.checked_mirror(["events"], copies=0)
    return {ours(MIRROR, "transaction"): with_rate(drain, rows)}


PARTS = {"rates": rates, "tables": many_tables, "transaction": large_transaction}

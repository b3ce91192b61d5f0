"""Time the way from a commit in PostgreSQL to a query through ADBC, and print one JSON line.

`freshlake mirror --listen` follows pgbench's tables with a commit interval of an hour. While
pgbench runs, a thread commits *probes*: each raises a number in one row of the accounts. A probe's
delay runs from just before its COMMIT is sent until a query has returned that number or a later
one. Probes do not wait for queries, so a stall counts against every probe that falls within it.
"""

import argparse
import json
import random
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from adbc_driver_flightsql.dbapi import Cursor, Error
from adbc_driver_manager import AdbcStatusCode
from measure import Bench, Failure, output
from mirror_source import Source, new_source
from results import PGBENCH_RATE, Sample
from server_connection import PATIENCE_S, connected, percentiles, wait_until

PGBENCH_CLIENTS = 4
PROBES_PER_S = 50
# pgbench neither reads nor changes an account's branch. Probes store values above any real one.
FIRST_PROBE = 1_000_000
WRITE_PROBE = "UPDATE pgbench_accounts SET bid = %s WHERE aid = 1"
READ_PROBE = "SELECT bid FROM public.pgbench_accounts WHERE aid = ?"
# The history has no key, and so is not mirrored. An account starts with a balance of 0.
COMPARED_QUERIES = [
    "SELECT count(*) FROM public.pgbench_accounts",
    "SELECT aid, bid, abalance FROM public.pgbench_accounts WHERE abalance <> 0 ORDER BY aid",
    "SELECT tid, bid, tbalance FROM public.pgbench_tellers ORDER BY tid",
    "SELECT bid, bbalance FROM public.pgbench_branches ORDER BY bid",
]


@dataclass(frozen=True)
class Probe:
    number: int
    sent_at: float


def pgbench(source: Source, *flags: str) -> str:
    return output(source.database.server.programs / "pgbench", *flags, source.database.url)


def run_load(source: Source, seconds: int) -> float:
    """Run pgbench's default transaction, and return how many it made in a second."""
    flags = [f"--client={PGBENCH_CLIENTS}", f"--rate={PGBENCH_RATE}", f"--time={seconds}"]
    report = pgbench(source, *flags, "--no-vacuum", "--protocol=prepared")
    if found := re.search(r"^tps = ([\d.]+)", report, re.MULTILINE):
        return float(found[1])
    raise Failure(f"pgbench reported no rate: {report}")


def send_probes(source: Source, seconds: int, sent: SimpleQueue[Probe | None]) -> None:
    """The gaps are random, so that they cannot keep step with a timer. None ends the queue."""
    gaps = random.Random(1)
    number = FIRST_PROBE
    end = time.perf_counter() + seconds
    try:
        with source.database.connect() as connection:
            while time.perf_counter() < end:
                time.sleep(gaps.expovariate(PROBES_PER_S))
                number += 1
                with connection.transaction():
                    connection.execute(WRITE_PROBE, [number])
                    sent.put(Probe(number, time.perf_counter()))
    finally:
        sent.put(None)


def shown_number(cursor: Cursor) -> int:
    cursor.execute(READ_PROBE, (1,))
    [number] = cursor.fetch_arrow_table()["bid"].to_pylist()
    return int(number)


def delays(cursor: Cursor, probes: Iterator[Probe]) -> list[float]:
    """Query without a pause for as long as a probe has been sent and not seen."""
    seconds = []
    shown = FIRST_PROBE
    shown_at = 0.0
    for probe in probes:
        while shown < probe.number:
            shown = shown_number(cursor)
            shown_at = time.perf_counter()
            if shown_at - probe.sent_at > PATIENCE_S:
                raise Failure(f"a change was not shown within {PATIENCE_S} s")
        seconds.append(shown_at - probe.sent_at)
    return seconds


def equals_source(cursor: Cursor, source: Source) -> bool:
    for query in COMPARED_QUERIES:
        cursor.execute(query)
        rows = cursor.fetch_arrow_table().to_pylist()
        if [tuple(row.values()) for row in rows] != source.database.sql(query):
            return False
    return True


def wait_for_stream(cursor: Cursor, source: Source) -> None:
    """Wait until the tables are copied, and then until a first change has come through."""

    def is_copied() -> bool:
        try:
            return equals_source(cursor, source)
        except Error as error:
            if error.status_code != AdbcStatusCode.NOT_FOUND:
                raise
            return False

    if not wait_until(is_copied):
        raise Failure(f"the tables were not copied within {PATIENCE_S} s")
    source.database.sql(WRITE_PROBE % FIRST_PROBE)
    if not wait_until(lambda: shown_number(cursor) == FIRST_PROBE):
        raise Failure(f"the first change was not shown within {PATIENCE_S} s")


def check_uncommitted(source: Source, lake: Path) -> None:
    """After a commit, the rows would be right, but the delays would not all be the tail's."""
    accounts = lake / "public/pgbench_accounts"
    count = output(source.command, "scan", accounts, "--where", f"bid > {FIRST_PROBE}", "--count")
    if count != "0":
        raise Failure("the mirror committed the accounts while their delay was measured")


def measure(source: Source, scale: float) -> Sample:
    seconds = min(max(round(15 * scale), 2), 15)
    pgbench(source, "--initialize", "--quiet", f"--scale={max(round(10 * scale), 1)}")

    lake = source.scratch / "lake"
    flags = ["--follow", "--commit-interval", "1h"]
    with connected(source.command, "mirror", source.database.url, lake, *flags) as cursor:
        wait_for_stream(cursor, source)

        sent: SimpleQueue[Probe | None] = SimpleQueue()
        with ThreadPoolExecutor() as threads:
            load = threads.submit(run_load, source, seconds)
            probing = threads.submit(send_probes, source, seconds, sent)
            times = delays(cursor, iter(sent.get, None))
        probing.result()

        is_correct = wait_until(lambda: equals_source(cursor, source), patience_s=30)
        check_uncommitted(source, lake)
    return percentiles(times) | {
        "probes": len(times),
        "transactions_per_s": load.result(),
        "correct": is_correct,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("scale", type=float, help="1 is a million accounts, and 15 seconds")
    args = parser.parse_args()
    with new_source(Bench(args.bin_dir, args.work_dir, args.scale)) as source:
        print(json.dumps(measure(source, args.scale)))


if __name__ == "__main__":
    main()

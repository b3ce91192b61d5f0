"""Choose the measurements of a run, and generate only the workloads that they need."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import kafka_measure
import mirror_measure
import spark_measure
from measure import Bench
from parts import Parts
from python_measure import PythonBench
from results import (
    COMMAND_FLAGS,
    COMPARED_RULES,
    FLAT_EXTRAS,
    INGEST,
    KAFKA,
    LASTING_STORES,
    LIBRARY_WRITERS,
    LONG,
    MIRROR_EXTRAS,
    MIXED,
    NO_COMPACT,
    PYTHON,
    RULES,
    SERVER,
    SERVER_EXTRAS,
    SPARK_EXTRAS,
    SPARK_TABLES,
    SYNTHETIC_EXTRAS,
    TABLE_KINDS,
    WRITE_WAYS,
    Sample,
    beside_package,
    driver_commit,
    duckdb_on,
    in_process,
    ours,
    paimon_with,
    peer_on,
    plain_beside,
    tenfold,
)
from server_measure import ServerBench
from text_cases import COMPARED_CASES, NARROW_CASES, REJECT_CASES
from text_measure import TextBench

MAIN = "main"  # The main workload with every default.
LIBRARY_VARIANTS = {MAIN: "memory"} | {name: name for name in [NO_COMPACT, *LASTING_STORES]}
EXTRAS = [
    *LIBRARY_VARIANTS,
    *COMMAND_FLAGS,
    "tenfold",
    LONG,
    MIXED,
    RULES,
    INGEST,
    *MIRROR_EXTRAS,
    KAFKA,
    *SERVER_EXTRAS,
    PYTHON,
    *SPARK_EXTRAS,
    *FLAT_EXTRAS,
    *SYNTHETIC_EXTRAS,
]

Job = tuple[str, Callable[[], Sample]]


@dataclass(frozen=True)
class Choice:
    """What the command line asks for."""

    runs: int
    modes: list[str]
    peers: list[str]
    extras: list[str]


def main_jobs(bench: Bench, choice: Choice) -> list[Job]:
    """One round of the main workload. The peers run only beside a variant of ours."""
    # Ten times the rows is compared with the main run.
    extras = [*choice.extras, MAIN] if "tenfold" in choice.extras else choice.extras
    variants = [variant for name, variant in LIBRARY_VARIANTS.items() if name in extras]
    commands = [name for name in COMMAND_FLAGS if name in extras]
    if not variants and not commands:
        return []

    data = bench.data()
    jobs: list[Job] = []
    for mode in choice.modes:
        jobs += [(ours(mode, v), partial(bench.library, "run", mode, data, v)) for v in variants]
        jobs += [(ours(mode, c), partial(bench.cli, mode, *COMMAND_FLAGS[c])) for c in commands]
    return jobs + [(name, partial(bench.peer, name, data)) for name in choice.peers]


def long_jobs(bench: Bench, choice: Choice) -> list[Job]:
    """One round of 200 commits. Of the peers, only Paimon takes part."""
    data = bench.long_data()
    jobs: list[Job] = [
        (ours(mode, LONG), partial(bench.library, "writes", mode, data)) for mode in choice.modes
    ]
    if "paimon" in choice.peers:
        jobs.append((peer_on(LONG, "paimon"), partial(bench.peer, "paimon", data, "--writes")))
    return jobs


def mixed_jobs(bench: Bench, choice: Choice) -> list[Job]:
    data = bench.mixed_data()
    jobs: list[Job] = [
        (ours(mode, MIXED), partial(bench.library, "run", mode, data, "memory"))
        for mode in choice.modes
    ]
    return jobs + [(peer_on(MIXED, name), partial(bench.peer, name, data)) for name in choice.peers]


def tenfold_jobs(bench: Bench, choice: Choice) -> list[Job]:
    data = dataclasses.replace(bench, scale=10 * bench.scale).data()
    return [
        (ours(mode, "tenfold"), partial(bench.library, "run", mode, data, "memory"))
        for mode in choice.modes
    ]


def rule_jobs(bench: Bench) -> list[Job]:
    """One round of the merge rules. Paimon is part of it, whichever peers were chosen."""
    jobs: list[Job] = []
    for rule in COMPARED_RULES:
        jobs.append((ours(RULES, rule), partial(bench.rule, rule, rule)))
        jobs.append((plain_beside(rule), partial(bench.rule, "plain", rule)))
        jobs.append((paimon_with(rule), partial(bench.paimon_rule, rule)))
    jobs.append((ours(RULES, "partitions"), partial(bench.rule, "partitions", "partitions")))
    return jobs


def ingest_plan(text: TextBench, runs: int) -> list[Job]:
    """The rounds of text files. DuckDB is part of them, whichever peers were chosen."""
    folder = text.data()
    each: list[Job] = []
    for case in COMPARED_CASES:
        if (folder / case.file).exists():
            each.append((duckdb_on(case.name), partial(text.duckdb, case)))
            each.append((ours(INGEST, case.name), partial(text.ours, case)))
    each += [(ours(INGEST, case.name), partial(text.ours, case)) for case in REJECT_CASES]
    once: list[Job] = [
        (ours(INGEST, tenfold(case.name)), partial(text.ours, case, times=10))
        for case in NARROW_CASES
    ]
    return each * runs + once


def part_jobs(parts: Parts, measurements: dict[str, list[str]]) -> list[Job]:
    """Each part once, with its own peers, whichever rounds and peers were chosen."""
    return [
        (name, partial(parts.sample, part, name))
        for part, names in measurements.items()
        for name in names
    ]


def mirror_plan(bench: Bench, extras: list[str]) -> list[Job]:
    chosen = {part for extra in extras for part in MIRROR_EXTRAS.get(extra, [])}
    wanted = {part: names for part, names in mirror_measure.MEASUREMENTS.items() if part in chosen}
    return part_jobs(Parts(bench, mirror_measure.measure_part), wanted)


def server_jobs(server: ServerBench, extras: list[str]) -> list[Job]:
    """One round of Flight SQL. The library is part of it, whichever peers were chosen."""
    parts = {part for extra in extras for part in SERVER_EXTRAS.get(extra, [])}
    if parts & {"scan", "lookup"}:
        server.prepare_reads()

    jobs: list[Job] = []
    if "scan" in parts:
        jobs.append((in_process("scan"), server.library_scan))
        jobs.append((ours(SERVER, "scan"), server.adbc_scan))
    if "ingest" in parts:
        for kind in TABLE_KINDS:
            for way in WRITE_WAYS:
                jobs.append((in_process(kind, way), partial(server.library_ingest, kind, way)))
            jobs.append((ours(SERVER, kind), partial(server.adbc_ingest, kind)))
    if "lookup" in parts:
        jobs.append((in_process("lookup"), server.library_lookup))
        jobs.append((ours(SERVER, "lookup"), server.adbc_lookup))
    if "delay" in parts:
        jobs.append((ours(SERVER, "delay"), server.delay))
    return jobs


def python_jobs(bench: Bench) -> list[Job]:
    """One round of the package. The library is part of it, whichever peers were chosen."""
    server = ServerBench(bench)
    server.prepare_reads()
    python = PythonBench(bench, scanned_table=server.table)

    jobs: list[Job] = [
        (beside_package("upsert", writer), partial(python.library_upsert, writer))
        for writer in LIBRARY_WRITERS
    ]
    jobs.append((ours(PYTHON, "upsert"), python.package_upsert))
    jobs.append((beside_package("scan"), python.library_scan))
    jobs.append((ours(PYTHON, "scan"), python.package_scan))
    return jobs


def spark_plan(bench: Bench, choice: Choice) -> list[Job]:
    """The rounds of Spark. Its Parquet sink is part of them, whichever peers were chosen."""
    parts = {part for extra in choice.extras for part in SPARK_EXTRAS.get(extra, [])}

    jobs: list[Job] = []
    if "sink" in parts:
        sinks = Parts(bench, partial(spark_measure.measure_sinks, choice.runs))
        for name, run in spark_measure.sink_rounds(choice.runs):
            jobs.append((name, partial(sinks.sample, "sink", spark_measure.sample_key(name, run))))
    if "commit" in parts:
        commits = Parts(bench, partial(spark_measure.measure_commits, choice.runs))
        for kind in SPARK_TABLES:
            for count, run in spark_measure.commit_rounds(choice.runs):
                name = driver_commit(kind, count)
                key = spark_measure.sample_key(name, run)
                jobs.append((name, partial(commits.sample, kind, key)))
    return jobs


def plan(bench: Bench, choice: Choice) -> list[Job]:
    """Whole rounds first, so that a noisy minute falls on every contender alike."""
    each = main_jobs(bench, choice)
    if LONG in choice.extras:
        each += long_jobs(bench, choice)
    if MIXED in choice.extras:
        each += mixed_jobs(bench, choice)
    if RULES in choice.extras:
        each += rule_jobs(bench)

    jobs = each * choice.runs
    for name in choice.extras:
        if name in FLAT_EXTRAS:
            jobs.append((name, partial(bench.extra, name)))
        elif name in SYNTHETIC_EXTRAS:
            jobs.append((name, partial(bench.synthetic, name)))
    if "tenfold" in choice.extras:
        jobs += tenfold_jobs(bench, choice)
    if INGEST in choice.extras:
        jobs += ingest_plan(TextBench(bench), choice.runs)
    jobs += mirror_plan(bench, choice.extras)
    if KAFKA in choice.extras:
        jobs += part_jobs(Parts(bench, kafka_measure.measure_part), kafka_measure.MEASUREMENTS)
    jobs += server_jobs(ServerBench(bench), choice.extras) * choice.runs
    if PYTHON in choice.extras:
        jobs += python_jobs(bench) * choice.runs
    jobs += spark_plan(bench, choice)
    return jobs

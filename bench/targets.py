"""The speed targets, and how a run's figures compare with them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from results import (
    BARE_COPY,
    BARE_DRAIN,
    INGEST,
    KAFKA,
    KAFKA_FORMATS,
    LONG,
    MERGE_LOOP,
    MIRROR,
    MIXED,
    MODES,
    NO_COMPACT,
    PEERS,
    PGBENCH_RATE,
    SERVER,
    SYNTHETIC_EXTRAS,
    TABLE_KINDS,
    WRITE_WAYS,
    Results,
    bare_consumer,
    beside_package,
    duckdb_on,
    in_process,
    kafka_loop,
    ours,
    paimon_with,
    peer_on,
    plain_beside,
    quarter,
    tenfold,
)
from text_cases import BAD_NUMBER, BAD_PARTITION, COMPARED_CASES, NARROW_CASES, NULL_KEY, Case

UPSERTS = "upsert_rows_per_s"
BUDGETS_MIB = 256 + 256 + 128  # The defaults for the tail, the key index and metadata.


@dataclass(frozen=True)
class Target:
    """A bound on one figure of ours, relative to the best of `rivals`.

    The ratio is how many times faster we are or, with `at_most`, our figure over theirs.
    """

    title: str
    key: str
    bound: float
    rivals: list[str]
    variant: str = "memory"
    at_most: bool = False
    rival_key: str | None = None


@dataclass(frozen=True)
class Limit:
    """A bound on one figure of an extra, which no rival runs."""

    title: str
    extra: str
    key: str
    bound: float
    at_most: bool = False

    def keys_by_mode(self) -> dict[str, str]:
        """The figure's key in each mode. A synthetic extra has only a primary-key table."""
        if self.extra in SYNTHETIC_EXTRAS:
            return {"primary-key": self.key}
        return {mode: f"{mode} {self.key}" for mode in MODES}

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.at_most else value >= self.bound


@dataclass(frozen=True)
class Margin:
    """A bound on how much one figure of a measurement exceeds that of a rival."""

    title: str
    name: str
    key: str
    bound: float
    rival: str


def rewrite_limits(rewrite: str, title: str) -> list[Limit]:
    rate = f"{title}: times the rate of a full compaction"
    memory = f"{title}: growth of peak memory at ten times the rows"
    return [
        Limit(rate, "alter", f"{rewrite} rate ratio", 0.7),
        Limit(memory, "alter", f"{rewrite} memory ratio", 1.5, at_most=True),
    ]


def ceiling(title: str, extra: str, key: str, bound: float) -> Limit:
    return Limit(title, extra, key, bound, at_most=True)


def uuid_limits(extra: str, title: str) -> list[Limit]:
    handles = ["same handle", "fresh handle", "fresh handle on a plain folder"]
    return [
        ceiling(f"{title}: the load's peak, MiB", extra, "load peak RSS MiB", BUDGETS_MIB + 400),
        *(
            ceiling(
                f"{title}: MB that 1,000 upserts read, {handle}", extra, f"{handle}, MB read", 30
            )
            for handle in handles
        ),
    ]


ROUNDS = {"warm commit": 3, "cold lookup": 6, "open and cold lookup": 6, "feed": 10, "verify": 30}
LIMITS = [
    *(
        ceiling(f"Lookup, log store over memory store: {key}", "tail-lookup", f"{key}, ratio", 2)
        for key in ("key in the tail", "key not in the tail")
    ),
    *uuid_limits("uuid-keys", "30 million UUID keys"),
    *uuid_limits("uuid-keys-100m", "100 million UUID keys"),
    *(
        ceiling(f"Requests in series: {operation}", "latency", f"{operation}, rounds", rounds)
        for operation, rounds in ROUNDS.items()
    ),
    ceiling("The commit that is due a checkpoint, over an ordinary one", "checkpoint", "ratio", 3),
    ceiling("A checkpoint after a week: peak memory, MiB", "checkpoint", "peak RSS MiB", 200),
    ceiling(
        "Memory after 10,000 commits, over that after 3,000", "many-commits", "memory growth", 1.1
    ),
    ceiling("A scan of 10,000 columns: peak memory, MiB", "wide-scan", "peak RSS MiB", 200),
    Limit("16 tasks writing to a log with fsync, times the rate of 1", "group-commit", "ratio", 5),
    Limit(
        "A view meanwhile, 99th percentile in ms",
        "group-commit",
        "view 99th percentile ms",
        1,
        at_most=True,
    ),
    *rewrite_limits("widen", "Widening a column"),
    *rewrite_limits("rebucket", "Doubling the buckets"),
]


@dataclass(frozen=True)
class Outcome:
    rival: str
    ratio: float
    is_met: bool


def workload_targets(mode: str, variant: str, named: Callable[[str], str]) -> list[Target]:
    """The targets that every workload has. `named` gives the name of a peer's run on it."""
    peers = [named(peer) for peer in PEERS]

    def own(title: str, key: str, bound: float, of_key: str) -> Target:
        """A bound on one figure of ours, as a multiple of another from the same run."""
        same_run = [ours(mode, variant)]
        return Target(title, key, bound, same_run, variant, at_most=True, rival_key=of_key)

    return [
        Target("Upserts, every default", UPSERTS, 3.5, [named("paimon")], variant),
        Target("Load", "load_rows_per_s", 1.3, peers, variant),
        Target("Full scan", "scan_s", 1.2, peers, variant),
        Target("Filter, 2% of rows", "filter_s", 2, peers, variant),
        Target("Filter, about twenty rows", "rare_filter_s", 5, peers, variant),
        Target("Lookup by key", "lookup_ms", 10, peers, variant),
        own("`id IN (a, b)`: share of the rows decoded", "in_list_rows_decoded", 0.01, "live_rows"),
        own("`a = id`: share of the rows decoded", "reversed_rows_decoded", 0.01, "live_rows"),
        own("Update by key, over one upsert's commit", "update_by_key_ms", 3, "upsert_one_ms"),
        own("Delete by key, over one upsert's commit", "delete_by_key_ms", 3, "upsert_one_ms"),
        Target("One commit's changes", "changes_s", 3, [named("ducklake")], variant),
        own("First page of changes, share of the whole", "changes_first_page_s", 0.05, "changes_s"),
    ]


def mixed_targets(mode: str) -> list[Target]:
    return workload_targets(mode, MIXED, partial(peer_on, MIXED))


def targets(mode: str) -> list[Target]:
    main = [ours(mode)]
    return [
        *workload_targets(mode, "memory", lambda peer: peer),
        Target("Upserts through the command, every default", UPSERTS, 3.5, ["paimon"], "cli"),
        Target("Upserts, 200 commits", UPSERTS, 3, [peer_on(LONG, "paimon")], LONG),
        Target("Upserts, no compaction", UPSERTS, 7, ["paimon"], NO_COMPACT),
        Target("Upserts, no compaction, against MemWAL", UPSERTS, 2, ["lancewal"], NO_COMPACT),
        Target("Write then read", "visible_ms", 10, PEERS),
        Target("Write then read, log store, fsync off", "visible_ms", 5, PEERS, "log-nosync"),
        Target("Bytes on disk", "bytes_on_disk", 1, PEERS, at_most=True),
        Target("Peak memory", "peak_rss_mb", 0.7, PEERS, at_most=True),
        Target("Upsert rate at ten times the rows", UPSERTS, 0.5, main, "tenfold"),
        Target("Scan time at ten times the rows", "scan_s", 10, main, "tenfold", at_most=True),
    ]


def rule_targets(rule: str, title: str, times_paimon: float) -> list[Target]:
    return [
        Target(f"{title}: upserts", "upsert_rows_per_s", times_paimon, [paimon_with(rule)], rule),
        Target(f"{title}: scan", "scan_s", 1, [plain_beside(rule)], rule, at_most=True),
    ]


RULE_TARGETS = [
    *rule_targets("sequence", "Sequence column", times_paimon=2.5),
    *rule_targets("partial", "Partial updates", times_paimon=1),
]


def against_duckdb(case: Case) -> Target:
    bound = 1 if case.gives_schema and not case.is_debezium else 0.7
    return Target(case.title, "seconds", bound, [duckdb_on(case.name)], case.name)


def flat_memory(case: Case) -> Target:
    title = "Peak memory at ten times the rows"
    once = [ours(INGEST, case.name)]
    return Target(title, "peak_rss_mb", 1.5, once, tenfold(case.name), at_most=True)


def same_cost_as_decoder(case: Case) -> Target:
    decoder = [ours(INGEST, BAD_NUMBER.name)]
    return Target(f"{case.title}: time", "seconds", 1.5, decoder, case.name, at_most=True)


INGEST_TARGETS = [
    *map(against_duckdb, COMPARED_CASES),
    *map(flat_memory, NARROW_CASES),
    *map(same_cost_as_decoder, [NULL_KEY, BAD_PARTITION]),
]


def under_one_gib(title: str, variant: str) -> Limit:
    return ceiling(f"{title}: peak memory, MiB", ours(MIRROR, variant), "peak_rss_mb", 1023)


MIRROR_TARGETS = [
    Target("Copy", "rows_per_s", 0.5, [BARE_COPY], "copy"),
    Target("Drain", "rows_per_s", 0.7, [BARE_DRAIN], "drain"),
    Target("Drain", "rows_per_s", 5, [MERGE_LOOP], "drain"),
]
MIRROR_LIMITS = [
    under_one_gib("200 tables, copied", "tables-copy"),
    under_one_gib("200 tables, drained", "tables-drain"),
    under_one_gib("One large transaction", "transaction"),
]


def kafka_targets(format: str) -> list[Target]:
    title = KAFKA_FORMATS[format]
    return [
        Target(title, "rows_per_s", 0.7, [bare_consumer(format)], format),
        Target(title, "rows_per_s", 8, [kafka_loop(format)], format),
    ]


def kafka_limits(format: str) -> list[Limit]:
    backlogs = {quarter(format): "a quarter of the backlog", format: "the whole backlog"}
    limits = []
    for variant, backlog in backlogs.items():
        title = f"{KAFKA_FORMATS[format]}, {backlog}: peak memory, MiB"
        limits.append(ceiling(title, ours(KAFKA, variant), "peak_rss_mb", BUDGETS_MIB))
    return limits


def against_library(kind: str) -> Target:
    """The rival is whichever of the library's ways to write is the faster."""
    rivals = [in_process(kind, way) for way in WRITE_WAYS]
    return Target(f"Bulk ingest, {kind} table", "rows_per_s", 0.7, rivals, kind)


def lookup_margin(title: str, key: str) -> Margin:
    title = f"Lookup by key, {title}: ms more"
    return Margin(title, ours(SERVER, "lookup"), key, 3, in_process("lookup"))


SERVER_TARGETS = [
    Target("Full scan", "rows_per_s", 0.7, [in_process("scan")], "scan"),
    *map(against_library, TABLE_KINDS),
]
SERVER_MARGINS = [lookup_margin("median", "median_ms"), lookup_margin("99th percentile", "p99_ms")]
DELAY = ours(SERVER, "delay")
SERVER_LIMITS = [
    ceiling("From PostgreSQL to a query, median: ms", DELAY, "median_ms", 20),
    ceiling("From PostgreSQL to a query, 99th percentile: ms", DELAY, "p99_ms", 200),
    # A pgbench that falls behind would make the delay that of a lighter load.
    Limit("pgbench meanwhile: transactions/s", DELAY, "transactions_per_s", 0.95 * PGBENCH_RATE),
]
PYTHON_TARGETS = [
    Target("Upserts", "rows_per_s", 0.9, [beside_package("upsert", "shared")], "upsert"),
    Target("Full scan", "rows_per_s", 0.9, [beside_package("scan")], "scan"),
]


def compare(results: Results, mode: str, target: Target) -> Outcome | None:
    """The outcome, or None where either side has no figure."""
    mine = results.median(ours(mode, target.variant), target.key)
    key = target.rival_key or target.key
    theirs = [(value, name) for name in target.rivals if (value := results.median(name, key))]
    if mine is None or not theirs:
        return None
    is_rate = key.endswith("_per_s")
    best, rival = max(theirs) if is_rate else min(theirs)
    ratio = mine / best if is_rate or target.at_most else best / mine
    return Outcome(rival, ratio, ratio <= target.bound if target.at_most else ratio >= target.bound)

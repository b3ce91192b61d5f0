"""Turn results into Markdown tables."""

from collections.abc import Sequence

from results import (
    BARE_COPY,
    BARE_DRAIN,
    FLAT_EXTRAS,
    FLOOR,
    INGEST,
    KAFKA,
    KAFKA_FORMATS,
    LASTING_STORES,
    LIBRARY_WRITERS,
    LONG,
    MERGE_LOOP,
    MIRROR,
    MIXED,
    MODES,
    NO_COMPACT,
    PEERS,
    PGBENCH_RATE,
    PYTHON,
    RULES,
    SERVER,
    SPARK,
    STAGED_COUNTS,
    SYNTHETIC_EXTRAS,
    TABLE_KINDS,
    WRITE_WAYS,
    Results,
    bare_consumer,
    beside_package,
    driver_commit,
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
from targets import (
    INGEST_TARGETS,
    LIMITS,
    MIRROR_LIMITS,
    MIRROR_TARGETS,
    PYTHON_TARGETS,
    RULE_TARGETS,
    SERVER_LIMITS,
    SERVER_MARGINS,
    SERVER_TARGETS,
    Limit,
    Margin,
    Target,
    compare,
    kafka_limits,
    kafka_targets,
    mixed_targets,
    targets,
)
from text_cases import CASES, COMPARED_CASES, NARROW_CASES, WIDE_CASES

# A sample's key, its heading, and the factor to the heading's unit.
Column = tuple[str, str, float]
COLUMNS: list[Column] = [
    ("rows", "rows stored", 1),
    ("seconds", "time, s", 1),
    ("load_rows_per_s", "load, rows/s", 1),
    ("upsert_rows_per_s", "upsert, rows/s", 1),
    ("closed_rows_per_s", "upsert and close, rows/s", 1),
    ("scan_s", "scan, ms", 1e3),
    ("filter_s", "filter, ms", 1e3),
    ("rare_filter_s", "rare filter, ms", 1e3),
    ("lookup_ms", "lookup, ms", 1),
    ("visible_ms", "write then read, ms", 1),
    ("changes_s", "changes, ms", 1e3),
    ("changes_first_page_s", "first page, ms", 1e3),
    ("bytes_on_disk", "disk, MB", 1e-6),
    ("files", "files", 1),
    ("peak_rss_mb", "peak memory, MiB", 1),
]
BY_KEY_COLUMNS: list[Column] = [
    ("in_list_ms", "`id IN (a, b)`, ms", 1),
    ("in_list_rows_decoded", "rows decoded", 1),
    ("reversed_ms", "`a = id`, ms", 1),
    ("reversed_rows_decoded", "rows decoded", 1),
    ("update_by_key_ms", "update, ms", 1),
    ("delete_by_key_ms", "delete, ms", 1),
    ("upsert_one_ms", "commit of one upsert, ms", 1),
]
SOURCE_COLUMNS: list[Column] = [
    ("rows", "rows", 1),
    ("seconds", "time, s", 1),
    ("rows_per_s", "rows/s", 1),
    ("peak_rss_mb", "peak memory, MiB", 1),
]
LATENCY_COLUMNS: list[Column] = [
    ("median_ms", "median, ms", 1),
    ("p99_ms", "99th percentile, ms", 1),
    ("probes", "changes timed", 1),
]
COMMIT_COLUMNS: list[Column] = [
    ("rows", "rows staged", 1),
    ("seconds", "in all, ms", 1e3),
    ("open_s", "open, ms", 1e3),
    ("split_keys_s", "`count_split_keys`, ms", 1e3),
    ("commit_s", "`commit_staged`, ms", 1e3),
    ("peak_rss_mb", "peak memory, MiB", 1),
    ("reopen_s", "open afterwards, ms", 1e3),
    ("value_bytes", "one value, bytes", 1),
]
MIRROR_LABELS = {
    ours(MIRROR, "copy"): "Copy: Freshlake",
    BARE_COPY: "Copy: binary `COPY` to nowhere",
    ours(MIRROR, "drain"): "Drain: Freshlake",
    BARE_DRAIN: "Drain: `pg_recvlogical` to nowhere",
    MERGE_LOOP: "Drain: psycopg and deltalake MERGE",
    ours(MIRROR, "tables-copy"): "200 tables, copied: Freshlake",
    ours(MIRROR, "tables-drain"): "200 tables, drained: Freshlake",
    ours(MIRROR, "transaction"): "One large transaction: Freshlake",
}
SERVER_LATENCY_LABELS = {
    ours(SERVER, "lookup"): "Lookup: ADBC",
    in_process("lookup"): "Lookup: the library",
    ours(SERVER, "delay"): f"From PostgreSQL to a query, under {PGBENCH_RATE:,} transactions/s",
}
PYTHON_LABELS = {
    ours(PYTHON, "upsert"): "Upserts: Python",
    **{
        beside_package("upsert", writer): f"Upserts: the library, with {title}"
        for writer, title in LIBRARY_WRITERS.items()
    },
    ours(PYTHON, "scan"): "Scan: Python",
    beside_package("scan"): "Scan: the library",
}
SPARK_TITLES = {
    "append": "append table",
    "keyed": "keyed table",
    "sequence": "keyed table with a sequence column",
}
SINK_LABELS = {
    **{ours(SPARK, kind): f"Freshlake, {title}" for kind, title in SPARK_TITLES.items()},
    ours(SPARK, FLOOR): "Spark's Parquet sink",
}
COMMIT_LABELS = {
    driver_commit(kind, count): f"{count:,} values, {title}"
    for kind, title in SPARK_TITLES.items()
    for count in STAGED_COUNTS
}
RULE_LABELS = {
    ours(RULES, "sequence"): "Freshlake, sequence column",
    plain_beside("sequence"): "Freshlake, the same changes with no rule",
    paimon_with("sequence"): "Paimon, sequence.field",
    ours(RULES, "partial"): "Freshlake, partial updates",
    plain_beside("partial"): "Freshlake, the same updates as whole rows",
    paimon_with("partial"): "Paimon, partial-update",
    ours(RULES, "partitions"): "Freshlake, a key across 365 partitions",
}


def ingest_labels() -> dict[str, str]:
    labels = {}
    for case in CASES.values():
        labels[ours(INGEST, case.name)] = f"{case.title}: Freshlake"
        if case in COMPARED_CASES:
            labels[duckdb_on(case.name)] = f"{case.title}: DuckDB"
        if case in NARROW_CASES:
            labels[ours(INGEST, tenfold(case.name))] = (
                f"{case.title}: Freshlake, ten times the rows"
            )
    return labels


def kafka_labels() -> dict[str, str]:
    labels = {}
    for format, title in KAFKA_FORMATS.items():
        labels[ours(KAFKA, format)] = f"{title}: Freshlake"
        labels[ours(KAFKA, quarter(format))] = f"{title}: Freshlake, a quarter of the backlog"
        labels[bare_consumer(format)] = f"{title}: confluent-kafka to nowhere"
        labels[kafka_loop(format)] = f"{title}: confluent-kafka and deltalake MERGE"
    return labels


def server_rate_labels() -> dict[str, str]:
    labels = {ours(SERVER, "scan"): "Scan: ADBC", in_process("scan"): "Scan: the library"}
    for kind in TABLE_KINDS:
        labels[ours(SERVER, kind)] = f"Ingest, {kind} table: ADBC"
        for way, title in WRITE_WAYS.items():
            labels[in_process(kind, way)] = f"Ingest, {kind} table: the library, with {title}"
    return labels


INGEST_LABELS = ingest_labels()
KAFKA_LABELS = kafka_labels()
SERVER_RATE_LABELS = server_rate_labels()
SERVER_LABELS = SERVER_RATE_LABELS | SERVER_LATENCY_LABELS
PEER_LABELS = {
    "delta": "deltalake",
    "paimon": "Paimon",
    "lance": "Lance",
    "lancewal": "Lance MemWAL (never commits)",
    "ducklake": "DuckLake",
    FLOOR: "Plain Parquet (the floor)",
}


def labels_on(workload: str) -> dict[str, str]:
    labels = {ours(mode, workload): f"Freshlake {mode}" for mode in MODES}
    return labels | {peer_on(workload, peer): label for peer, label in PEER_LABELS.items()}


LABELS = {
    **PEER_LABELS,
    **{ours(mode): f"Freshlake {mode}" for mode in MODES},
    **labels_on(LONG),
    **labels_on(MIXED),
    **RULE_LABELS,
    **INGEST_LABELS,
    **MIRROR_LABELS,
    **KAFKA_LABELS,
    **SERVER_LABELS,
    **PYTHON_LABELS,
}
CONTENDERS = [*map(ours, MODES), *PEERS, FLOOR]
VERDICT_HEADINGS = ["measure", "against", "ratio", "target", "result"]
SOURCE_HEADINGS = ["measure", "against", "ratio or figure", "target", "result"]


def number(value: float | None, factor: float = 1) -> str:
    if value is None:
        return "-"
    value *= factor
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(title: str, headings: list[str], rows: list[list[str]]) -> str:
    """A titled table, or nothing if it has no rows."""
    lines = [f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows]]
    return "\n".join([f"### {title}", "", *lines]) if rows else ""


def figures(
    results: Results, title: str, labels: dict[str, str], shown: Sequence[Column] = COLUMNS
) -> str:
    """A row for each measurement in `labels`, and a column for each figure that one has."""
    names = results.measured(list(labels))
    columns = [c for c in shown if any(results.median(n, c[0]) is not None for n in names)]
    rows = [
        [
            labels[name],
            *(number(results.median(name, key), factor) for key, _, factor in columns),
            str(len(results.samples[name])),
            "yes" if results.is_correct(name) else "NO",
        ]
        for name in names
    ]
    return table(title, ["", *(heading for _, heading, _ in columns), "runs", "correct"], rows)


def bound_text(target: Target | Limit) -> str:
    return f"{'at most' if target.at_most else 'at least'} {target.bound:g}"


def verdict(results: Results, mode: str, target: Target) -> list[str]:
    bound = bound_text(target)
    outcome = compare(results, mode, target)
    if outcome is None:
        return [target.title, "-", "-", bound, "not measured"]
    word = "met" if outcome.is_met else "missed"
    if not results.is_correct(ours(mode, target.variant)):
        word = "wrong result"
    elif not results.is_correct(outcome.rival):
        word = "no comparison: the rival did not return the rows that it should"
    return [target.title, LABELS[outcome.rival], number(outcome.ratio), bound, word]


def verdicts(results: Results, title: str, mode: str, chosen: list[Target]) -> str:
    """A row for each target whose variant was run."""
    tried = [target for target in chosen if ours(mode, target.variant) in results.samples]
    rows = [verdict(results, mode, target) for target in tried]
    return table(f"{title}: {mode}", VERDICT_HEADINGS, rows)


def rule_verdicts(results: Results) -> str:
    if not results.measured(list(RULE_LABELS)):
        return ""
    rows = [verdict(results, RULES, target) for target in RULE_TARGETS]
    return table("Targets: merge rules", VERDICT_HEADINGS, rows)


def ingest_sections(results: Results) -> list[str]:
    if not results.measured(list(INGEST_LABELS)):
        return []
    if results.measured([duckdb_on(case.name) for case in WIDE_CASES]):
        wide_note = "The wide files repeat the same 8,832 real flights, and so compress very well."
    else:
        wide_note = "The wide files were left out: they need ../shared/data/flights/flights.csv."
    rows = [verdict(results, INGEST, target) for target in INGEST_TARGETS]
    return [
        figures(results, "Text files, with default settings", INGEST_LABELS),
        "Our time is the whole process's. DuckDB's is that of its `COPY` to one Parquet file.",
        wide_note,
        table("Targets: text files", VERDICT_HEADINGS, rows),
    ]


def limit_verdict(results: Results, limit: Limit) -> list[str]:
    value = results.median(limit.extra, limit.key)
    if value is None:
        word = "not measured"
    elif not results.is_correct(limit.extra):
        word = "wrong result"
    else:
        word = "met" if limit.is_met_by(value) else "missed"
    return [limit.title, "-", number(value), bound_text(limit), word]


def mirror_sections(results: Results) -> list[str]:
    if not results.measured(list(MIRROR_LABELS)):
        return []
    rows = [verdict(results, MIRROR, target) for target in MIRROR_TARGETS]
    rows += [limit_verdict(results, limit) for limit in MIRROR_LIMITS]
    return [
        figures(results, "PostgreSQL, with default settings", MIRROR_LABELS, SOURCE_COLUMNS),
        "Our time is the whole process's, and the server runs on the same cores.",
        "A slow MERGE loop is stopped early, and its rate is that of the batches that it merged.",
        table("Targets: PostgreSQL", SOURCE_HEADINGS, rows),
    ]


def kafka_sections(results: Results) -> list[str]:
    if not results.measured(list(KAFKA_LABELS)):
        return []
    rows = []
    for format in KAFKA_FORMATS:
        rows += [verdict(results, KAFKA, target) for target in kafka_targets(format)]
        rows += [limit_verdict(results, limit) for limit in kafka_limits(format)]
    return [
        figures(results, "Kafka, with default settings", KAFKA_LABELS, SOURCE_COLUMNS),
        "Our time is the whole process's. The peers' times leave out the start of Python.",
        "Every table starts empty, and the tests' own broker runs on the same cores.",
        "A slow MERGE loop is stopped early, and its rate is that of the batches that it merged.",
        table("Targets: Kafka", SOURCE_HEADINGS, rows),
    ]


def margin_verdict(results: Results, margin: Margin) -> list[str]:
    bound = f"at most {margin.bound:g}"
    mine = results.median(margin.name, margin.key)
    theirs = results.median(margin.rival, margin.key)
    if mine is None or theirs is None:
        return [margin.title, "-", "-", bound, "not measured"]

    excess = mine - theirs
    word = "met" if excess <= margin.bound else "missed"
    if not (results.is_correct(margin.name) and results.is_correct(margin.rival)):
        word = "wrong result"
    return [margin.title, LABELS[margin.rival], number(excess), bound, word]


def server_sections(results: Results) -> list[str]:
    if not results.measured(list(SERVER_LABELS)):
        return []
    rows = [verdict(results, SERVER, target) for target in SERVER_TARGETS]
    rows += [margin_verdict(results, margin) for margin in SERVER_MARGINS]
    rows += [limit_verdict(results, limit) for limit in SERVER_LIMITS]
    return [
        figures(results, "Flight SQL, with default settings", SERVER_RATE_LABELS, SOURCE_COLUMNS),
        figures(results, "Flight SQL, latency", SERVER_LATENCY_LABELS, LATENCY_COLUMNS),
        "The client is ADBC in Python. It runs on the server's cores, and connects over loopback.",
        "No time counts the start of a process, or connecting.",
        table("Targets: Flight SQL", SOURCE_HEADINGS, rows),
    ]


def python_sections(results: Results) -> list[str]:
    if not results.measured(list(PYTHON_LABELS)):
        return []
    rows = [verdict(results, PYTHON, target) for target in PYTHON_TARGETS]
    return [
        figures(results, "Python, with default settings", PYTHON_LABELS, SOURCE_COLUMNS),
        "Python writes pyarrow's batches, and scans to a pyarrow table. The input is in memory.",
        "Its writer is a shared one. Every change is an upsert, and closing the writer is timed.",
        table("Targets: Python", VERDICT_HEADINGS, rows),
    ]


def sink_sections(results: Results) -> list[str]:
    if not results.measured(list(SINK_LABELS)):
        return []
    return [
        figures(results, "Spark, with default settings", SINK_LABELS, SOURCE_COLUMNS),
        "A local Spark writes one cached frame to a new table, with a task for each core.",
        "The time is that of `save`, so it includes planning and the commit.",
    ]


def commit_sections(results: Results) -> list[str]:
    if not results.measured(list(COMMIT_LABELS)):
        return []
    return [
        figures(results, "The commit on Spark's driver", COMMIT_LABELS, COMMIT_COLUMNS),
        "Each table holds the main workload's base rows. A tenth of the staged keys are theirs.",
    ]


def limits(results: Results) -> str:
    """A row for each limit and mode that was measured."""
    rows = []
    for limit in LIMITS:
        for mode, key in limit.keys_by_mode().items():
            value = results.median(limit.extra, key)
            if value is not None:
                word = "met" if limit.is_met_by(value) else "missed"
                rows.append([limit.title, mode, number(value), bound_text(limit), word])
    return table("Targets under load", ["measure", "mode", "figure", "target", "result"], rows)


def flat_extra(results: Results, name: str) -> str:
    rows = [[key, number(value)] for key, value in results.samples[name][0].items()]
    return table(name, ["figure", "value"], rows)


def failures(results: Results) -> str:
    causes = {name: " ".join(cause.split()) for name, cause in results.failures.items()}
    rows = [[name, cause.replace("|", r"\|")] for name, cause in causes.items()]
    return table("Failures", ["measurement", "cause"], rows)


def render(results: Results) -> str:
    stores = {ours(m, store): f"{m}, {store}" for m in MODES for store in LASTING_STORES}
    uncompacted = {ours(mode, NO_COMPACT): mode for mode in MODES}
    ways = {"cli": "every default", "cli-no-compact": "no compaction"}
    commands = {ours(m, way): f"{m}, {label}" for m in MODES for way, label in ways.items()}
    workloads = {"memory": "main workload", MIXED: "mixed workload"}
    by_key = {ours(m, v): f"{m}, {label}" for m in MODES for v, label in workloads.items()}
    sections = [
        f"Medians at scale {results.scale:g} on {results.cores} cores.",
        'Ratios: "at least" is how many times faster we are; "at most" is our figure over theirs.',
        figures(results, "Contenders, with default settings", {n: LABELS[n] for n in CONTENDERS}),
        *(verdicts(results, "Targets", mode, targets(mode)) for mode in MODES),
        figures(results, "The mixed workload", labels_on(MIXED)),
        *(verdicts(results, "Targets, mixed workload", m, mixed_targets(m)) for m in MODES),
        limits(results),
        figures(results, "Statements by key", by_key, BY_KEY_COLUMNS),
        figures(results, "200 commits", labels_on(LONG)),
        figures(results, "No compaction", uncompacted),
        figures(results, "Stores", stores),
        figures(results, "Command line, cold index", commands),
        figures(results, "Ten times the rows", {ours(m, "tenfold"): m for m in MODES}),
        figures(results, "Merge rules, with default settings", RULE_LABELS),
        rule_verdicts(results),
        *ingest_sections(results),
        *mirror_sections(results),
        *kafka_sections(results),
        *server_sections(results),
        *python_sections(results),
        *sink_sections(results),
        *commit_sections(results),
        *(flat_extra(results, name) for name in results.measured(FLAT_EXTRAS + SYNTHETIC_EXTRAS)),
        failures(results),
    ]
    return "\n\n".join(filter(None, sections))

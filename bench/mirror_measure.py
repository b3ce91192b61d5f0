"""The measurements that each part of the `mirror` extras takes."""

from measure import Bench
from results import BARE_COPY, BARE_DRAIN, MERGE_LOOP, MIRROR, Sample, ours

MEASUREMENTS = {
    "rates": [BARE_COPY, ours(MIRROR, "copy"), BARE_DRAIN, ours(MIRROR, "drain"), MERGE_LOOP],
    "tables": [ours(MIRROR, "tables-copy"), ours(MIRROR, "tables-drain")],
    "transaction": [ours(MIRROR, "transaction")],
}


def measure_part(bench: Bench, part: str) -> dict[str, Sample]:
    # Only now, in a worker: psycopg would count in the peak memory of every other extra.
    from mirror_parts import PARTS
    from mirror_source import new_source

    with new_source(bench) as source:
        return PARTS[part](source, bench.scale)

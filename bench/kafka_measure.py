"""The measurements of the `kafka` extra, which has a part for each format."""

from measure import Bench
from results import KAFKA, KAFKA_FORMATS, Sample, bare_consumer, kafka_loop, ours, quarter

MEASUREMENTS = {
    name: [ours(KAFKA, quarter(name)), bare_consumer(name), ours(KAFKA, name), kafka_loop(name)]
    for name in KAFKA_FORMATS
}


def measure_part(bench: Bench, format: str) -> dict[str, Sample]:
    # Only now, in a worker: confluent-kafka would count in the peak memory of every other extra.
    from kafka_source import measure_backlogs, new_source

    with new_source(bench, format) as source:
        return measure_backlogs(source)

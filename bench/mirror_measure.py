"""Hand out the samples of the `mirror` extras one at a time, though a part takes several."""

from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field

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


@dataclass(frozen=True)
class MirrorBench:
    bench: Bench
    # The samples or the failure of each part that has run.
    outcomes: dict[str, Future[dict[str, Sample]]] = field(default_factory=dict)

    def sample(self, part: str, name: str) -> Sample:
        if part not in self.outcomes:
            with ProcessPoolExecutor(max_workers=1) as worker:
                self.outcomes[part] = worker.submit(measure_part, self.bench, part)
        return self.outcomes[part].result()[name]

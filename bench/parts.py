"""Hand out an extra's samples one at a time, though each of its parts takes several."""

from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field

from measure import Bench
from results import Sample


@dataclass(frozen=True)
class Parts:
    bench: Bench
    measure_part: Callable[[Bench, str], dict[str, Sample]]
    # The samples or the failure of each part that has run.
    outcomes: dict[str, Future[dict[str, Sample]]] = field(default_factory=dict)

    def sample(self, part: str, name: str) -> Sample:
        if part not in self.outcomes:
            with ProcessPoolExecutor(max_workers=1) as worker:
                self.outcomes[part] = worker.submit(self.measure_part, self.bench, part)
        return self.outcomes[part].result()[name]

"""What the MERGE loops of the `mirror` and `kafka` extras have in common."""

import resource
import time

import pyarrow as pa
from deltalake import DeltaTable
from results import Sample

BATCH_CHANGES = 50_000


def upsert(table: DeltaTable, changes: pa.Table) -> None:
    """`changes` must have one row for each `id`."""
    merger = table.merge(changes, "t.id = s.id", source_alias="s", target_alias="t")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def sample_since(start: float, rows: int) -> Sample:
    seconds = time.perf_counter() - start
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024  # Linux: KiB
    return {"rows": rows, "seconds": seconds, "peak_rss_mb": peak_mb}

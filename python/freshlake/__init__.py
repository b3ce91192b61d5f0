"""Stream rows in, query them at once, and commit them exactly once as a Delta Lake table.

    import freshlake

    table = freshlake.Table.create("orders", schema="id long, status string", key=["id"])
    with table.writer() as writer:
        writer.write([{"id": 1, "status": "open"}])
        print(writer.view().scan(where="id = 1").to_dicts())

`freshlake.spark` has a sink for Spark.
"""

from freshlake._native import (
    Batches,
    Changes,
    Expr,
    Rows,
    Scan,
    Schema,
    Staged,
    Staging,
    Table,
    View,
    Writer,
    __version__,
    col,
    ingest,
)
from freshlake.errors import (
    CommitUnknownError,
    CorruptError,
    ForkError,
    FreshlakeError,
    FreshlakeWarning,
    InputError,
    PositionMovedError,
    ReopenError,
    RetryableError,
    TableExistsError,
    TableNotFoundError,
    UnsupportedError,
)
from freshlake.reports import (
    AlterReport,
    BadRow,
    Commit,
    CompactionReport,
    EditReport,
    IngestReport,
    Page,
    ScanStats,
    VacuumReport,
    VerifyReport,
    WriterStatus,
)
from freshlake.stores import LogStore, RocksStore

__all__ = [
    "AlterReport",
    "BadRow",
    "Batches",
    "Changes",
    "Commit",
    "CommitUnknownError",
    "CompactionReport",
    "CorruptError",
    "EditReport",
    "Expr",
    "ForkError",
    "FreshlakeError",
    "FreshlakeWarning",
    "IngestReport",
    "InputError",
    "LogStore",
    "Page",
    "PositionMovedError",
    "ReopenError",
    "RetryableError",
    "RocksStore",
    "Rows",
    "Scan",
    "ScanStats",
    "Schema",
    "Staged",
    "Staging",
    "Table",
    "TableExistsError",
    "TableNotFoundError",
    "UnsupportedError",
    "VacuumReport",
    "VerifyReport",
    "View",
    "Writer",
    "WriterStatus",
    "__version__",
    "col",
    "ingest",
]

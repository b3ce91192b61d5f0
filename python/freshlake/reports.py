"""What calls give back. A later release may add fields."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from freshlake._native import Rows


@dataclass(frozen=True, kw_only=True)
class EditReport:
    """How many rows a delete or an update changed, and the version that has the change."""

    rows: int
    version: int


@dataclass(frozen=True, kw_only=True)
class AlterReport:
    """The version that has the new definition, and what had to be rewritten for it."""

    version: int
    files_rewritten: int
    rows_rewritten: int
    bytes_written: int


@dataclass(frozen=True, kw_only=True)
class CompactionReport:
    """The files that a compaction replaced."""

    version: int
    files_removed: int
    files_added: int
    bytes_written: int


@dataclass(frozen=True, kw_only=True)
class VacuumReport:
    """The files that a vacuum removed, or would remove, and their size in all."""

    data_files: int
    deletion_vector_files: int
    sidecars: int
    log_files: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class VerifyReport:
    """What was checked. The version is sound if `problems` is empty."""

    version: int
    files: int
    rows: int
    problems: list[str]


@dataclass(frozen=True, kw_only=True)
class IngestReport:
    """The rows that an ingest wrote, skipped as repeats, and rejected as bad."""

    rows: int
    skipped: int
    rejected: int
    commits: int
    version: int


@dataclass(frozen=True, kw_only=True)
class BadRow:
    """A record that an ingest could not take."""

    input: str
    line: int
    column: str | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Commit:
    """One version in a table's history. What another engine did not record is `None`.

    `as_of` is the time from which `Table.view(as_of=...)` shows it.
    """

    version: int
    as_of: datetime
    operation: str | None
    engine: str | None
    rows_added: int | None
    rows_removed: int | None
    files_added: int
    files_removed: int


@dataclass(frozen=True, kw_only=True)
class ScanStats:
    """What the runs of a scan have read, and what they have ruled out without reading."""

    files_read: int
    files_pruned: int
    partitions_pruned: int
    row_groups_read: int
    row_groups_pruned: int
    tail_batches_read: int
    tail_batches_pruned: int
    rows_decoded: int
    rows_matched: int
    bytes_read: int


@dataclass(frozen=True, kw_only=True)
class WriterStatus:
    """How a writer is. `failure` says why its commits fail, or why it has stopped."""

    is_open: bool
    failure: str | None
    rows_written: int
    commits: int
    last_version: int | None
    oldest_uncommitted_seconds: float | None


@dataclass(frozen=True, kw_only=True)
class Page:
    """Some changes, and the cursor from which `Table.changes` resumes after them."""

    changes: Rows
    cursor: str
    has_more: bool

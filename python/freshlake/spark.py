"""A sink for Spark: `df.write.format("freshlake")` and `df.writeStream.format("freshlake")`.

A write has two steps, and Spark sends no row to the driver.

1. Each task stages its rows as files in the table's folder, and sends the driver a small value
   that names them. Spark passes on only those of attempts that succeeded.
2. The driver commits all values as one version, in the order of their partitions. A stream's commit
   records the query's id and the batch's as an epoch, so a replayed batch adds nothing. Of the
   staged rows it reads only keys and sequence values, unless the table has aggregates to fold.

Spark calls `abort` even when a commit has landed and only its reply was lost. So `abort` removes
nothing, and vacuum takes the files that were never committed.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import (
    DataSource,
    DataSourceArrowWriter,
    DataSourceStreamArrowWriter,
    WriterCommitMessage,
)
from pyspark.sql.pandas.types import is_variant, to_arrow_schema

from freshlake._native import Staged, Table
from freshlake.errors import FreshlakeWarning, InputError, TableNotFoundError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StructType

__all__ = ["FreshlakeDataSource", "register"]

STORAGE_PREFIX = "storage."
OPTIONS = ("path", "key", "partition_by", "sequence_column", "buckets")
# Spark passes these on to every sink.
SPARK_OPTIONS = ("checkpointlocation", "queryname")
VARIANT_MARK = {"ARROW:extension:name": "arrow.parquet.variant"}


def register(spark: SparkSession) -> None:
    """Add the format `freshlake` to a session, whose executors must have the package too."""
    spark.dataSource.register(FreshlakeDataSource)


class FreshlakeDataSource(DataSource):
    """Writes the table at the option `path`, and creates it if there is none.

    The path is a URL, or the absolute path of a folder that the driver and all executors share.

    The options `key`, `partition_by`, `sequence_column` and `buckets` define a new table, and must
    agree with one that exists. `storage.NAME` is the storage option `NAME`.
    """

    @classmethod
    def name(cls) -> str:
        return "freshlake"

    def writer(self, schema: StructType, overwrite: bool) -> DataSourceArrowWriter:
        return _BatchWriter(self._target(schema, overwrite))

    def streamWriter(self, schema: StructType, overwrite: bool) -> DataSourceStreamArrowWriter:
        return _StreamWriter(self._target(schema, overwrite))

    def _target(self, schema: StructType, overwrite: bool) -> _Target:
        _check_names(self.options)
        storage_options = {
            name.removeprefix(STORAGE_PREFIX): value
            for name, value in self.options.items()
            if name.startswith(STORAGE_PREFIX)
        }
        target = _Target(_location(self.options), storage_options, overwrite)
        target.create_or_check(schema, _settings(self.options))
        return target


def _check_names(options: Mapping[str, str]) -> None:
    """A misspelt `key` would otherwise create the wrong kind of table."""
    for name in options:
        if name not in OPTIONS + SPARK_OPTIONS and not name.startswith(STORAGE_PREFIX):
            raise InputError(
                f"there is no option `{name}`; the options are {', '.join(OPTIONS)} "
                f"and {STORAGE_PREFIX}NAME"
            )


def _location(options: Mapping[str, str]) -> str:
    path = options.get("path")
    if not path:
        raise InputError("the table's folder or URL is missing; give it as the option `path`")
    # Even on the driver this runs in a process of Spark's, whose working folder need not be the
    # program's. So a relative path cannot be resolved here either.
    if not (os.path.isabs(path) or "://" in path):
        raise InputError(
            f"the path `{path}` is relative, and Spark's processes have different working folders; "
            "give an absolute path or a URL"
        )
    return path


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    """The options that define a table, as arguments of `Table.create`."""
    settings: dict[str, Any] = {}
    for name in ("key", "partition_by"):
        if name in options:
            settings[name] = [column.strip() for column in options[name].split(",")]
    if "sequence_column" in options:
        settings["sequence_column"] = options["sequence_column"]
    if "buckets" in options:
        if not options["buckets"].isdecimal():
            raise InputError("the option `buckets` must be a whole number")
        settings["buckets"] = int(options["buckets"])
    return settings


def _table_schema(schema: StructType) -> pa.Schema:
    fields = to_arrow_schema(schema.toNullable(), timezone="UTC")
    return pa.schema(map(_mark_variants, fields))


def _mark_variants(field: pa.Field) -> pa.Field:
    """Spark has its own mark for a variant. Without Arrow's, the column would be a plain struct."""
    kind = field.type
    if pa.types.is_struct(kind) and is_variant(kind):
        parts = pa.struct([kind.field("metadata").remove_metadata(), kind.field("value")])
        return field.with_type(parts).with_metadata(VARIANT_MARK)
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_mark_variants, kind)))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_mark_variants(kind.value_field)))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(kind.key_field, _mark_variants(kind.item_field)))
    return field


@dataclass
class _StagedTask(WriterCommitMessage):
    partition: int
    staged: Staged
    # Spark tells a stream's id only to its tasks.
    query_id: str | None


def _tasks(messages: list[WriterCommitMessage | None]) -> list[_StagedTask]:
    """The messages of a commit. Only `abort` gets `None`, for a task that failed."""
    return cast(list[_StagedTask], messages)


@dataclass(frozen=True)
class _Target:
    """The table of a write. It is pickled for the tasks, so it holds no open handle."""

    location: str
    storage_options: dict[str, str]
    overwrite: bool

    def open(self) -> Table:
        return Table.open(self.location, storage_options=self.storage_options)

    def create_or_check(self, schema: StructType, settings: dict[str, Any]) -> None:
        try:
            table = self.open()
        except TableNotFoundError:
            table = Table.create(
                self.location,
                _table_schema(schema),
                exist_ok=True,
                storage_options=self.storage_options,
                **settings,
            )

        for name in schema.names:
            if name not in table.schema.names:
                raise InputError(
                    f"the table has no column `{name}`; add it with Table.alter, or leave it out"
                )

        for name, wanted in settings.items():
            if getattr(table, name) != wanted:
                raise InputError(
                    f"the option `{name}` is {wanted}, but the table has {getattr(table, name)}; "
                    "leave the option out, or write to a new table"
                )

    def stage(self, batches: Iterator[pa.RecordBatch]) -> _StagedTask:
        task = TaskContext.get()
        assert task is not None, "Spark writes only in tasks"
        with self.open().stage() as staging:
            for batch in batches:
                staging.write(batch)
            staged = staging.finish()
        return _StagedTask(
            task.partitionId(), staged, task.getLocalProperty("sql.streaming.queryId")
        )

    def commit(self, tasks: Sequence[_StagedTask], epoch: tuple[str, int] | None) -> None:
        table = self.open()
        staged = [task.staged for task in sorted(tasks, key=lambda task: task.partition)]

        # A replayed batch may be committed and compacted already, and is not counted again.
        last_epoch = table.epoch(epoch[0]) if epoch else None
        if epoch and last_epoch is not None and last_epoch >= epoch[1]:
            return

        is_settled = table.sequence_column is not None or bool(table.aggregates)
        split_keys = 0 if is_settled else table.count_split_keys(staged)
        # The warning comes first, since a filter may turn it into an exception.
        if split_keys:
            warnings.warn(
                f"a write to {self.location} has {split_keys} key(s) in several tasks, and the "
                "last partition's row wins; if the rows have an order, give the table a sequence "
                "column",
                FreshlakeWarning,
                stacklevel=1,
            )
        table.commit_staged(staged, overwrite=self.overwrite, epoch=epoch)


class _BatchWriter(DataSourceArrowWriter):
    def __init__(self, target: _Target) -> None:
        self.target = target

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _StagedTask:
        return self.target.stage(iterator)

    def commit(self, messages: list[WriterCommitMessage | None]) -> None:
        self.target.commit(_tasks(messages), epoch=None)


class _StreamWriter(DataSourceStreamArrowWriter):
    def __init__(self, target: _Target) -> None:
        self.target = target

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _StagedTask:
        task = self.target.stage(iterator)
        if task.query_id is None:
            raise InputError("this Spark does not tell its tasks the query's id; use Spark 4.2")
        return task

    def commit(self, messages: list[WriterCommitMessage | None], batchId: int) -> None:
        tasks = _tasks(messages)
        # A batch without tasks has no rows, so repeating its commit does no harm.
        epoch = (f"spark/{tasks[0].query_id}", batchId) if tasks else None
        self.target.commit(tasks, epoch)

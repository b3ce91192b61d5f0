"""The format `faulty`: the sink, with failures on request and a record of what it has done.

Its tasks and commits run in Spark's own processes, so they report through files, in the folder that
the option `journal` names. The options `fail_task` and `fail_commit` each name a stream's batch.
"""

import json
import os
import pickle
import uuid
from pathlib import Path

from freshlake.spark import FreshlakeDataSource
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, DataSourceStreamArrowWriter

LOST_REPLY = "the commit's reply was lost"


def events(journal, kind):
    """The recorded events of one kind, in no order."""
    return [json.loads(path.read_text()) for path in Path(journal).glob(f"{kind}-*")]


def record(journal, kind, **fields):
    Path(journal, f"{kind}-{uuid.uuid4()}").write_text(json.dumps(fields))


class FaultyDataSource(FreshlakeDataSource):
    @classmethod
    def name(cls):
        return "faulty"

    def writer(self, schema, overwrite):
        return RecordingWriter(self.sink().writer(schema, overwrite), self.options)

    def streamWriter(self, schema, overwrite):
        return FailingWriter(self.sink().streamWriter(schema, overwrite), self.options)

    def sink(self):
        ours = ("journal", "fail_task", "fail_commit")
        return FreshlakeDataSource({k: v for k, v in self.options.items() if k not in ours})


class RecordingWriter(DataSourceArrowWriter):
    def __init__(self, sink, options):
        self.sink = sink
        self.journal = options["journal"]
        self.table = options["path"]

    def write(self, iterator):
        record(self.journal, "task", working_folder=os.getcwd())
        return self.sink.write(iterator)

    def commit(self, messages):
        staged_files = set(Path(self.table).rglob("*.parquet"))
        self.sink.commit(messages)
        record(
            self.journal,
            "commit",
            message_bytes=len(pickle.dumps(messages)),
            files_written=len(set(Path(self.table).rglob("*.parquet")) - staged_files),
        )

    def abort(self, messages):
        self.sink.abort(messages)


class FailingWriter(DataSourceStreamArrowWriter):
    def __init__(self, sink, options):
        self.sink = sink
        self.journal = options["journal"]
        self.fail_task = int(options["fail_task"])
        self.fail_commit = int(options["fail_commit"])

    def write(self, iterator):
        message = self.sink.write(iterator)
        task = TaskContext.get()
        batch = int(task.getLocalProperty("streaming.sql.batchId"))
        if batch == self.fail_task and task.partitionId() == 0 and task.attemptNumber() == 0:
            record(self.journal, "failure", staged_rows=message.staged.rows)
            raise RuntimeError("the task failed after it had staged its rows")
        return message

    def commit(self, messages, batchId):
        is_replay = {"batch": batchId} in events(self.journal, "commit")
        self.sink.commit(messages, batchId)
        record(self.journal, "commit", batch=batchId)
        if batchId == self.fail_commit and not is_replay:
            raise RuntimeError(LOST_REPLY)

    def abort(self, messages, batchId):
        self.sink.abort(messages, batchId)
        record(self.journal, "abort", batch=batchId)

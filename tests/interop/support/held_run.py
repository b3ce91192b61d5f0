"""Holds an ingest still at a chosen row of its file, so that no test depends on timing.

The file has a bad row that is larger than a pipe's buffer, and the run's `--rejects` is a named
pipe. The run therefore waits at the chunk with that row until the test reads the pipe.
"""

import json
import os
from contextlib import suppress

from support.command import PATIENCE_SECONDS, Outcome

HOLDING_LINE = "x" * 200_000 + ",0\n"
# So much of the pipe is read only once the holding row's report has begun. Other reports are short.
SIGN_BYTES = 4096


def rows_of(ids):
    """A table that is partitioned by `v` gets each write in several shards."""
    return [{"id": key, "v": key % 2} for key in ids]


def csv_lines(ids):
    return "".join(f"{row['id']},{row['v']}\n" for row in rows_of(ids))


def held_csv(ids, *, hold_after):
    """A file of the columns `id` and `v`, with the row that holds a run after so many others."""
    before = csv_lines(ids[:hold_after])
    after = csv_lines(ids[hold_after:])
    return "id,v\n" + before + HOLDING_LINE + after


def send(process, ids):
    """Writes rows to a process's input, as JSON lines."""
    process.stdin.write("".join(json.dumps(row) + "\n" for row in rows_of(ids)).encode())
    process.stdin.flush()


def finish(process):
    """Closes a process's input, and waits for its end."""
    stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
    return Outcome(process.returncode, stdout, stderr.decode())


class HeldRun:
    """An ingest that has read its position, written the chunks before the bad row, and waits."""

    def __init__(self, freshlake, *args):
        path = freshlake.folder / f"rejects-{len(freshlake.started)}"
        os.mkfifo(path)
        self.pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.bytes_read = 0
        self.process = freshlake.start("ingest", *args, "--rejects", path, "--stats")
        freshlake.wait_until(lambda: self.is_held() or self.process.poll() is not None)
        assert self.process.poll() is None, finish(self.process).stderr

    def is_held(self):
        with suppress(BlockingIOError):
            self.bytes_read += len(os.read(self.pipe, SIGN_BYTES))
        return self.bytes_read >= SIGN_BYTES

    def finish(self):
        """Lets the run go on, and waits for its end."""
        os.set_blocking(self.pipe, True)
        with open(self.pipe, "rb") as rejects:
            rejects.read()
        return finish(self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()
        os.close(self.pipe)

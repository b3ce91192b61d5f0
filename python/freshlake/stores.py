"""The stores in which a writer can hold its uncommitted rows."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class LogStore:
    """Syncs each write to files in a local folder, which must be outside the table's.

    The next writer on that folder takes up the rows after a crash. Other processes can query them
    with `Table.view(store=...)`.
    """

    folder: str | os.PathLike[str]


@dataclass(frozen=True)
class RocksStore:
    """Syncs each write to RocksDB. It needs a package that is built with the feature `rocks`."""

    folder: str | os.PathLike[str]

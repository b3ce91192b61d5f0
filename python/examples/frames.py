"""Writes a pyarrow table, and reads it back before its commit with pyarrow, Polars and pandas."""

import tempfile

import polars
import pyarrow

import freshlake

frame = pyarrow.table({"id": [1, 2, 3], "status": ["open", "open", "paid"]})

with tempfile.TemporaryDirectory() as folder:
    table = freshlake.Table.create(folder, schema="id long, status string", key=["id"])
    with table.writer() as writer:
        writer.write(frame)
        view = writer.view()
        scan = view.scan(where="id > 1", columns=["id"])
        print(len(scan.to_arrow()), len(scan.to_polars()), len(scan.to_pandas()), scan.count())
        print(view.lazy().filter(polars.col("status") == "paid").collect().rows())

"""Writes some rows, and queries them before their commit. It needs no other package."""

import tempfile

import freshlake

with tempfile.TemporaryDirectory() as folder:
    table = freshlake.Table.create(folder, schema="id long, status string", key=["id"])
    with table.writer(manual_commits=True) as writer:
        writer.write([{"id": 1, "status": "open"}, {"id": 2, "status": "open"}])
        writer.write([{"id": 2, "status": "paid"}])
        print(writer.view().scan(where="id > 1").to_dicts())
        print("committed rows:", table.view().scan().count())
    print("committed rows:", table.view().scan().count())

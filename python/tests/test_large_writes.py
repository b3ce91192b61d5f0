"""A write that is too large to hold is staged, and is still all or none."""

import pyarrow as pa
import pytest

import freshlake

MEBIBYTE = bytes(1 << 20)
SCHEMA = pa.schema({"id": pa.int64(), "payload": pa.binary()})


def stream(ids):
    batches = (pa.record_batch([[key], [MEBIBYTE]], schema=SCHEMA) for key in ids)
    return pa.RecordBatchReader.from_batches(SCHEMA, batches)


def test_a_large_write_is_committed_after_the_earlier_ones_or_not_at_all(tmp_path):
    table = freshlake.Table.create(tmp_path, SCHEMA, key="id")
    with table.writer(manual_commits=True) as writer:
        writer.write([{"id": 0, "payload": b"old"}, {"id": -1}], positions={"source": (None, 2)})

        with pytest.raises(freshlake.InputError, match="id"):
            writer.write(stream([*range(70), None]), positions={"source": (2, 73)})
        assert writer.view().scan().count() == 2

        assert writer.write(stream(range(70)), positions={"source": (2, 72)}) == 70
        for view in (writer.view(), table.view()):
            assert view.scan().count() == 71
            assert view.get([{"id": 0}]).to_dicts() == [{"id": 0, "payload": MEBIBYTE}]
        assert table.positions() == {"source": 72}

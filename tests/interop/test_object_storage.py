"""Tables at `s3://` and `az://` URLs, against moto and Azurite on the loopback address."""

import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import pytest
from support.readers import assert_all_read
from werkzeug.wrappers import Response

pytest_plugins = ["support.azure_server", "support.s3_server"]


def ingest(freshlake, bucket, batch, *flags, **options):
    source = freshlake.write(f"{uuid.uuid4().hex}.jsonl", batch)
    return freshlake("ingest", bucket.table, source, *flags, **options)


def numbered(ids, value):
    return [{"id": key, "v": value} for key in ids]


def test_the_server_honours_conditional_puts(bucket):
    assert bucket.put("k", b"first", if_absent=True)
    assert not bucket.put("k", b"second", if_absent=True)
    assert bucket.get("k") == b"first"


@pytest.mark.parametrize("mode", ["primary-key", "deduplicate"])
def test_ingest_edit_compact_and_vacuum(freshlake, binary, bucket, tmp_path, mode):
    def batch(ids, value):
        return [{"id": key, "p": ["a/é", "B B%"][key % 2], "v": value} for key in ids]

    flags = ["--key", "id,p", "--partition-by", "p", "--mode", mode]
    ingest(
        freshlake, bucket, batch(range(60), 1), *flags, "--property", "delta.checkpointInterval=2"
    )
    ingest(freshlake, bucket, batch(range(30, 90), 2))
    freshlake("delete", bucket.table, "--where", "id < 10")
    freshlake("update", bucket.table, "--set", "v = 3", "--where", "id >= 80")
    expected = batch(range(10, 30), 1) + batch(range(30, 80), 2) + batch(range(80, 90), 3)
    assert freshlake.scan(bucket.table, "--version", 1, by="id") == batch(range(60), 1)
    changes = Counter(change["op"] for change in freshlake("changes", bucket.table).rows)
    assert changes == {"insert": 90, "update": 40, "delete": 10}
    assert_all_read(binary, bucket.download(tmp_path / "edited"), expected)

    freshlake("compact", bucket.table)
    freshlake("vacuum", bucket.table, "--retain", "0s", "--force")
    data = [key for key in bucket.objects() if key.startswith("t/p=") or key.endswith(".bin")]
    assert len(data) == freshlake("info", bucket.table).rows[0]["files"] == 2
    assert freshlake.scan(bucket.table, by="id") == expected
    assert_all_read(binary, bucket.download(tmp_path / "vacuumed"), expected)
    freshlake("verify", bucket.table)


def test_committers_that_race_for_one_version_all_land(freshlake, binary, bucket, tmp_path):
    """Each writer has a partition of its own, and the first three log puts are let go together."""
    flags = ["--key", "id,v", "--partition-by", "v"]
    freshlake("create", bucket.table, "--schema", "id long, v long", *flags)
    gate = threading.Barrier(3, timeout=60)

    def hold(request):
        if bucket.is_log_put(request) and request.path.endswith(f"{1:020}.json"):
            gate.wait()

    bucket.intercept = hold
    batches = [numbered(range(10 * writer, 10 * writer + 10), writer) for writer in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda batch: ingest(freshlake, bucket, batch), batches))

    assert freshlake("info", bucket.table).rows[0]["version"] == 3
    assert_all_read(binary, bucket.download(tmp_path), [row for batch in batches for row in batch])


def test_a_lost_reply_commits_once(freshlake, bucket):
    ingest(freshlake, bucket, numbered([1], 1))
    lost = []

    def lose_first_reply(request):
        if bucket.is_log_put(request) and not lost:
            lost.append(bucket.forward(request).status_code)
            return Response(status=500)
        return None

    bucket.intercept = lose_first_reply
    ingest(freshlake, bucket, numbered([2], 1))
    assert lost in ([HTTPStatus.OK], [HTTPStatus.CREATED])
    assert freshlake("info", bucket.table).rows[0]["version"] == 2
    assert freshlake.scan(bucket.table, by="id") == numbered([1, 2], 1)


@pytest.mark.parametrize("lack", ["ignored", "rejected", "disabled"])
def test_a_store_without_put_if_absent_is_refused(freshlake, s3, lack):
    """Only S3 has look-alikes that lack it."""

    def lose_condition(request):
        if request.environ.pop("HTTP_IF_NONE_MATCH", None) and lack == "rejected":
            return Response("<Error><Code>NotImplemented</Code></Error>", status=501)
        return None

    s3.intercept = lose_condition
    env = {"AWS_CONDITIONAL_PUT": "disabled"} if lack == "disabled" else {}
    assert "put-if-absent" in ingest(freshlake, s3, numbered([1], 1), code=1, env=env).stderr
    assert not [key for key in s3.objects() if "_delta_log" in key]


def test_a_commits_requests_do_not_grow_with_the_table(freshlake, bucket):
    def upsert(value):
        return bucket.requests_of(
            lambda: ingest(freshlake, bucket, [{"id": 0, "p": 0, "v": value}])
        )

    # A checkpoint at every version makes opening the table cost the same each time.
    flags = ["--key", "id,p", "--partition-by", "p", "--property", "delta.checkpointInterval=1"]
    ingest(freshlake, bucket, [{"id": 0, "p": 0, "v": 0}], *flags)
    small = upsert(1)
    ingest(freshlake, bucket, [{"id": key, "p": key % 50 + 1, "v": 0} for key in range(1, 500)])
    assert len(upsert(2)) <= len(small)


def test_a_scan_coalesces_its_ranges(freshlake, bucket):
    batch = [{f"c{column}": key * column for column in range(40)} for key in range(5000)]
    ingest(freshlake, bucket, batch)
    columns = ",".join(f"c{column}" for column in range(0, 40, 2))
    requests = bucket.requests_of(lambda: freshlake("scan", bucket.table, "--columns", columns))
    # At most the footer, the page index and one run of column chunks.
    assert 1 <= len([path for _, path in requests if path.endswith(".parquet")]) <= 3

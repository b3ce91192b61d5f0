"""Tables at `s3://` URLs, against moto's S3 server on the loopback address."""

import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError
from support.readers import assert_all_read
from werkzeug.wrappers import Response

pytest_plugins = ["support.s3_server"]


def ingest(freshlake, s3, batch, *flags, **options):
    source = freshlake.write(f"{uuid.uuid4().hex}.jsonl", batch)
    return freshlake("ingest", s3.table, source, *flags, **options)


def numbered(ids, value):
    return [{"id": key, "v": value} for key in ids]


def test_the_server_honours_conditional_puts(s3):
    place = {"Bucket": s3.bucket, "Key": "k"}
    s3.client.put_object(**place, Body=b"first", IfNoneMatch="*")
    with pytest.raises(ClientError, match="PreconditionFailed"):
        s3.client.put_object(**place, Body=b"second", IfNoneMatch="*")
    assert s3.client.get_object(**place)["Body"].read() == b"first"


@pytest.mark.parametrize("mode", ["primary-key", "deduplicate"])
def test_ingest_edit_compact_and_vacuum(freshlake, binary, s3, tmp_path, mode):
    def batch(ids, value):
        return [{"id": key, "p": ["a/é", "B B%"][key % 2], "v": value} for key in ids]

    flags = ["--key", "id,p", "--partition-by", "p", "--mode", mode]
    ingest(freshlake, s3, batch(range(60), 1), *flags, "--property", "delta.checkpointInterval=2")
    ingest(freshlake, s3, batch(range(30, 90), 2))
    freshlake("delete", s3.table, "--where", "id < 10")
    freshlake("update", s3.table, "--set", "v = 3", "--where", "id >= 80")
    expected = batch(range(10, 30), 1) + batch(range(30, 80), 2) + batch(range(80, 90), 3)
    assert freshlake.scan(s3.table, "--version", 1, by="id") == batch(range(60), 1)
    changes = Counter(change["op"] for change in freshlake("changes", s3.table).rows)
    assert changes == {"insert": 90, "update": 40, "delete": 10}
    assert_all_read(binary, s3.download(tmp_path / "edited"), expected)

    freshlake("compact", s3.table)
    freshlake("vacuum", s3.table, "--retain", "0s", "--force")
    data = [key for key in s3.objects() if key.startswith("t/p=") or key.endswith(".bin")]
    assert len(data) == freshlake("info", s3.table).rows[0]["files"] == 2
    assert freshlake.scan(s3.table, by="id") == expected
    assert_all_read(binary, s3.download(tmp_path / "vacuumed"), expected)
    freshlake("verify", s3.table)


def test_committers_that_race_for_one_version_all_land(freshlake, binary, s3, tmp_path):
    """Each writer has a partition of its own, and the first three log puts are let go together."""
    flags = ["--key", "id,v", "--partition-by", "v"]
    freshlake("create", s3.table, "--schema", "id long, v long", *flags)
    gate = threading.Barrier(3, timeout=60)

    def hold(request):
        if s3.is_log_put(request) and request.path.endswith(f"{1:020}.json"):
            gate.wait()

    s3.intercept = hold
    batches = [numbered(range(10 * writer, 10 * writer + 10), writer) for writer in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda batch: ingest(freshlake, s3, batch), batches))

    assert freshlake("info", s3.table).rows[0]["version"] == 3
    assert_all_read(binary, s3.download(tmp_path), [row for batch in batches for row in batch])


def test_a_lost_reply_commits_once(freshlake, s3):
    ingest(freshlake, s3, numbered([1], 1))
    lost = []

    def lose_first_reply(request):
        if s3.is_log_put(request) and not lost:
            lost.append(Response.from_app(s3.moto, request.environ, buffered=True).status_code)
            return Response(status=500)
        return None

    s3.intercept = lose_first_reply
    ingest(freshlake, s3, numbered([2], 1))
    assert lost == [200]
    assert freshlake("info", s3.table).rows[0]["version"] == 2
    assert freshlake.scan(s3.table, by="id") == numbered([1, 2], 1)


@pytest.mark.parametrize("lack", ["ignored", "rejected", "disabled"])
def test_a_store_without_put_if_absent_is_refused(freshlake, s3, lack):
    def lose_condition(request):
        if request.environ.pop("HTTP_IF_NONE_MATCH", None) and lack == "rejected":
            return Response("<Error><Code>NotImplemented</Code></Error>", status=501)
        return None

    s3.intercept = lose_condition
    env = {"AWS_CONDITIONAL_PUT": "disabled"} if lack == "disabled" else {}
    assert "put-if-absent" in ingest(freshlake, s3, numbered([1], 1), code=1, env=env).stderr
    assert not [key for key in s3.objects() if "_delta_log" in key]


def test_a_commits_requests_do_not_grow_with_the_table(freshlake, s3):
    def upsert(value):
        return s3.requests_of(lambda: ingest(freshlake, s3, [{"id": 0, "p": 0, "v": value}]))

    # A checkpoint at every version makes opening the table cost the same each time.
    flags = ["--key", "id,p", "--partition-by", "p", "--property", "delta.checkpointInterval=1"]
    ingest(freshlake, s3, [{"id": 0, "p": 0, "v": 0}], *flags)
    small = upsert(1)
    ingest(freshlake, s3, [{"id": key, "p": key % 50 + 1, "v": 0} for key in range(1, 500)])
    assert len(upsert(2)) <= len(small)


def test_a_scan_coalesces_its_ranges(freshlake, s3):
    batch = [{f"c{column}": key * column for column in range(40)} for key in range(5000)]
    ingest(freshlake, s3, batch)
    columns = ",".join(f"c{column}" for column in range(0, 40, 2))
    requests = s3.requests_of(lambda: freshlake("scan", s3.table, "--columns", columns))
    # At most the footer, the page index and one run of column chunks.
    assert 1 <= len([path for _, path in requests if path.endswith(".parquet")]) <= 3

"""Input files at `s3://` and `az://` URLs, against moto and Azurite on the loopback address."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from support.results import has_table, stored_ids
from support.service import follow
from werkzeug.wrappers import Response

pytest_plugins = ["support.azure_server", "support.s3_server"]


def parquet(**columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("source", "expected"),
    [("in/a.csv", [1]), ("in", [1, 2, 3]), ("in/", [1, 2, 3]), ("in/**/*.parquet", [3])],
)
def test_an_object_a_prefix_or_a_glob(freshlake, bucket, source, expected):
    bucket.put("in/a.csv", "id\n1\n")
    bucket.put("in/b.jsonl.zst", zstandard.compress(b'{"id": 2}\n'))
    bucket.put("in/more/c.parquet", parquet(id=[3]))
    bucket.put("in/_SUCCESS", "")
    bucket.put("inner/d.csv", "id\n4\n")
    freshlake("ingest", "t", bucket.url(source))
    assert stored_ids(freshlake) == expected


def test_a_prefix_gives_columns_to_a_table_in_the_same_bucket(freshlake, bucket):
    bucket.put("in/city=a%2Fb/1.parquet", parquet(id=[1]))
    freshlake("ingest", bucket.table, bucket.url("in"))
    assert freshlake.scan(bucket.table) == [{"id": 1, "city": "a/b"}]


def test_an_object_that_is_not_there_is_named(freshlake, bucket):
    refused = freshlake("ingest", "t", bucket.url("absent.csv"), "--schema", "id long", code=1)
    assert bucket.url("absent.csv") in refused.stderr
    assert not has_table(freshlake)


def test_known_objects_are_only_listed(freshlake, bucket):
    for key in range(20):
        bucket.put(f"in/{key}.csv", f"id\n{key}\n")
    freshlake("ingest", "t", bucket.url("in/"))

    bucket.put("in/new.csv", "id\n20\n")
    requests = bucket.requests_of(lambda: freshlake("ingest", "t", bucket.url("in/")))
    read = {path.partition(bucket.name)[2] for _, path in requests if path.endswith(".csv")}
    assert read == {"/in/new.csv"}
    assert stored_ids(freshlake) == list(range(21))


def test_an_object_with_another_etag_is_read_again(freshlake, bucket):
    bucket.put("in/a.csv", "id\n1\n")
    freshlake("ingest", "t", bucket.url("in"))
    bucket.put("in/a.csv", "id\n1\n2\n")
    freshlake("ingest", "t", bucket.url("in"))
    bucket.put("in/a.csv", "id\n8\n9\n")
    assert "--replaced" in freshlake("ingest", "t", bucket.url("in"), code=1).stderr
    assert stored_ids(freshlake) == [1, 2]


def test_a_followed_prefix_takes_new_objects_whole(freshlake, bucket):
    bucket.put("in/b.csv", "id\n1\n")
    service = follow(freshlake, "t", bucket.url("in"))
    service.wait_for_count(1)
    # An object never grows, so its last line needs no ending.
    bucket.put("in/a.csv", "id\n2\n3")
    service.wait_for_count(3)
    service.stop()
    assert stored_ids(freshlake) == [1, 2, 3]


def test_a_denied_source_is_not_waited_for(freshlake, bucket):
    bucket.intercept = lambda _: Response("<Error><Code>AccessDenied</Code></Error>", status=403)
    service = follow(freshlake, "t", bucket.url("in"), "--schema", "id long")
    assert "403" in service.wait(code=1).stderr

"""The `s3` fixture: moto's S3 on the loopback address, behind a server that a test controls."""

import logging
import os
import threading
import uuid

import boto3
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from support.ports import ReservedPort


class S3:
    """The server, with a record of its requests and one bucket that holds the table `t`."""

    def __init__(self):
        self.moto = create_backend_app("s3")
        self.lock = threading.Lock()
        self.requests = []
        # A test may set this, to answer in moto's place or to change a request.
        self.intercept = lambda request: None
        self.bucket = uuid.uuid4().hex
        self.table = f"s3://{self.bucket}/t"
        self.client = None
        self.port = ReservedPort()
        self.start()
        self.endpoint = f"http://127.0.0.1:{self.port.number}"

    def start(self):
        """Listens, on the same port each time."""
        self.server = make_server("127.0.0.1", self.port.number, self.serve, threaded=True)
        self.thread = threading.Thread(target=self.server.serve_forever, args=[0.02])
        self.thread.start()

    def stop(self):
        """Closes the port, so that connections are refused. The objects stay."""
        self.server.shutdown()
        self.thread.join()

    @Request.application
    def serve(self, request):
        if response := self.intercept(request):
            return response
        # moto checks a put's condition and then stores, which is atomic only one at a time.
        with self.lock:
            self.requests.append((request.method, request.path))
            return Response.from_app(self.moto, request.environ, buffered=True)

    @staticmethod
    def is_log_put(request):
        return request.method == "PUT" and "/_delta_log/0" in request.path

    def objects(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return {item["Key"] for page in pages for item in page.get("Contents", [])}

    def download(self, folder):
        """Copies every object into `folder`, and returns the path of the table there."""
        for key in self.objects():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            body = self.client.get_object(Bucket=self.bucket, Key=key)["Body"]
            (folder / key).write_bytes(body.read())
        return folder / "t"

    def requests_of(self, run):
        """The method and path of each request that is made while `run` is called."""
        self.requests.clear()
        run()
        return list(self.requests)


@pytest.fixture
def s3(monkeypatch, caplog):
    """Starts the server, and points every AWS setting of this test's processes at it."""
    caplog.set_level(logging.ERROR, "werkzeug")
    s3 = S3()
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # Without an endpoint and keys, clients would ask AWS and the instance metadata address.
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    try:
        s3.client = boto3.Session().client("s3", "us-east-1", endpoint_url=s3.endpoint)
        s3.client.create_bucket(Bucket=s3.bucket)
        yield s3
    finally:
        s3.stop()
        s3.port.close()

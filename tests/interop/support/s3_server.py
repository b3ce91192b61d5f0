"""The `s3` fixture: a bucket in moto's S3, which runs inside the test's process."""

import logging
import threading
from contextlib import closing

import boto3
import pytest
from botocore.exceptions import ClientError
from moto.server import create_backend_app
from werkzeug.wrappers import Response

from support.bucket import Bucket, replace_settings

REGION = "us-east-1"


class S3(Bucket):
    def __init__(self):
        self.moto = create_backend_app("s3")
        self.lock = threading.Lock()
        self.client = None
        super().__init__("s3")

    def settings(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def create(self):
        """Makes the bucket. The settings must be in the environment by now."""
        self.client = boto3.Session().client("s3", REGION, endpoint_url=self.endpoint)
        self.client.create_bucket(Bucket=self.name)

    def forward(self, request):
        # moto checks a put's condition and then stores, which is atomic only one at a time.
        with self.lock:
            return Response.from_app(self.moto, request.environ, buffered=True)

    def put(self, key, content, if_absent=False):
        condition = {"IfNoneMatch": "*"} if if_absent else {}
        try:
            self.client.put_object(Bucket=self.name, Key=key, Body=content, **condition)
        except ClientError as error:
            if error.response["Error"]["Code"] != "PreconditionFailed":
                raise
            return False
        return True

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def objects(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return {item["Key"] for page in pages for item in page.get("Contents", [])}


@pytest.fixture
def s3(monkeypatch, caplog):
    """An empty bucket, with every AWS setting of this test's processes pointed at it."""
    caplog.set_level(logging.ERROR, "werkzeug")
    with closing(S3()) as bucket:
        replace_settings(monkeypatch, "AWS_", bucket.settings())
        bucket.create()
        yield bucket

"""The `azure` fixture: a container in Azurite, which is Microsoft's emulator of Azure Storage."""

import base64
import hmac
import logging
import os
import subprocess
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import pytest
from werkzeug.wrappers import Response

from support.bucket import Bucket, replace_settings
from support.command import PATIENCE_SECONDS
from support.ports import ReservedPort

ACCOUNT = "freshlake"
KEY = base64.b64encode(b"a key for tests").decode()
# These describe one connection, so a server in the middle must not pass them on.
CONNECTION_HEADERS = {"connection", "keep-alive", "transfer-encoding"}


class Azurite:
    """Its blob service alone, which keeps everything in memory. `command` starts that."""

    def __init__(self, command, folder):
        self.port = ReservedPort()
        address = ["--blobHost", "127.0.0.1", "--blobPort", str(self.port.number)]
        flags = ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
        self.process = subprocess.Popen(
            [*command, *address, *flags],
            cwd=folder,
            env={**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait_until_listening(self):
        if not any("successfully listens" in line for line in self.process.stdout):
            raise RuntimeError(f"Azurite ended with status {self.process.wait()}")

    def close(self):
        self.process.kill()
        self.process.communicate()
        self.port.close()

    def send(self, method, target, body, headers):
        connection = HTTPConnection("127.0.0.1", self.port.number, timeout=PATIENCE_SECONDS)
        with closing(connection):
            connection.request(method, target, body, headers)
            reply = connection.getresponse()
            response = Response(reply.read(), reply.status)
        # The reply to a HEAD has the object's length and no body, so its own headers must win.
        for name, value in reply.getheaders():
            if name.lower() not in CONNECTION_HEADERS:
                response.headers[name] = value
        return response


def shared_access_signature():
    """The query parameters that allow any request to the account's blobs."""
    # The signature covers the account and these values, in this order. An empty one sets no limit.
    fields = {
        "sp": "rwdlc",
        "ss": "b",
        "srt": "co",
        "st": "",
        "se": "9999-01-01T00:00:00Z",
        "sip": "",
        "spr": "",
        "sv": "2019-12-12",
    }
    text = "".join(f"{value}\n" for value in [ACCOUNT, *fields.values()])
    digest = hmac.digest(base64.b64decode(KEY), text.encode(), "sha256")
    given = {name: value for name, value in fields.items() if value}
    return given | {"sig": base64.b64encode(digest)}


class Azure(Bucket):
    def __init__(self, azurite):
        self.azurite = azurite
        super().__init__("az")

    def settings(self):
        # Azurite cannot start a listing at a key, which the client allows for in this mode alone.
        return {
            "AZURE_STORAGE_USE_EMULATOR": "true",
            "AZURITE_BLOB_STORAGE_URL": self.endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": KEY,
        }

    def create(self):
        assert self.call("PUT", restype="container").status_code == HTTPStatus.CREATED

    def forward(self, request):
        target = request.environ["RAW_URI"]
        return self.azurite.send(request.method, target, request.get_data(), dict(request.headers))

    def put(self, key, content, if_absent=False):
        body = content.encode() if isinstance(content, str) else content
        condition = {"If-None-Match": "*"} if if_absent else {}
        status = self.call(
            "PUT", key, body, {"x-ms-blob-type": "BlockBlob"} | condition
        ).status_code
        assert status in (HTTPStatus.CREATED, HTTPStatus.CONFLICT)
        return status == HTTPStatus.CREATED

    def get(self, key):
        response = self.call("GET", key)
        assert response.status_code == HTTPStatus.OK
        return response.data

    def objects(self):
        listing = ElementTree.fromstring(self.call("GET", restype="container", comp="list").data)
        assert listing.findtext("NextMarker") == "", "the listing failed, or has a second page"
        return {name.text for name in listing.iterfind("Blobs/Blob/Name")}

    def call(self, method, key="", body=b"", headers=None, **query):
        """Asks Azurite itself about an object, or without a key about the container."""
        path = quote(f"/{ACCOUNT}/{self.name}/{key}".rstrip("/"))
        target = f"{path}?{urlencode(query | shared_access_signature())}"
        return self.azurite.send(method, target, body, headers or {})


@pytest.fixture(scope="session")
def azurite(azurite_command, tmp_path_factory):
    with closing(Azurite(azurite_command, tmp_path_factory.mktemp("azurite"))) as server:
        server.wait_until_listening()
        yield server


@pytest.fixture
def azure(azurite, monkeypatch, caplog):
    """An empty container, with every Azure setting of this test's processes pointed at it."""
    caplog.set_level(logging.ERROR, "werkzeug")
    with closing(Azure(azurite)) as container:
        replace_settings(monkeypatch, "AZURE_", container.settings())
        container.create()
        yield container

"""A bucket of object storage, behind a server on the loopback address that a test controls."""

import os
import threading
import uuid
from abc import ABC, abstractmethod

from werkzeug.serving import make_server
from werkzeug.wrappers import Request

from support.ports import ReservedPort


class Bucket(ABC):
    """The server, with a record of its requests and one bucket that holds the table `t`."""

    def __init__(self, scheme):
        self.scheme = scheme
        self.name = uuid.uuid4().hex
        self.table = self.url("t")
        self.requests = []
        # A test may set this, to answer in the store's place or to change a request.
        self.intercept = lambda request: None
        self.port = ReservedPort()
        self.start()
        self.endpoint = f"http://127.0.0.1:{self.port.number}"

    @abstractmethod
    def forward(self, request):
        """Lets the store carry out a request, and returns its whole response."""

    @abstractmethod
    def put(self, key, content, if_absent=False):
        """Stores text or bytes. Returns false if `if_absent` is set and the key is taken."""

    @abstractmethod
    def get(self, key):
        """The bytes of an object."""

    @abstractmethod
    def objects(self):
        """The set of all keys."""

    def start(self):
        """Listens, on the same port each time."""
        self.server = make_server("127.0.0.1", self.port.number, self.serve, threaded=True)
        self.thread = threading.Thread(target=self.server.serve_forever, args=[0.02])
        self.thread.start()

    def stop(self):
        """Closes the port, so that connections are refused. The objects stay."""
        self.server.shutdown()
        self.thread.join()

    def close(self):
        self.stop()
        self.port.close()

    @Request.application
    def serve(self, request):
        if response := self.intercept(request):
            return response
        self.requests.append((request.method, request.path))
        return self.forward(request)

    def url(self, key):
        return f"{self.scheme}://{self.name}/{key}"

    @staticmethod
    def is_log_put(request):
        return request.method == "PUT" and "/_delta_log/0" in request.path

    def download(self, folder):
        """Copies every object into `folder`, and returns the path of the table there."""
        for key in self.objects():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(self.get(key))
        return folder / "t"

    def requests_of(self, run):
        """The method and path of each request that is made while `run` is called."""
        self.requests.clear()
        run()
        return list(self.requests)


def replace_settings(monkeypatch, prefix, settings):
    """Gives this test's processes no proxy, and of the variables with `prefix` only `settings`.

    They must have an endpoint and keys. Otherwise clients would ask the real cloud, and the
    instance metadata address.
    """
    for name in list(os.environ):
        if name.startswith(prefix) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)

"""A schema registry on loopback, which answers Confluent's `GET /schemas/ids/ID`."""

import base64
import io
import json
import re
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro

SCHEMA_NOT_FOUND = 40403


class Registry:
    def __init__(self):
        # While this is set, every answer is 503.
        self.is_down = False
        # A test may set this to "user:password", which every request then needs.
        self.login = None
        self.texts = {}
        self.parsed = {}

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.registry = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.thread = threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True)
        self.thread.start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()
        self.thread.join()

    def register(self, avro_schema):
        """Adds a schema, given as the Python form of its JSON, and returns its id."""
        schema_id = len(self.texts) + 1
        self.parsed[schema_id] = fastavro.parse_schema(avro_schema)
        self.texts[schema_id] = json.dumps(avro_schema)
        return schema_id

    def encode(self, schema_id, value):
        """A message in Confluent's framing: a zero byte, the schema's id, and the Avro datum."""
        message = io.BytesIO()
        message.write(struct.pack(">BI", 0, schema_id))
        fastavro.schemaless_writer(message, self.parsed[schema_id], value)
        return message.getvalue()

    def answer(self, path, authorization):
        """The status and the body for a request."""
        if self.is_down:
            return 503, {"error_code": 503, "message": "Service Unavailable"}
        if self.login is not None and authorization != basic_authorization(self.login):
            return 401, {"error_code": 401, "message": "Unauthorized"}

        match = re.fullmatch(r"/schemas/ids/(\d+)", path)
        if match is None:
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        text = self.texts.get(int(match[1]))
        if text is None:
            return 404, {"error_code": SCHEMA_NOT_FOUND, "message": "Schema not found"}
        return 200, {"schema": text}


def basic_authorization(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, answer = self.server.registry.answer(self.path, self.headers["Authorization"])
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments):
        """Keeps the requests out of the tests' output."""

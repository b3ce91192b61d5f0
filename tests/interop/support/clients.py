"""Three Flight clients. `Adbc` and `Flight` have the same methods, so a test can run with each."""

import json
import re
from contextlib import contextmanager

import grpc
import pyarrow as pa
import pytest
from adbc_driver_flightsql import DatabaseOptions, dbapi
from pyarrow import flight

from support import flight_messages
from support.command import PATIENCE_SECONDS
from support.flight_messages import decode, encode, pack, unpack

# An error in the middle of ADBC's rows comes through Arrow's C interface, as an `OSError`.
CLIENT_ERRORS = (dbapi.Error, pa.ArrowException, OSError)


def refused(words):
    """Expects a client's call to fail with these words in the server's message."""
    return pytest.raises(CLIENT_ERRORS, match=re.escape(words))


def keyed(rows, key="id", **settings):
    """Rows that make a primary-key table when they are ingested."""
    settings = {"key": key, **settings}
    metadata = {f"freshlake.{name}": str(value) for name, value in settings.items()}
    return pa.table(rows).replace_schema_metadata(metadata)


def bearer_headers(token):
    return [] if token is None else [("authorization", f"Bearer {token}")]


class SqlClient:
    """What follows from a client's `stream`."""

    def query(self, sql, *parameters):
        with self.stream(sql, *parameters) as batches:
            return batches.read_all()

    def rows(self, sql, *parameters):
        """The result, as tuples."""
        columns = self.query(sql, *parameters).columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def value(self, sql, *parameters):
        [(value,)] = self.rows(sql, *parameters)
        return value


class Adbc(SqlClient):
    """The ADBC driver for Flight SQL, through its DB-API."""

    def __init__(self, url, token=None, authority=None):
        options = {}
        if token is not None:
            options[DatabaseOptions.AUTHORIZATION_HEADER.value] = f"Bearer {token}"
        if authority is not None:
            options[DatabaseOptions.TLS_ROOT_CERTS.value] = authority.decode()
        for call in ["FETCH", "QUERY", "UPDATE"]:
            options[DatabaseOptions[f"TIMEOUT_{call}"].value] = str(PATIENCE_SECONDS)
        self.connection = dbapi.connect(url, db_kwargs=options, autocommit=True)

    def close(self):
        self.connection.close()

    @contextmanager
    def cursor(self):
        """A cursor whose closing cannot hide the outcome of its statement."""
        cursor = self.connection.cursor()
        try:
            yield cursor
        finally:
            try:
                cursor.close()
            except dbapi.Error:
                # Closing is a call too, and fails once the server is gone. The driver has freed the
                # statement all the same, and must not free it again when the cursor is collected.
                cursor._closed = True

    @contextmanager
    def stream(self, sql, *parameters):
        """A reader of the result. Leaving the block gives up the rest."""
        with self.cursor() as cursor:
            cursor.execute(sql, parameters)
            yield cursor.fetch_record_batch()

    def write(self, sql, *parameter_rows):
        """Runs a write once for each row of parameters, or just once. Returns its count."""
        with self.cursor() as cursor:
            cursor.executemany(sql, list(parameter_rows) or None)
            return cursor.rowcount

    def ingest(self, table, rows, mode="create", schema=None):
        with self.cursor() as cursor:
            return cursor.adbc_ingest(table, rows, mode, db_schema_name=schema)

    def tables(self):
        """The schema and the name of each table, in order."""
        [catalog] = self.connection.adbc_get_objects(depth="tables").read_all().to_pylist()
        return sorted(
            (schema["db_schema_name"], table["table_name"])
            for schema in catalog["catalog_db_schemas"] or []
            for table in schema["db_schema_tables"]
        )

    def table_schema(self, table, schema=None):
        return self.connection.adbc_get_table_schema(table, db_schema_filter=schema)


class Flight(SqlClient):
    """pyarrow's Flight client, which knows nothing of SQL and is given the commands as bytes."""

    def __init__(self, url, token=None, authority=None):
        self.connection = flight.connect(url, tls_root_certs=authority)
        headers = [(name.encode(), value.encode()) for name, value in bearer_headers(token)]
        self.options = flight.FlightCallOptions(timeout=PATIENCE_SECONDS, headers=headers)

    def close(self):
        self.connection.close()

    @contextmanager
    def stream(self, sql, *parameters):
        command = pack("CommandStatementQuery", {1: sql})
        if parameters:
            unbound = pack("CommandPreparedStatementQuery", {1: self.prepare(sql)})
            handle = self.put(unbound, parameter_table([parameters]))[1]
            command = pack("CommandPreparedStatementQuery", {1: handle})

        reader = self.get(self.ticket_for(command))
        try:
            yield reader.to_reader()
        finally:
            reader.cancel()

    def write(self, sql, *parameter_rows):
        if parameter_rows:
            command = pack("CommandPreparedStatementUpdate", {1: self.prepare(sql)})
        else:
            command = pack("CommandStatementUpdate", {1: sql})
        return self.put(command, parameter_table(parameter_rows)).get(1, 0)

    def ingest(self, table, rows, mode="create", schema=None, options=None):
        command = flight_messages.ingest_command(table, mode, schema, options)
        return self.put(command, rows).get(1, 0)

    def tables(self):
        listed = self.describe("CommandGetTables", {}).to_pylist()
        return sorted((table["db_schema_name"], table["table_name"]) for table in listed)

    def table_schema(self, table, schema=None):
        listed = self.describe("CommandGetTables", {2: schema, 3: table, 5: True})
        [encoded] = listed["table_schema"].to_pylist()
        return pa.ipc.read_schema(pa.py_buffer(encoded))

    def describe(self, command_name, fields):
        """The answer to one of Flight SQL's catalog commands."""
        return self.get(self.ticket_for(pack(command_name, fields))).read_all()

    def prepare(self, sql):
        request = pack("ActionCreatePreparedStatementRequest", {1: sql})
        [result] = self.action("CreatePreparedStatement", request)
        return unpack(result)[1]

    def ticket_for(self, command):
        descriptor = flight.FlightDescriptor.for_command(command)
        [endpoint] = self.connection.get_flight_info(descriptor, self.options).endpoints
        return endpoint.ticket

    def get(self, ticket):
        return self.connection.do_get(ticket, self.options)

    def put(self, command, rows):
        """Uploads a table or a reader, and returns the fields of the answer."""
        descriptor = flight.FlightDescriptor.for_command(command)
        writer, answers = self.connection.do_put(descriptor, rows.schema, self.options)
        for batch in pa.RecordBatchReader.from_stream(rows):
            writer.write_batch(batch)
        writer.done_writing()
        answer = answers.read()
        # A refusal is raised here.
        writer.close()
        return decode(answer.to_pybytes())

    def action(self, name, body=b""):
        results = self.connection.do_action((name, body), self.options)
        return [result.body.to_pybytes() for result in results]

    def shards(self, table, schema=""):
        """The ticket of each shard of a table's log, as a dictionary."""
        body = json.dumps({"schema": schema, "table": table}).encode()
        return [json.loads(ticket) for ticket in self.action("ListShards", body)]

    def follow(self, ticket):
        return self.get(flight.Ticket(json.dumps(ticket)))


def parameter_table(rows):
    columns = zip(*rows, strict=True)
    return pa.table({f"${number}": list(values) for number, values in enumerate(columns, 1)})


class Grpc:
    """Plain gRPC, which shows the bytes and the status codes that the other clients hide."""

    def __init__(self, url, token=None):
        self.channel = grpc.insecure_channel(url.removeprefix("grpc://"))
        self.headers = bearer_headers(token)

    def close(self):
        self.channel.close()

    def call(self, method, messages):
        """Starts a call, which is an iterator of its answers. On the wire, every call streams."""
        path = f"/arrow.flight.protocol.FlightService/{method}"
        start = self.channel.stream_stream(path, encode, decode)
        return start(iter(messages), timeout=PATIENCE_SECONDS, metadata=self.headers)

    def status(self, method, *messages):
        """The code with which a call ends."""
        call = self.call(method, messages)
        try:
            list(call)
        except grpc.RpcError as error:
            return error.code()
        return call.code()

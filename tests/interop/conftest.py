"""The fixtures that any test may use. What they are built from is in `support/`."""

import os
import shutil
from pathlib import Path

import pytest
from support import clients, postgres
from support.command import REPO, Freshlake
from support.kafka import Broker, Cluster
from support.mirror import Mirror
from support.registry import Registry
from support.server import HOLDING_LOG, Server


def skip_or_fail(reason):
    """Ends a test that lacks something. CI must have everything, so there it is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def binary():
    """The path of the `freshlake` binary under test."""
    path = Path(os.environ.get("FRESHLAKE_BIN", REPO / "target/debug/freshlake")).resolve()
    if not path.is_file():
        pytest.fail(f"no binary at {path}: run `cargo xtask test`, or set FRESHLAKE_BIN")
    return path


@pytest.fixture
def freshlake(binary, tmp_path):
    """Runs the binary in the test's folder, and kills what is still running at the end."""
    runner = Freshlake(binary, tmp_path)
    yield runner
    for process in runner.started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def shared():
    """The folder of real-world data that lies beside the checkout."""
    path = REPO.parent / "shared" / "data"
    if not path.is_dir():
        skip_or_fail(f"the data folder {path} is absent")
    return path


@pytest.fixture(scope="session")
def azurite_command():
    """The command that starts Azurite's blob service."""
    installed = REPO / "target/azurite/node_modules/.bin/azurite-blob"
    script = Path(os.environ.get("FRESHLAKE_AZURITE", installed)).resolve()
    if not script.is_file():
        skip_or_fail("Azurite is absent: run `cargo xtask test`, or set FRESHLAKE_AZURITE")
    node = shutil.which(os.environ.get("FRESHLAKE_NODE", "node"))
    if node is None:
        skip_or_fail("Azurite needs Node.js: run `cargo xtask test`, or set FRESHLAKE_NODE")
    return [node, script]


@pytest.fixture(params=["s3", "azure"])
def bucket(request):
    """An empty bucket of each kind in turn. The test's file must name both servers as plugins."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def postgres_programs():
    path = postgres.programs()
    if path is None:
        skip_or_fail("PostgreSQL is absent: run `cargo xtask test`, or set FRESHLAKE_POSTGRES")
    return path


@pytest.fixture(scope="session")
def postgres_server(postgres_programs):
    """The server of all tests that neither restart it nor change its settings."""
    server = postgres.Server(postgres_programs, {"fsync": "off", "wal_writer_delay": "10ms"})
    yield server
    server.remove()


@pytest.fixture
def new_server(postgres_programs):
    """Starts a server with the settings that it is given, for this test alone."""
    started = []

    def start(**settings):
        started.append(postgres.Server(postgres_programs, {"fsync": "off", **settings}))
        return started[-1]

    yield start
    for server in started:
        server.remove()


@pytest.fixture
def database(postgres_server):
    """An empty database on the shared server."""
    made = postgres_server.create_database("source")
    yield made
    made.remove()


@pytest.fixture
def mirror(database, freshlake, tmp_path):
    """The mirror of `database`. It is killed before that is dropped."""
    return Mirror(freshlake, database, tmp_path / "lake")


@pytest.fixture
def broker(binary):
    """A Kafka broker for this test alone, or the cluster at HOST:PORT in FRESHLAKE_KAFKA."""
    program = binary.with_name("kafka-broker")
    if address := os.environ.get("FRESHLAKE_KAFKA"):
        made = Cluster(address, pytest.skip)
    elif program.is_file():
        made = Broker(program)
    else:
        pytest.fail(f"no broker at {program}: run `cargo xtask test`, or set FRESHLAKE_KAFKA")
    yield made
    made.close()


@pytest.fixture
def registry():
    """An empty schema registry."""
    made = Registry()
    yield made
    made.close()


@pytest.fixture
def listen(freshlake, monkeypatch):
    """Starts a command of the binary with `--listen`. Its clients are closed at the end."""
    # gRPC would send even a call to loopback through a proxy.
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    started = []

    def start(*args):
        started.append(Server(freshlake, *args))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def serve(listen):
    """Starts `freshlake serve` with the flags that it is given, on the test's folder `lake`."""
    return lambda *flags: listen("serve", "lake", *flags)


@pytest.fixture
def server(serve):
    """The server of an empty lake. Inserted rows stay in its log until it is stopped."""
    return serve(*HOLDING_LOG)


@pytest.fixture(params=[clients.Adbc, clients.Flight], ids=["adbc", "pyarrow"])
def driver(request):
    """Each kind of Flight SQL client in turn."""
    return request.param


@pytest.fixture
def client(server, driver):
    """Each kind of client in turn, connected to `server`."""
    return server.connect(driver)

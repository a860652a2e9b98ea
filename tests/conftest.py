"""Real servers for the whole run, and clusters of real worker processes on them."""

import os
import signal

import pytest

from infra.testservers import servers as start_servers
from tests.support.cluster import Cluster
from tests.support.collector import collecting_spans


def pytest_addoption(parser):
    parser.addoption(
        "--servers",
        choices=["embedded", "apache"],
        default="embedded",
        help="apache: Apache Kafka and Postgres, in Docker if it runs, else from Kafka's jars",
    )


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests send it to.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # The developer's own set-up must not reach the tests, nor the tests reach it.
    for name in list(os.environ):
        if name.startswith(("KERYX_", "OTEL_")):
            del os.environ[name]
    os.environ["KERYX_SCORE_SAMPLE"] = "0"  # or the judge's calls would reach every test's model


@pytest.fixture(scope="session")
def server_kind(request):
    return request.config.getoption("--servers")


@pytest.fixture(scope="session")
def servers(server_kind, tmp_path_factory):
    """A test that restarts a server must leave it running."""
    with start_servers(server_kind, tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture
def cluster(servers, tmp_path):
    """A namespace of its own, with no workers yet."""
    with Cluster(servers, tmp_path) as fresh:
        yield fresh


@pytest.fixture
def spans(cluster):
    with collecting_spans(cluster) as received:
        yield received


@pytest.fixture(scope="session")
def fleet(servers, tmp_path_factory):
    """One process for each role, shared by the tests that kill nothing."""
    with Cluster(servers, tmp_path_factory.mktemp("fleet")) as shared:
        shared.start_each("keeper", "planner", "executor", "tool", "evaluator")
        yield shared


@pytest.fixture
async def client(request):
    """Of the test's `cluster` if it has one, else of the `fleet`."""
    name = "cluster" if "cluster" in request.fixturenames else "fleet"
    async with request.getfixturevalue(name).client() as connected:
        yield connected

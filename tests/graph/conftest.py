import pytest

from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def durable_fleet(servers, tmp_path_factory):
    with Cluster(servers, tmp_path_factory.mktemp("durable")) as shared:
        shared.start_each("keeper,tool", "executor", "executor", app="tests.graph.durable:app")
        yield shared


@pytest.fixture
async def durable(durable_fleet):
    """A client of workers that have the graphs of `durable.py`."""
    async with durable_fleet.client() as connected:
        yield connected

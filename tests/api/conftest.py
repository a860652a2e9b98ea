import pytest

from tests.api.support import TOKEN, serve
from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def api(servers, tmp_path_factory):
    """A server that wants a token, and one worker for every role."""
    with Cluster(servers, tmp_path_factory.mktemp("api")) as cluster:
        worker = cluster.launch(app="tests.api.app:app", lease_seconds=60)  # none is to be lost
        served = serve(cluster, api_token=TOKEN, api_trace_url="http://127.0.0.1/t/{trace_id}")
        worker.wait_until_ready()
        with served.http:
            yield served
        assert "Traceback" not in served.process.log

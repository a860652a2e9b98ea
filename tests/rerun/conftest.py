import json

import pytest

from keryx.testing import ScriptedModel, call, say
from tests.support.cluster import Cluster
from tests.support.embeddings import embedding_server
from tests.support.script import follow_the_objective


def script(request):
    """The model `other` does the same, and then also pays."""
    if request.purpose == "memory":
        return say("Noted.")
    reply = follow_the_objective(request)
    is_done = request.purpose == "action" and not reply.calls
    if is_done and request.body["model"] == "other" and len(request.tool_results) < 3:
        return call("pay", cents=999)
    return reply


@pytest.fixture(scope="module")
def shop(servers, tmp_path_factory):
    cluster = Cluster(servers, tmp_path_factory.mktemp("shop"))
    cluster.model = ScriptedModel(script, models=("inner", "other"))
    with cluster, embedding_server() as embeddings:
        prices = json.dumps({"inner": {"input": 1, "output": 1}})
        settings = {"app": "tests.rerun.app:app", "model": "inner", "model_prices": prices}
        cluster.env |= embeddings.env
        cluster.start(score_sample=0, **settings)
        yield cluster


@pytest.fixture
async def client(shop):
    async with shop.client() as connected:
        yield connected

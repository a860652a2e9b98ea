"""Each feature through real workers and through LangGraph itself, with equal results."""

import asyncio

import pytest

from tests.graph.comparing import in_keryx, in_langgraph
from tests.graph.features import CASES, GRAPHS
from tests.graph.random_graphs import random_graph
from tests.support.cluster import Cluster
from tests.support.script import objective

CACHES = pytest.mark.parametrize("cache_bytes", [2**26, 0], ids=["cached", "uncached"])


@pytest.fixture(scope="module", params=[2**26, 0], ids=["cached", "uncached"])
def workers(request, servers, tmp_path_factory):
    with Cluster(servers, tmp_path_factory.mktemp("conformance")) as cluster:
        cluster.start_each("all", "all", app="tests.graph.features:app", cache_bytes=request.param)
        yield cluster


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.graph)
async def test_the_output_is_that_of_invoke(workers, case):
    expected = await in_langgraph(GRAPHS[case.graph], *case[1:])
    async with workers.client() as client:
        assert await in_keryx(client, *case) == expected


@CACHES
async def test_ready_made_agents_give_what_invoke_gives(cluster, client, cache_bytes):
    from tests.graph.prebuilt import graphs  # slow to import

    def approve(request):
        return {"decisions": [{"type": "approve"}] * len(request["action_requests"])}

    cluster.start(app="tests.graph.prebuilt:app", cache_bytes=cache_bytes)
    rounds = [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": "x"})], [("add", {"a": 5, "b": 6})]
    given = {"messages": [["user", objective(*rounds)]]}
    for name, graph in graphs(cluster.model.url).items():
        expected = await in_langgraph(graph, given, answer=approve)
        assert expected.output["messages"][-1]["content"].endswith("| 11")
        actual = await in_keryx(client, name, given, answer=approve)
        assert said(actual) == said(expected), name
        assert len(actual.questions) == len(expected.questions) == 2 * ("approval" in name)


def said(run):
    return [(m["type"], m["content"], m.get("tool_calls")) for m in run.output["messages"]]


@CACHES
async def test_a_random_graph_gives_what_invoke_gives(cluster, client, cache_bytes):
    cluster.start_each(
        "all", "all", app="tests.graph.random_graphs:random_graph", cache_bytes=cache_bytes
    )
    contexts = [{"seed": seed + bool(cache_bytes) * 1000} for seed in range(30)]

    actual = await asyncio.gather(*(in_keryx(client, "random_graph", {}, c) for c in contexts))

    for context, run in zip(contexts, actual, strict=True):
        assert run == await in_langgraph(random_graph, {}, context), context
    assert any(run.questions for run in actual)
    overtaken = """SELECT count(*) FROM steps a JOIN steps b USING (job_id, superstep)
        WHERE a.seq < b.seq AND a.ended_at > b.ended_at"""
    assert cluster.sql(overtaken)[0][0] > 10

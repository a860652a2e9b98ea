from tests.graph.comparing import in_keryx, in_langgraph
from tests.graph.durable import with_store

ODD = "it's 100% _\"é"
CALLS = [
    ["put", ["people", "ada"], "likes", {"text": "aaa", "n": 1}, {}],
    ["put", ["people", "ada"], "hates", {"text": "bbb", "n": 2}, {}],
    ["put", ["people", "adam"], "likes", {"text": "ab", "n": 3}, {}],
    ["put", ["odd", ODD], ODD, {"text": f"{ODD}\0"}, {}],
    ["put", ["people", "ada"], "likes", {"text": "aaaa", "n": 4}, {}],
    ["get", ["people", "ada"], "likes", {}],
    ["get", ["odd", ODD], ODD, {}],
    ["get", ["given"], "k", {}],
    ["search", ["people", "ada"], {}],
    ["search", ["people"], {"limit": 1, "offset": 1}],
    ["search", ["people"], {"filter": {"n": {"$gt": 2}}}],
    ["search", ["people"], {"query": "b", "limit": 2}],
    ["list_namespaces", None, {"prefix": ["people"]}],
    ["list_namespaces", None, {"max_depth": 1}],
    ["delete", ["people", "ada"], "hates", {}],
    ["search", ["people"], {}],
]


async def test_the_store_answers_as_langgraphs_own_and_is_shared(durable_fleet, durable):
    given = {"calls": CALLS}
    assert await in_keryx(durable, "with_store", given) == await in_langgraph(with_store(), given)
    assert durable_fleet.sql("SELECT count(*) FROM store_items") == [(4,)]

    later = await durable.run(graph="with_store", input={"calls": [CALLS[5]]})
    assert later.output["results"][0][2] == "{'text': 'aaaa', 'n': 4}"

import pytest

from keryx import KeryxError

HELLO = {"messages": [["user", "hello"]]}


def in_short(chunk):
    if chunk.mode == "messages":
        return chunk.data[0]["content"]
    return sorted(chunk.data) if chunk.mode == "updates" else chunk.data


async def test_chunks_come_while_the_step_runs_and_a_reader_can_reconnect(durable_fleet, durable):
    job = await durable.submit(graph="talking", input=HELLO, stream=True, context={"gate": "talk"})
    first = await anext(durable.stream(job))
    assert (first.mode, first.node, first.data) == ("custom", "talk", {"attempt": 1})
    durable_fleet.open_gate("talk")

    rest = [chunk async for chunk in durable.stream(job, after=first.position)]

    assert [in_short(chunk) for chunk in rest] == ["good", " ", "morning", ["talk"]]
    assert rest[0].data[1]["langgraph_node"] == "talk"
    assert "gate" not in rest[0].data[1]
    assert [chunk async for chunk in durable.stream(job)] == [first, *rest]


async def test_only_the_modes_asked_for_are_kept_and_a_subgraphs_chunks_say_so(durable):
    job = await durable.submit(graph="talking_inside", input=HELLO, stream=["custom", "updates"])
    chunks = [(c.mode, in_short(c), len(c.namespace)) async for c in durable.stream(job)]
    assert chunks == [
        ("custom", {"attempt": 1}, 1),
        ("updates", ["talk"], 1),
        ("updates", ["inner"], 0),
    ]


async def test_a_step_that_runs_again_resets_its_chunks(cluster, client):
    cluster.start_each("keeper", "executor", "executor", app="tests.graph.durable:app")
    job = await client.submit(
        graph="talking", input=HELLO, stream=["custom"], context={"gate": "g"}
    )
    await anext(client.stream(job))
    cluster.worker_with((await cluster.reaches(job, "talk"))["pid"]).kill()
    cluster.open_gate("g")

    assert [(chunk.mode, chunk.data) async for chunk in client.stream(job)] == [
        ("custom", {"attempt": 1}),
        ("reset", None),
        ("custom", {"attempt": 2}),
    ]


async def test_a_job_that_did_not_ask_has_no_stream(durable):
    result = await durable.run(graph="talking", input=HELLO)
    with pytest.raises(KeryxError, match="was not sent with"):
        await anext(durable.stream(result.id))

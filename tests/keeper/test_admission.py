import asyncio

from tests.support.cluster import eventually
from tests.support.script import steps


async def test_an_urgent_job_passes_a_flood_that_holds_every_place_and_slot(cluster, client):
    cluster.start(max_active=10, concurrency=4)
    flood = await client.submit_many([steps({"name": "a", "gate": "g"}) | {"priority": "low"}] * 40)
    by_priority = (
        "SELECT priority, count(*) FROM jobs WHERE status = 'running' GROUP BY 1 ORDER BY 1"
    )
    # First, or the normal job could be admitted with the flood and take one of its places.
    await eventually(lambda: cluster.sql(by_priority) == [(2, 9)])
    await client.submit(**steps({"name": "a", "gate": "g"}))
    running = "SELECT count(*) FROM steps WHERE state = 'running' AND seq = 1"
    await eventually(lambda: cluster.sql(running) == [(4,)])
    await eventually(lambda: cluster.sql("SELECT count(*) FROM jobs") == [(41,)])

    urgent = await client.run(**steps("a", "b", "c"), priority="high")

    assert urgent.output["done"] == ["a", "b", "c"]
    assert cluster.sql(by_priority) == [(1, 1), (2, 9)]
    cluster.open_gate("g")
    results = await asyncio.gather(*map(client.wait, flood))
    assert {result.status for result in results} == {"completed"}


async def test_places_go_by_priority_and_a_waiting_job_holds_none(cluster, client):
    cluster.start(max_active=1)
    waiting = await client.run(**steps({"name": "a", "ask": ["?"]}))
    holder = await client.submit(**steps({"name": "a", "gate": "g"}))
    await cluster.reaches(holder, "a")
    low, normal = await client.submit_many(
        [steps("a") | {"priority": p} for p in ("low", "normal")]
    )
    await eventually(lambda: cluster.sql("SELECT count(*) FROM jobs") == [(4,)])

    cluster.open_gate("g")
    await client.wait(low)

    ended = cluster.sql("SELECT id FROM jobs WHERE ended_at IS NOT NULL ORDER BY ended_at")
    assert ended == [(holder,), (normal,), (low,)]
    assert (await client.job(waiting.id)).status == "waiting"


async def test_a_threads_jobs_run_in_order_each_on_the_state_of_the_last(client):
    turns = [
        {"graph": "chat", "thread": "t", "input": {"messages": [f"turn {n}"]}} for n in range(5)
    ]
    last = await client.wait((await client.submit_many(turns))[-1])
    other = await client.run(graph="chat", thread="other", input={"messages": ["hello"]})

    assert [message["content"] for message in last.output["messages"]] == [
        text for n in range(5) for text in (f"turn {n}", f"{2 * n + 1} so far")
    ]
    assert len(other.output["messages"]) == 2


async def test_an_agent_on_a_thread_is_shown_the_earlier_turns(fleet, client):
    await client.run("My name is Ada Quill.", thread="names")
    await client.run("What is my name, again?", thread="names")

    asked = [r for r in fleet.model.requests if r.objective == "What is my name, again?"]
    assert "Ada Quill" in asked[0].text

import asyncio

from tests.support.script import objective


def release(name):
    return {"app": f"tests.graph.durable:{name}"}


async def waiting_under_the_first_release(cluster, client):
    old = cluster.start(**release("first"))
    waiting = await client.run(graph="g")
    old.terminate()
    await asyncio.to_thread(old.process.join)
    return waiting.id


async def test_a_waiting_job_resumes_after_a_compatible_edit(cluster, client):
    job = await waiting_under_the_first_release(cluster, client)
    cluster.start(**release("edited"))
    await client.resume(job, "yes")
    assert (await client.wait(job)).output == {"trail": ["old", "yes", "new"]}


async def test_an_incompatible_edit_is_named_and_the_job_can_be_retried(cluster, client):
    job = await waiting_under_the_first_release(cluster, client)
    broken = cluster.start(**release("renamed"))
    await client.resume(job, "yes")
    error = (await client.wait(job)).error
    assert error.code == "graph_changed"
    assert "node 'ask' is gone" in error.message

    broken.terminate()
    cluster.start(**release("first"))
    await asyncio.to_thread(broken.process.join)
    await client.retry(job)
    assert (await client.wait(job)).output == {"trail": ["old", "yes"]}


async def test_an_old_worker_fails_no_job_that_needs_the_new_code(cluster, client):
    cluster.start_each("keeper", "executor,tool,evaluator", **release("first"))
    cluster.start("planner,executor,tool,evaluator", **release("edited"))

    async def answered():
        waiting = await client.run(graph="g")
        await client.resume(waiting.id, "yes")
        return await client.wait(waiting.id)

    with_new_tool = objective([("repeat", {"text": "ab", "times": 2})])
    edited, added, agents = await asyncio.gather(
        asyncio.gather(*(answered() for _ in range(12))),
        asyncio.gather(*(client.run(graph="h") for _ in range(12))),
        asyncio.gather(*(client.run(with_new_tool) for _ in range(12))),
    )

    assert [result.error for result in (*edited, *added, *agents)] == [None] * 36
    assert {result.output for result in agents} == {"abab"}

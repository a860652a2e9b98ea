from collections import Counter

import pytest

from tests.support.cluster import eventually

APP = "tests.graph.durable:app"


def runs(cluster, job):
    return Counter(entry["what"] for entry in cluster.ledger(job))


async def crash_in(cluster, client, graph, node):
    cluster.start_each("keeper", "executor", "executor", app=APP)
    job = await client.submit(graph=graph)
    cluster.worker_with((await cluster.reaches(job, node))["pid"]).kill()
    cluster.open_gate("go")
    return await client.wait(job)


async def test_a_crash_inside_a_subgraph_does_not_rerun_its_finished_nodes(cluster, client):
    result = await crash_in(cluster, client, "crashing", "two")

    assert result.output["trail"][-4:] == ["one", "two", "three", "last"]
    assert runs(cluster, result.id) == {"before": 1, "one": 1, "two": 2, "three": 1, "last": 1}
    assert cluster.sql("SELECT * FROM notes") == []


@pytest.mark.parametrize(
    ("action", "calls", "left"), [("done", 1, "by hand"), ("retry", 2, "tools")]
)
async def test_an_effect_cut_off_inside_a_subgraph_waits(cluster, client, action, calls, left):
    waiting = await crash_in(cluster, client, "paying", "tools")
    [wait] = waiting.waiting
    assert (wait.reason, wait.value) == ("outcome_unknown", {"node": "outer/inner/tools"})

    await client.resume(waiting.id, {"action": action, "result": {"trail": ["by hand"]}})

    assert (await client.wait(waiting.id)).output["trail"][-2:] == [left, "last"]
    assert runs(cluster, waiting.id) == {"before": 1, "one": 1, "tools": calls, "last": 1}


async def test_an_interrupt_inside_a_subgraph_reruns_only_its_own_node(durable_fleet, durable):
    waiting = await durable.run(graph="asking")
    await durable.resume(waiting.id, "yes")

    assert (await durable.wait(waiting.id)).output["trail"][-2:] == ["yes", "last"]
    assert runs(durable_fleet, waiting.id) == {"before": 1, "one": 1, "ask": 2, "last": 1}


async def test_a_failed_subgraph_is_retried_from_the_node_that_failed(durable_fleet, durable):
    failed = await durable.run(graph="shaky")
    assert "the line dropped" in failed.error.message
    durable_fleet.open_gate("mended")
    await durable.retry(failed.id)

    assert (await durable.wait(failed.id)).status == "completed"
    assert runs(durable_fleet, failed.id) == {"before": 1, "one": 1, "shaky": 4, "last": 1}


async def test_an_answer_that_does_not_fit_its_schema_is_asked_for_again(durable):
    job = (await durable.run(graph="amount")).id
    await durable.resume(job, {"cents": "plenty"})
    assert (await durable.wait(job)).waiting[0].value == "How much?"
    await durable.resume(job, {"cents": 5})
    assert (await durable.wait(job)).output["n"] == 5


async def test_a_static_interrupt_shows_the_state_and_takes_an_update(durable):
    waiting = await durable.run(graph="stopping")
    assert waiting.waiting[0].value == {"before": ["b"], "after": [], "state": {"trail": ["a"]}}

    await durable.resume(waiting.id, {"update": {"trial": ["x"]}})
    assert "'trial'" in (await durable.wait(waiting.id)).waiting[0].value["problem"]
    await durable.resume(waiting.id, {"update": {"trail": ["edited"]}})

    assert (await durable.wait(waiting.id)).output == {"trail": ["a", "edited", "b", "c"]}


async def test_parallel_branches_run_at_once_on_different_workers(cluster, client):
    cluster.start_each("keeper", "executor", "executor", app=APP, concurrency=1)
    job = await client.submit(graph="spread")
    await eventually(lambda: len(cluster.ledger(job)) == 2)
    cluster.open_gate("both")
    assert len(set((await client.wait(job)).output["trail"])) == 2


async def test_a_graphs_own_callbacks_hear_of_its_nodes(durable_fleet, durable):
    assert runs(durable_fleet, (await durable.run(graph="heard")).id)["heard a"] == 1


async def test_a_node_that_cancels_itself_spends_its_attempts(durable):
    assert "raised CancelledError" in (await durable.run(graph="cancels_itself")).error.message

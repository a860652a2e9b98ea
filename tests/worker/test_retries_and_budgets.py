import asyncio

import httpx
import pytest

from keryx.worker.retries import may_pass
from tests.support.cluster import eventually
from tests.support.script import objective, steps


@pytest.mark.parametrize(
    ("step", "attempts", "code"),
    [
        ({"raise": "ConnectionError"}, 3, "node_error"),
        ({"raise": "ValueError"}, 1, "node_error"),
        ({"raise": "ConnectionError", "on": "tool"}, 1, "node_error"),
        ({"raise": "ValueError", "on": "stubborn"}, 5, "node_error"),
        ({"raise": "ConnectionError", "on": "stubborn"}, 1, "node_error"),
        ({"gate": "never", "on": "hurried"}, 3, "timeout"),
        ({"gate": "never", "on": "once"}, 1, "timeout"),
    ],
)
async def test_a_step_is_tried_as_often_as_its_error_deserves(fleet, client, step, attempts, code):
    result = await client.run(**steps({"name": "a", **step}))
    assert (result.error.code, len(fleet.ledger(result.id, "a"))) == (code, attempts)


@pytest.mark.parametrize("node", ["planner", "hurried"])
async def test_the_step_timeout_holds_unless_a_nodes_own_is_shorter(cluster, client, node):
    cluster.start(step_timeout=0.1, max_attempts=1)
    result = await client.run(**steps({"gate": "never", "name": "a", "on": node}))
    assert result.error.message == f"Node {node!r} did not finish within 0.1 s."


def status_error(status):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))


@pytest.mark.parametrize(
    ("error", "passes"),
    [
        (TimeoutError(), True),
        (httpx.ConnectError(""), True),
        (status_error(503), True),
        (status_error(429), True),
        (status_error(401), False),
        (FileNotFoundError(), False),
        (KeyError(), False),
    ],
)
def test_only_errors_that_may_pass_are_retried(error, passes):
    assert may_pass(error) is passes


async def test_a_waiting_retry_holds_no_slot_and_outlives_every_process(cluster, client):
    first = cluster.start(concurrency=1, retry_seconds=6)
    job = await client.submit(**steps({"name": "a", "raise": "ConnectionError", "mended_by": "g"}))
    await eventually(lambda: cluster.sql("SELECT FROM steps WHERE state = 'scheduled'"))

    assert (await client.run(**steps("b"))).status == "completed"
    assert len(cluster.ledger(job, "a")) == 1
    first.kill()
    cluster.open_gate("g")
    cluster.start()

    assert (await client.wait(job)).output["done"] == ["a"]


async def test_a_deferral_spends_no_attempt(fleet, client):
    job = await client.submit(**steps({"name": "a", "defer_until": "deferred"}))
    await fleet.reaches(job, "a", times=5)
    fleet.open_gate("deferred")

    assert (await client.wait(job)).status == "completed"
    assert {entry["attempt"] for entry in fleet.ledger(job)} == {1}


@pytest.mark.parametrize(
    ("job", "budget", "steps_taken"),
    [
        ({"graph": "loop", "input": {"n": 100}}, {"steps": 5}, 5),
        ({"graph": "map_reduce", "input": {"n": 6}}, {"steps": 5}, 0),
        ({"objective": objective([("lookup", {"name": "x"})])}, {"tokens": 10}, 1),
        (steps({"name": "a", "gate": "never"}), {"seconds": 0.5}, 0),
    ],
)
async def test_a_job_stops_at_its_budget(client, job, budget, steps_taken):
    result = await client.run(**job, budget=budget)
    assert (result.error.code, result.usage.steps) == ("budget_exceeded", steps_taken)
    assert f"budget.{next(iter(budget))}" in result.error.message


async def test_waiting_for_a_person_spends_no_time(client):
    waiting = await client.run(**steps({"name": "a", "ask": ["?"]}, "b"), budget={"seconds": 3})
    await asyncio.sleep(3.2)
    await client.resume(waiting.id, "yes")
    assert (await client.wait(waiting.id)).status == "completed"

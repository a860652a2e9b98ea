import pytest

from keryx.contracts.errors import RefusedError
from tests.support.cluster import eventually
from tests.support.script import objective, steps

OTHER_ROLES = "keeper,planner,executor,evaluator"


async def test_a_tool_caught_in_a_crash_waits_and_each_answer_does_what_it_says(cluster, client):
    _, doomed = cluster.start_each(OTHER_ROLES, "tool")
    asked = objective([("pay", {"to": "ada", "gate": "g"})])
    jobs = retried, settled, failed = [await client.submit(asked) for _ in range(3)]
    node = await client.submit(**steps({"name": "n", "on": "tool", "gate": "g"}, "after"))
    for job in jobs:
        await cluster.reaches(job, "pay ada")
    await cluster.reaches(node, "n")
    doomed.kill()
    cluster.open_gate("g")
    cluster.launch("tool")

    for job in jobs:
        [wait] = (await client.wait(job)).waiting
        assert wait.reason == "outcome_unknown"
        assert wait.value == {"tool": "pay", "arguments": {"to": "ada", "gate": "g"}}
    assert (await client.wait(node)).waiting[0].value == {"node": "tool"}
    with pytest.raises(RefusedError, match="action"):
        await client.resume(retried, True)
    await client.resume(retried, {"action": "retry"})
    await client.resume(settled, {"action": "done", "result": "the bank has it"})
    await client.resume(failed, {"action": "fail"})
    await client.resume(node, {"action": "done", "result": {"done": ["by hand"], "at": 1}})

    assert (await client.wait(retried)).output == "paid ada"
    assert (await client.wait(settled)).output == "the bank has it"
    assert (await client.wait(node)).output["done"] == ["by hand", "after"]
    failure = await client.wait(failed)
    assert failure.error.code == "outcome_unknown"
    assert [(effect.tool, effect.status) for effect in failure.effects] == [("pay", "unknown")]
    assert [len(cluster.ledger(job, "pay ada")) for job in jobs] == [2, 1, 1]


async def test_a_paused_workers_late_result_settles_the_wait(cluster, client):
    _, paused = cluster.start_each(OTHER_ROLES, "tool")
    job = await client.submit(objective([("pay", {"to": "ada", "gate": "g"})]))
    await cluster.reaches(job, "pay ada")
    paused.pause()

    assert (await client.wait(job)).waiting[0].reason == "outcome_unknown"
    with pytest.raises(RefusedError, match="may still be running"):
        await client.resume(job, {"action": "retry"})
    paused.resume()
    cluster.open_gate("g")

    assert (await cluster.topic("results").first(job, status="completed"))["output"] == "paid ada"
    assert len(cluster.ledger(job, "pay ada")) == 1


async def test_a_sync_tool_that_times_out_waits_until_its_late_result_comes(fleet, client):
    waiting = await client.run(objective([("pay_quickly", {"to": "ada", "gate": "late"})]))
    assert waiting.waiting[0].reason == "outcome_unknown"
    with pytest.raises(RefusedError, match="may still be running"):
        await client.resume(waiting.id, {"action": "retry"})

    fleet.open_gate("late")

    done = await fleet.topic("results").first(waiting.id, status="completed")
    assert (done["output"], done["sequence"]) == ("paid ada", 2)
    assert len(fleet.ledger(waiting.id, "pay ada")) == 1


async def test_force_retries_a_call_that_may_be_alive_and_its_late_result_is_dropped(fleet, client):
    waiting = await client.run(objective([("pay_quickly", {"to": "ada", "gate": "forced"})]))
    await client.resume(waiting.id, {"action": "retry"}, force=True)
    await fleet.reaches(waiting.id, "pay ada", times=2)
    fleet.open_gate("forced")

    await fleet.topic("results").first(waiting.id, status="completed")
    await fleet.reaches(waiting.id, "paid ada", times=2)
    assert [e.type async for e in client.events(waiting.id)].count("tool_result") == 1


async def test_an_async_tool_that_times_out_is_stopped_and_can_be_retried(fleet, client):
    waiting = await client.run(objective([("wire", {"to": "ada", "gate": "wire"})]))
    assert waiting.waiting[0].reason == "outcome_unknown"
    fleet.open_gate("wire")
    await client.resume(waiting.id, {"action": "retry"})
    assert (await client.wait(waiting.id)).output == "wired ada"


async def test_distinct_calls_have_distinct_keys_and_a_retry_keeps_its_key(fleet, client):
    twice = [("lookup", {"name": "x"}), ("lookup", {"name": "x"})]
    result = await client.run(objective(twice, [("flaky", {"failures": 2})]))

    assert result.output == "found x | found x | got through"
    retries = fleet.ledger(result.id, "flaky")
    assert [entry["attempt"] for entry in retries] == [1, 2, 3]
    assert len({entry["key"] for entry in retries}) == 1
    assert len({entry["key"] for entry in fleet.ledger(result.id)}) == 3


async def test_a_replan_cannot_pay_twice_and_the_failed_result_lists_the_effects(fleet, client):
    result = await client.run(objective([("pay", {"to": "ada"})], score=0))
    while result.status == "waiting":
        assert [wait.reason for wait in result.waiting] == ["approval"]
        await client.reject(result.id)
        result = await client.wait(result.id)

    assert result.status == "failed"
    assert [effect.status for effect in result.effects] == ["completed"] + ["rejected"] * 4
    assert len(fleet.ledger(result.id, "pay ada")) == 1


async def test_a_failing_job_lets_an_effect_in_flight_finish(fleet, client):
    effect = {"name": "effect", "on": "tool", "gate": "in-flight"}
    broken = {"name": "broken", "raise": "ValueError", "gate": "break", "mended_by": "mend"}
    job = await client.submit(**steps([effect, broken]))
    await fleet.reaches(job, "effect")
    fleet.open_gate("break")
    await eventually(lambda: fleet.sql("SELECT FROM jobs WHERE id = %s AND error IS NOT NULL", job))
    assert await client.result(job) is None

    fleet.open_gate("in-flight")
    assert [effect.status for effect in (await client.wait(job)).effects] == ["completed"]

    fleet.open_gate("mend")
    await client.retry(job)
    assert (await client.wait(job)).output["done"] == ["effect", "broken"]
    assert len(fleet.ledger(job, "effect")) == 1


async def test_retrying_a_job_that_was_cancelled_in_an_effect_asks_first(fleet, client):
    job = await client.submit(**steps({"name": "effect", "on": "tool", "gate": "never"}))
    await fleet.reaches(job, "effect")
    await client.cancel(job)
    assert [effect.status for effect in (await client.wait(job)).effects] == ["unknown"]

    await client.retry(job)
    assert [wait.reason for wait in (await client.wait(job)).waiting] == ["outcome_unknown"]


async def test_cancel_and_retry_do_not_hide_that_the_first_call_is_alive(fleet, client):
    job = await client.submit(objective([("pay", {"to": "ada", "gate": "hanging"})]))
    await fleet.reaches(job, "pay ada")
    await client.cancel(job)
    await fleet.topic("results").first(job, status="cancelled")
    await client.retry(job)

    with pytest.raises(RefusedError, match="may still be running"):
        await client.resume(job, {"action": "retry"})
    fleet.open_gate("hanging")
    alive = "SELECT FROM steps WHERE job_id = %s AND state = 'unknown' AND token IS NOT NULL"
    await eventually(lambda: not fleet.sql(alive, job))


async def test_a_call_left_running_for_its_late_result_is_stopped_by_a_cancel(fleet, client):
    waiting = await client.run(objective([("two_part", {"gate": "never"})]))
    await client.cancel(waiting.id)

    await fleet.reaches(waiting.id, "first part over")
    assert fleet.ledger(waiting.id, "second part") == []


async def test_a_reducers_error_does_not_repeat_the_effect_before_it(fleet, client):
    result = await client.run(graph="unmergeable")
    assert (result.error.code, len(fleet.ledger(result.id))) == ("invalid_state", 1)
    assert [effect.status for effect in result.effects] == ["completed"]


async def test_a_late_result_for_one_of_two_waits_publishes_the_other_alone(fleet, client):
    calls = [("pay_quickly", {"to": "ada", "gate": "one-of-two"}), ("refund", {"to": "bob"})]
    waiting = await client.run(objective(calls))
    assert len(waiting.waiting) == 2
    fleet.open_gate("one-of-two")

    later = await fleet.topic("results").first(waiting.id, sequence=2)
    assert [wait["reason"] for wait in later["waiting"]] == ["approval"]

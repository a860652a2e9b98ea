import asyncio
import base64
import json

import pytest

from keryx.contracts.errors import NotFoundError, RefusedError, UsageError
from tests.support.cluster import PATIENCE, eventually
from tests.support.script import steps


async def letter_holding(cluster, payload):
    encoded = payload and base64.b64encode(payload).decode()
    return await cluster.topic("dlq").first(kind="rejected_message", payload_base64=encoded)


async def test_bad_messages_are_dead_lettered_with_their_cause_and_the_next_one_runs(fleet):
    bad = {
        b"hello": ("not_json", "not JSON"),
        None: ("empty", "null"),
        b'{"id": "typed", "objective": 7, "metadata": {"a": 1}}': ("invalid", "objective"),
        b'\x00\x00\x00\x00\x2a{"id": "framed"}': ("schema_registry_framing", "Schema Registry"),
        b"\xff\xfe{\x00}\x00": ("not_json", "not JSON"),
    }
    fleet.produce(*bad, {"id": "good", **steps("a")}, headers={"traceparent": b"\xff junk"})

    assert (await fleet.topic("results").first("good"))["status"] == "completed"
    for payload, (code, cause) in bad.items():
        reason = (await letter_holding(fleet, payload))["reason"]
        assert reason["code"] == code
        assert cause in reason["message"]
    told = await fleet.topic("results").first("typed")
    assert (told["status"], told["error"]["code"]) == ("failed", "invalid")
    assert told["metadata"] == {"a": 1}


async def test_a_message_that_is_too_large_gets_a_failed_result(fleet):
    fleet.produce({"objective": "x" * 1_500_000, "id": "large"})
    assert (await fleet.topic("results").first("large"))["error"]["code"] == "too_large"
    assert (await fleet.topic("dlq").first("large"))["payload_truncated"]


async def test_an_unknown_agent_fails_and_says_what_there_is(fleet):
    sent = {"id": "stranger", "agent": "suport", "objective": "Hello"}
    fleet.produce(sent, {"id": "next", **steps("a")})

    assert (await fleet.topic("results").first("next"))["status"] == "completed"
    error = (await fleet.topic("results").first("stranger"))["error"]
    assert error["code"] == "unknown_agent"
    assert "'suport'" in error["message"]
    assert "agent default" in error["message"]
    letter = await fleet.topic("dlq").first("stranger")
    assert json.loads(base64.b64decode(letter["payload_base64"])) == sent


async def test_a_job_waits_for_a_pool_that_is_scaled_to_zero(cluster, client):
    _, executor = cluster.start_each("keeper", "executor", app="", unknown_grace_seconds=0)
    executor.kill()
    job = await client.submit("Anything")
    await eventually(lambda: client.jobs(status="running"))
    stranger = await client.run("Anything", agent="nobody")

    assert stranger.error.code == "unknown_agent"
    assert (await client.job(job)).status == "running"


async def test_a_client_can_ask_about_a_job_as_soon_as_it_has_sent_it(cluster, monkeypatch):
    monkeypatch.setenv("KERYX_CONNECT_SECONDS", str(PATIENCE))
    async with cluster.client() as client:
        ids = [await client.submit("Anything") for _ in range(3)]

        async def events(id):
            return [event async for event in client.events(id)]

        asked = [client.job(ids[0]), events(ids[1]), client.retry(ids[2]), client.job("unsent")]
        replies = asyncio.gather(*asked, return_exceptions=True)
        await asyncio.to_thread(cluster.start, "keeper")
        job, recorded, retried, unsent = await replies

    assert (job.id, recorded) == (ids[0], [])
    assert "neither failed nor been cancelled" in str(retried)
    assert isinstance(unsent, NotFoundError)


async def test_the_same_id_is_a_repeat_or_a_dead_letter_and_never_a_second_result(fleet, client):
    job = {"id": "once", **steps("a")}
    same = {"priority": "normal", "thread": None, **steps("a"), "task_id": "once"}
    fleet.produce(job, same, job | steps("b"), {"id": "once", "objective": 1})
    fleet.produce({"id": "after-once", **steps("a")})

    await fleet.topic("results").first("after-once")
    await eventually(lambda: len(fleet.topic("dlq").values("once")) == 2)
    codes = [letter["reason"]["code"] for letter in fleet.topic("dlq").values("once")]
    assert codes == ["id_conflict", "invalid"]
    assert (await client.wait("once")).sequence == 1
    assert [entry["what"] for entry in fleet.ledger("once")] == ["a", "a done"]
    with pytest.raises(RefusedError, match="already used"):
        await client.submit(id="once", **steps("b"))


async def test_a_rejected_message_is_redriven_once_it_is_corrected(fleet, client):
    fleet.produce({"id": "mended", "priority": "urgent", **steps("a")})
    letter_id = (await fleet.topic("dlq").first("mended"))["letter_id"]
    with pytest.raises(UsageError, match="priority"):
        await client.redrive(letter_id)

    await client.redrive(letter_id, json.dumps({"id": "mended", **steps("a")}).encode())

    assert (await fleet.topic("results").first("mended", status="completed"))["sequence"] == 2
    assert letter_id not in [letter.letter_id for letter in await client.dead_letters()]


async def test_redriving_a_failed_job_runs_it_on_from_the_failed_step(fleet, client):
    broken = {"name": "b", "raise": "ValueError", "mended_by": "redriven"}
    failed = await client.run(**steps("a", broken))
    letter_id = (await fleet.topic("dlq").first(failed.id))["letter_id"]
    fleet.open_gate("redriven")

    await client.redrive(letter_id)

    assert (await client.wait(failed.id)).output["done"] == ["a", "b"]
    assert len(fleet.ledger(failed.id, "a")) == 1
    with pytest.raises(RefusedError, match="already redriven"):
        await client.redrive(letter_id)


async def test_messages_that_the_embedded_broker_dropped_are_reported(cluster, server_kind):
    if server_kind != "embedded":
        pytest.skip("only the embedded broker drops messages")
    cluster.produce(*({"id": f"j{n}", "objective": "x" * 500_000} for n in range(20)))
    keeper = cluster.start("keeper")

    letter = await cluster.topic("dlq").first()
    assert letter["reason"]["code"] == "messages_lost"
    lost = int(letter["reason"]["message"].split()[0])
    await eventually(lambda: cluster.sql("SELECT count(*) FROM jobs") == [(20 - lost,)])
    assert "ERROR" in keeper.log

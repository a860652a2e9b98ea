import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from keryx.contracts.errors import NotFoundError, RefusedError
from tests.support.cluster import eventually
from tests.support.script import objective, steps


async def test_an_answer_on_the_topic_settles_one_wait_once(fleet, client):
    fleet.produce({"id": "twice", **steps({"name": "a", "ask": ["first?", "second?"]})})
    results = fleet.topic("results")
    [wait] = (await results.first("twice", sequence=1))["waiting"]
    assert (wait["reason"], wait["value"]) == ("interrupt", "first?")

    answer = {"type": "resume", "id": "twice", "wait_id": wait["wait_id"], "by": "ada"}
    fleet.produce(answer | {"value": {"a": 1, "b": 2}, "note": "sure"})
    [second] = (await results.first("twice", sequence=2))["waiting"]
    fleet.produce(answer | {"value": {"b": 2, "a": 1}}, answer | {"value": "changed my mind"})

    letter = await fleet.topic("dlq").first("twice")
    assert letter["reason"]["code"] == "already_settled"
    assert [w.value for w in (await client.wait("twice")).waiting] == ["second?"]
    fleet.produce(answer | {"wait_id": second["wait_id"], "value": None})
    assert (await results.first("twice", sequence=3))["output"]["done"] == [
        [{"a": 1, "b": 2}, None]
    ]
    assert len(fleet.topic("dlq").values("twice")) == 1
    first, _ = (await client.job("twice")).decisions
    assert (first.by, first.note, first.value) == ("ada", "sure", {"a": 1, "b": 2})


async def test_two_approvals_in_one_message_each_reach_their_own_call(fleet, client):
    waiting = await client.run(objective([("refund", {"to": "ada"}), ("refund", {"to": "bob"})]))
    waits = {wait.value["arguments"]["to"]: wait.wait_id for wait in waiting.waiting}
    assert list(waits) == ["ada", "bob"]
    with pytest.raises(RefusedError, match="2 open waits"):
        await client.approve(waiting.id)
    with pytest.raises(RefusedError, match="true or false"):
        await client.resume(waiting.id, "yes", wait_id=waits["bob"])

    await client.approve(waiting.id, wait_id=waits["bob"])
    assert [wait.wait_id for wait in (await client.wait(waiting.id)).waiting] == [waits["ada"]]
    await client.reject(waiting.id, note="Not this one.")

    refusal, payment = (await client.wait(waiting.id)).output.split(" | ")
    assert "Not this one." in refusal
    assert payment == "paid bob"
    assert [entry["what"] for entry in fleet.ledger(waiting.id)] == ["pay bob", "paid bob"]


async def test_cancel_stops_a_running_step_and_retry_goes_on_from_it(fleet, client):
    job = await client.submit(**steps("a", {"name": "b", "gate": "cancelled"}, "c"))
    await fleet.reaches(job, "b")

    fleet.produce({"type": "cancel", "id": job, "by": "ada"})
    await fleet.reaches(job, "b stopped")
    assert (await fleet.topic("results").first(job))["status"] == "cancelled"

    fleet.open_gate("cancelled")
    fleet.produce({"type": "retry", "id": job})
    done = await fleet.topic("results").first(job, sequence=2)
    assert done["output"]["done"] == ["a", "b", "c"]
    assert len(fleet.ledger(job, "a")) == 1
    assert [decision.type for decision in (await client.job(job)).decisions] == ["cancel", "retry"]


async def test_a_cancel_that_overtakes_its_job_is_kept_for_it(fleet, client):
    assert await client.cancel("overtaken") is False
    assert (await client.run(id="overtaken", **steps("a"))).status == "cancelled"
    assert fleet.ledger("overtaken") == []


async def test_cancel_closes_a_wait(client):
    waiting = await client.run(**steps({"name": "a", "ask": ["?"]}))
    await client.cancel(waiting.id)
    with pytest.raises(RefusedError, match="already settled"):
        await client.resume(waiting.id, "late", wait_id=waiting.waiting[0].wait_id)


async def test_a_decision_that_does_not_fit_is_refused_with_the_reason(client):
    done = await client.run(**steps("a"))
    with pytest.raises(RefusedError, match="already ended"):
        await client.cancel(done.id)
    with pytest.raises(RefusedError, match="nothing to retry"):
        await client.retry(done.id)
    with pytest.raises(RefusedError, match="not waiting"):
        await client.approve(done.id)
    with pytest.raises(NotFoundError):
        await client.retry("nobody")


async def test_an_expired_approval_is_a_rejection(fleet, client):
    job = await client.submit(objective([("refund", {"to": "ada"})]), wait_seconds=0.2)
    done = await fleet.topic("results").first(job, status="completed")
    assert "expired" in done["output"]
    assert fleet.ledger(job) == []


async def test_any_other_expired_wait_fails_the_job(fleet, client):
    job = await client.submit(**steps({"name": "a", "ask": ["?"]}), wait_seconds=0.2)
    failed = await fleet.topic("results").first(job, status="failed")
    assert failed["error"]["code"] == "wait_expired"


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.calls.append((body, self.headers["x-keryx-signature"]))
            self.send_response(500 if len(server.calls) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


async def test_the_webhook_is_told_of_a_wait_until_it_listens(cluster, client, webhook):
    url = f"http://127.0.0.1:{webhook.server_port}/private-path"
    worker = cluster.start(wait_webhook=url, wait_webhook_secret="open sesame")
    waiting = await client.run(**steps({"name": "a", "ask": ["May I?"]}))

    await eventually(lambda: len(webhook.calls) == 2)
    body, signature = webhook.calls[1]
    assert json.loads(body)["id"] == waiting.id
    assert json.loads(body)["wait"] == waiting.waiting[0].model_dump()
    assert signature == "sha256=" + hmac.new(b"open sesame", body, hashlib.sha256).hexdigest()
    assert "private-path" not in worker.log

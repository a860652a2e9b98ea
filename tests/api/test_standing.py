"""Why a job is stuck."""

import json
import re

import pytest

from keryx.api.standing import Facts, explain, standing_of
from keryx.contracts.messages import Wait
from keryx.contracts.views import Offer, WorkerView
from keryx.settings import Settings
from keryx.store.database import Database
from keryx.testing import http_error
from tests.support.cluster import eventually
from tests.support.script import steps


def worker(id, *roles, targets=("agent:a",)):
    claims = {"claims_from_kafka": 0, "claims_from_postgres": 0}
    return WorkerView(id=id, roles=roles, targets=targets, alive=True, **claims)


KEEPER, TOOLS = worker("k", "keeper"), worker("w", "tool")
OFFER = Offer(target="agent:a", entry_role="tool", roles=["tool"], max_active=None)
JOB = {"target": "agent:a", "status": "running", "error": None, "blocker": None, "age": 9}
STEP = {"index": 3, "node": "pay", "role": "tool", "state": "ready", "worker": "w", "alike": 1}
STEP |= {"seconds": 0, "is_left_to_others": False, "is_early": False, "due_at": None}
STEP |= {"last_attempt": None, "error": None}
QUEUED = {"status": "queued", "running": 0, "ahead": 0}
PUT_OFF = json.dumps({"type": "step_end", "outcome": "defer", "detail": {"reason": "Not yet"}})


def said(*open_steps, job=None, waits=(), workers=(KEEPER, TOOLS), offers=(OFFER,)):
    asked = [Wait(wait_id="1", reason=reason, value=value) for reason, value in waits]
    facts = Facts(JOB | (job or {}), [STEP | step for step in open_steps], asked, workers, offers)
    return explain(facts).sentence


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (said(job=QUEUED, offers=()), "Queued, but no worker offers the agent a."),
        (said(job=QUEUED), "Queued, and about to start."),
        (said({}), "About to run step 3 (pay)."),
        (
            said({"seconds": 300}),
            "Waiting for a free slot on 1 tool worker: step 3 (pay) has been ready for 5 min.",
        ),
        (
            said({}, workers=[KEEPER, worker("w", "tool", targets=())]),
            "No live tool worker has the agent a, so step 3 (pay) cannot run.",
        ),
        (said({"is_left_to_others": True}), "on a version of the agent a that no live tool worker"),
        (said({"state": "suspect"}), "waits for its turn to run alone."),
        (
            said({"state": "running", "seconds": 7, "alike": 3}),
            "Running step 3 (pay) and 2 more, on w for 7 s.",
        ),
        (said({"state": "running", "worker": "gone"}), "Worker gone stopped answering"),
        (
            said({"state": "running"}, workers=[]),
            "No keeper is running, so nothing will rescue step 3 (pay) from its lost worker.",
        ),
        (said({"state": "scheduled"}, workers=[TOOLS]), "nothing will wake step 3 (pay)."),
        (
            said({"state": "scheduled", "is_early": True, "seconds": 9, "last_attempt": PUT_OFF}),
            "Put off at step 3 (pay) for another 9 s: Not yet.",
        ),
        (
            said({"state": "running"}, job={"error": {"message": "It broke."}}),
            "Failing, once its calls in flight have ended: It broke.",
        ),
        (
            said({"state": "running"}, waits=[("outcome_unknown", {"tool": "pay"}), ("guard", {})]),
            "Waiting for a person to say whether pay took effect, and on 1 more question.",
        ),
        (said(waits=[("interrupt", "Colour?")]), "Waiting for a person to answer its question."),
        (said(waits=[("guard", {"detector": "Loop"})]), "to let it go on past a finding of Loop."),
        (
            said({"state": "running"}, {"role": "gpu"}, waits=[("interrupt", None)]),
            "No live worker has the role gpu, so step 3 (pay) cannot run.",
        ),
    ],
)
def test_the_sentence_gives_the_reason_that_most_needs_somebody(sentence, expected):
    assert expected in sentence


async def test_a_real_job_says_what_it_lacks_and_what_it_sits_out(cluster, client):
    servers = cluster.servers
    database = Database(Settings(database_url=servers.database_url, namespace=cluster.namespace))

    async def stands(id, code):
        async def found():
            return (standing := await standing_of(database, id)).code == code and standing

        await eventually(lambda: cluster.sql("SELECT 1 FROM jobs WHERE id = %s", id), id)
        return await eventually(found, code)

    cluster.model._script = lambda request: http_error(429, "Slow down", retry_after=600)
    only = cluster.start("keeper,planner,executor", retry_seconds=500, lease_seconds=30)
    needs_tool = await client.submit(**steps("a", {"name": "b", "on": "tool"}), thread="t")
    behind = await client.submit(**steps("a"), thread="t")
    flaky = await client.submit(**steps({"name": "a", "raise": "ConnectionError"}))
    limited = await client.submit("Anything")

    assert (await stands(needs_tool, "no_worker")).sentence == (
        "No live worker has the role tool, so step 2 (tool) cannot run."
    )
    retrying = await stands(flaky, "retrying")
    assert retrying.sentence.endswith("after: Node 'executor' raised ConnectionError: it broke.")
    assert retrying.until == (await client.job(flaky)).steps[0].due_at
    sentence = (await stands(limited, "rate_limited")).sentence
    assert re.fullmatch(
        r"Rate-limited at step 1 .planner. for another \d+ min: Slow down.", sentence
    )
    await stands(behind, "thread")
    only.terminate()
    assert (await stands(behind, "no_keeper")).needs == "operator"
    await database.close()

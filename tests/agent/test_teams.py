import json

import pytest

from keryx import KeryxError
from tests.support.cluster import Cluster, eventually
from tests.support.script import objective

APP = "tests.agent.team_app:app"


@pytest.fixture(scope="module")
def team(servers, tmp_path_factory):
    with Cluster(servers, tmp_path_factory.mktemp("team")) as cluster:
        cluster.start_each("keeper,planner,evaluator", "executor,tool", app=APP)
        yield cluster


@pytest.fixture
async def boss(team):
    async with team.client() as connected:
        yield connected


def errand(tool, to="worker", score=1.0, /, **arguments):
    return f"delegate_to_{to}", {"task": objective([(tool, arguments)], score=score)}


async def children(cluster, job, count):
    def found():
        rows = cluster.sql("SELECT id FROM jobs WHERE parent_id = %s ORDER BY parent_seq", job)
        return len(rows) == count and [id for (id,) in rows]

    return await eventually(found, "its children")


async def test_tasks_run_at_once_as_children_in_the_same_trace_and_usage(team, boss):
    tasks = [errand("lookup", name=name, gate="together") for name in "ab"]
    job = await boss.submit(objective(tasks), agent="boss")
    ids = await children(team, job, 2)
    for child, name in zip(ids, "ab", strict=True):
        await team.reaches(child, f"lookup {name}")
    team.open_gate("together")

    result, ended = await boss.wait(job), [await boss.wait(child) for child in ids]

    assert result.output == "found a | found b"
    assert {(child.parent, child.trace_id) for child in ended} == {(job, result.trace_id)}
    assert result.usage.steps == 6 + sum(child.usage.steps for child in ended)
    assert [e.child_id async for e in boss.events(job) if e.type == "agent_delegate"] in (
        ids,
        ids[::-1],
    )
    by_clerk = [r for r in team.model.requests if "Your role: Clerk" in r.text]
    assert {request.body["model"] for request in by_clerk} == {"small"}


async def test_langchain_tools_and_plain_functions_are_tools(boss):
    calls = [("shout", {"text": "Hi"}), ("whisper", {"text": "Hi"}), ("shout", {})]
    said = (await boss.run(objective(calls), agent="worker")).output
    assert said.startswith("HI | hi | ")
    assert "text" in said.removeprefix("HI | hi | ")


async def test_an_output_model_gives_json_or_fails_the_job(boss):
    fitting = objective([("repeat", {"text": '{"count": "3", "extra": 1}'})])
    assert (await boss.run(fitting, agent="counter")).output == {"count": 3}
    handed_on = await boss.run(
        objective([("delegate_to_counter", {"task": fitting})]), agent="boss"
    )
    assert json.loads(handed_on.output) == {"count": 3}
    misfit = await boss.run(objective([("repeat", {"text": "three"})]), agent="counter")
    assert misfit.error.code == "malformed_output"


async def test_a_task_cannot_go_back_to_an_agent_that_waits_for_it(boss):
    result = await boss.run(
        objective([errand("delegate_to_boss", task="You do it.")]), agent="boss"
    )
    assert "boss -> worker -> boss" in result.output


async def test_children_spend_the_roots_budget(boss):
    task = objective([errand("repeat", text="a"), errand("repeat", text="b")])
    whole = await boss.run(task, agent="boss")
    short = await boss.run(task, agent="boss", budget={"steps": 8})  # enough for any one job
    assert (whole.status, whole.usage.steps) == ("completed", 16)
    assert short.error.code == "budget_exceeded"


async def test_cancel_reaches_children_and_retry_goes_on(team, boss):
    job = await boss.submit(objective([errand("lookup", name="a", gate="later")]), agent="boss")
    [child] = await children(team, job, 1)
    await team.reaches(child, "lookup a")

    await boss.cancel(job)

    assert (await boss.result(child)).status == "cancelled"
    with pytest.raises(KeryxError, match="delegated by another"):
        await boss.retry(child)
    team.open_gate("later")
    await boss.retry(job)
    assert (await boss.wait(job)).output == "found a"
    await boss.delete(job)
    assert team.sql("SELECT id FROM jobs WHERE id = %s", child) == []


async def test_a_childs_wait_is_shown_and_answered_on_the_root(boss):
    waiting = await boss.run(objective([errand("refund", to="ada")]), agent="boss")
    assert waiting.waiting[0].value["tool"] == "refund"
    await boss.approve(waiting.id)
    assert (await boss.wait(waiting.id)).output == "paid ada"


@pytest.mark.parametrize("to", ["bo", "sftp://acme:hunter22@bank.example/in"])
async def test_a_failed_child_reports_its_effects_and_another_cannot_repeat_them(team, boss, to):
    rounds = [errand("pay", "worker", 0.0, to=to)], [errand("pay", to=to)]
    waiting = await boss.run(objective(*rounds), agent="boss")
    assert [wait.reason for wait in waiting.waiting] == ["approval"]
    await boss.reject(waiting.id)

    assert "completed: pay" in (await boss.wait(waiting.id)).output
    paid = [len(team.ledger(child, f"paid {to}")) for child in await children(team, waiting.id, 2)]
    assert paid == [1, 0]


async def test_a_family_outlives_every_process(cluster, client):
    first = cluster.start(app=APP)
    job = await client.submit(objective([errand("lookup", name="a", gate="g")]), agent="boss")
    [child] = await children(cluster, job, 1)
    await cluster.reaches(child, "lookup a")
    first.kill()
    cluster.open_gate("g")
    cluster.start(app=APP)

    assert (await client.wait(job)).output == "found a"
    assert await children(cluster, job, 1) == [child]

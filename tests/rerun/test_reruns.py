"""Forks and replays of agents and graphs, on one worker."""

import pytest

from keryx.contracts.errors import NotFoundError, RefusedError, UsageError
from tests.rerun.support import forked, live_calls, parting, ran, replayed
from tests.support.cluster import eventually
from tests.support.script import objective

PRICE_THEN_PAY = objective([("price", {"item": "tea"})], [("pay", {"cents": 5})])
SEND = {"messages": [["user", objective([("send", {"text": "hi"})])]]}

# Agents


async def test_a_replay_asks_no_model_and_repeats_no_effect(shop, client):
    calls = [("price", {"item": "tea"}), ("whoami", {}), ("refund", {"cents": 5})]
    id = (await client.run(objective(calls), agent="clerk", metadata={"reply_to": "ann"})).id
    await client.approve(id)
    source = await client.wait(id)

    replay = await replayed(client, source, live_model=False)

    assert (replay.status, replay.output) == ("completed", source.output)
    assert (replay.usage.input_tokens, replay.usage.usd, live_calls(shop, replay)) == (0, 0, [])
    assert replay.metadata == {"replay_of": id}
    assert ran(shop, replay) == ["price tea"]
    assert shop.ledger(replay.id)[0]["key"] == shop.ledger(id, "price tea")[0]["key"]
    marked = [e.type for e in [e async for e in client.events(replay.id)] if e.replayed]
    assert sorted(marked) == ["llm_response"] * 4 + ["tool_result"]
    assert (await client.job(replay.id)).rerun.source == id
    assert await parting(client, id, replay.id) is None

    again = await replayed(client, replay, live_model=False)
    assert again.output == source.output
    assert shop.ledger(again.id)[0]["key"] == shop.ledger(replay.id)[0]["key"]


async def test_a_replay_may_be_forbidden_the_live_model_or_allowed_an_effect(shop, client):
    source = await client.run(PRICE_THEN_PAY, agent="clerk")

    stopped = await replayed(client, source, live_model=False, context={"price": 6})
    assert (stopped.error.code, live_calls(shop, stopped)) == ("no_recorded_reply", [])
    assert not shop.sql("SELECT FROM dead_letters WHERE job_id = %s", stopped.id)

    allowed = await replayed(client, source, allow=["pay"])
    assert ran(shop, allowed) == ["price tea", "pay 5"]


async def test_another_model_gets_whole_recorded_results_and_no_new_effect(shop, client):
    long = [("price", {"item": "tea", "padding": 20_000})]
    source = await client.run(objective(long, [("pay", {"cents": 5})]), agent="clerk")

    replay = await replayed(client, source, model="other", context={"price": 6})

    assert (replay.status, ran(shop, replay)) == ("completed", [])
    assert "| paid 5 | This call did not run" in replay.output
    assert {
        m for (m,) in shop.sql("SELECT model FROM model_calls WHERE job_id = %s", replay.id)
    } == {"other"}
    assert (await parting(client, source.id, replay.id)).a.step == 6


async def test_jobs_differ_in_what_their_events_leave_out(client):
    source = await client.run(
        objective([("price", {"item": "tea", "padding": 20_000})]), agent="clerk"
    )
    found = await parting(
        client, source.id, (await replayed(client, source, context={"price": 6})).id
    )
    assert (found.a.step, found.path) == (3, "wrote.outputs[0].text")
    assert (found.a.value[-7:], found.b.value[-7:]) == ("costs 5", "costs 6")
    assert await parting(client, source.id, (await forked(client, source, 5)).id) is None


async def test_a_replay_writes_no_file(shop, client):
    source = await client.run(
        objective([("write_file", {"path": "note.txt", "content": "old"})]), agent="writer"
    )
    (shop.folder / "note.txt").write_text("new")
    assert (await replayed(client, source, live_model=False)).output == source.output
    assert (shop.folder / "note.txt").read_text() == "new"


async def test_a_replay_recalls_what_its_source_did_and_is_not_remembered(shop, client):
    source = await client.run("Count the zebras.", agent="recaller")
    await eventually(lambda: shop.sql("SELECT FROM memories WHERE job_id = %s", source.id))

    replay = await replayed(client, source, live_model=False)

    assert replay.status == "completed"
    assert (await client.job(replay.id)).children == []
    await client.request_scores([replay.id])
    score = await eventually(lambda: client.score(replay.id))
    assert "a replay" in score.why_not[-1]


async def test_the_children_of_a_replay_are_replays(shop, client):
    source = await client.run(
        objective([("delegate_to_clerk", {"task": PRICE_THEN_PAY})]), agent="boss"
    )
    same = await replayed(client, source, live_model=False)
    assert same.output == source.output

    changed = await replayed(client, source, context={"price": 6})
    [first], [second] = [(await client.job(result.id)).children for result in (source, changed)]
    child = await client.job(second)
    assert (child.rerun.kind, child.rerun.source, ran(shop, child)) == (
        "replay",
        first,
        ["price tea"],
    )
    found = await parting(client, source.id, changed.id)
    assert (found.a.job, found.b.job, found.b.step, found.b.tool) == (first, second, 3, "price")

    fork = await forked(client, source, 2)
    assert fork.output == source.output
    assert ran(shop, await client.job((await client.job(fork.id)).children[0])) == ["price tea"]


async def test_a_fork_takes_a_tools_result_and_does_not_pay_twice(shop, client):
    source = await client.run(PRICE_THEN_PAY, agent="clerk")
    before = await client.job(source.id)

    fork = await forked(client, source, 3, result="tea is free")

    assert (fork.output, ran(shop, fork)) == ("tea is free | paid 5", [])
    assert live_calls(shop, fork) == ["action", "action", "verdict"]
    assert (await parting(client, source.id, fork.id)).b.step == 3
    assert await client.job(source.id) == before
    assert ran(shop, await forked(client, source, 5, allow=["pay"])) == ["pay 5"]


async def test_no_argument_can_pass_a_recorded_effect_off_as_used(shop, client):
    misleading = [("price", {"item": "\x00", "source_step": 5})]
    source = await client.run(objective(misleading, [("pay", {"cents": 5})]), agent="clerk")
    fork = await forked(client, source, 2)
    assert (fork.status, fork.output, ran(shop, fork)) == ("completed", source.output, [])


async def test_a_fork_of_a_fork_knows_the_first_jobs_effects(shop, client):
    source = await client.run(PRICE_THEN_PAY, agent="clerk")
    idle = await forked(client, source, 2, replace={"objective": objective()})
    assert idle.output == "nothing to do"

    again = await forked(client, idle, 3, replace={"objective": PRICE_THEN_PAY})

    assert (again.output, ran(shop, again)) == (source.output, ["price tea"])
    with pytest.raises(RefusedError, match="state was edited"):
        await client.replay(idle.id)


async def test_an_agent_on_a_thread_is_replayed_with_the_turns_that_it_had(client):
    _, second, _ = [await client.run(f"Turn {n}", agent="clerk", thread="talk") for n in range(3)]
    before = await client.thread_state("talk", agent="clerk")
    assert (await replayed(client, second, live_model=False)).status == "completed"
    assert await client.thread_state("talk", agent="clerk") == before


# Graphs


async def test_a_node_with_an_effect_runs_in_a_replay_only_when_allowed(shop, client):
    source = await client.run(graph="order")

    same = await replayed(client, source)
    assert (same.output, ran(shop, same)) == (source.output, ["quote"])

    other = await replayed(client, source, context={"cents": 7})
    assert (other.error.code, ran(shop, other)) == ("effect_withheld", ["quote"])
    assert "--allow charge" in other.error.message
    [(item,)] = shop.sql("SELECT value FROM store_items WHERE key = '\"last\"'")
    assert source.id.encode() in item

    allowed = await replayed(client, source, context={"cents": 7}, allow=["charge"])
    assert ran(shop, allowed) == ["quote", "charge 7"]


@pytest.mark.parametrize("graph", ["confirmed", "paused"])
async def test_an_answer_is_reused_for_the_same_question_and_never_for_an_effect(
    shop, client, graph
):
    id = (await client.run(graph=graph)).id
    await client.resume(id, {"update": {"log": ["yes"]}} if graph == "paused" else "yes")
    source = await client.wait(id)

    same = await replayed(client, source)
    assert same.output == source.output == {"cents": 100, "log": ["quoted", "yes", "charged 100"]}
    assert ran(shop, same) == ["quote"]
    for options in ({"context": {"cents": 7}}, {"allow": ["charge"]}):
        assert (await replayed(client, source, **options)).status == "waiting"
    assert (await forked(client, source, 3)).output == source.output


async def test_a_fork_edits_state_and_asks_before_an_effect_that_may_be_a_repeat(shop, client):
    source = await client.run(graph="order")

    fork = await forked(client, source, 2, update={"log": ["added"], "cents": 7})
    assert (fork.waiting[0].reason, ran(shop, fork)) == ("approval", [])
    await client.approve(fork.id)
    assert (await client.wait(fork.id)).output["log"] == ["quoted", "added", "charged 7"]

    fork = await forked(client, source, 2, replace={"log": ["only"]})
    await client.reject(fork.id)
    assert (await client.wait(fork.id)).output["log"] == ["only", "charged 100"]
    assert ran(shop, fork) == []

    fork = await forked(client, source, 1, result={"cents": 8}, allow=["charge"])
    assert (fork.output, ran(shop, fork)) == ({"cents": 8, "log": ["charged 8"]}, ["charge 8"])


async def test_a_fork_at_a_parallel_step_keeps_its_siblings(shop, client):
    source = await client.run(graph="fan")
    fork = await forked(client, source, 2, context={"suffix": "!"})
    assert (fork.output["log"], ran(shop, fork)) == (["a", "b!", "c"], ["branch b"])
    assert (await parting(client, source.id, fork.id)).a.step == 2


@pytest.mark.parametrize("graph", ["react", "nested"])
async def test_langchains_models_and_tools_are_replayed_call_by_call(shop, client, graph):
    source = await client.run(graph=graph, input=SEND)
    asked = len(shop.model.requests)

    same = await replayed(client, source, context={"suffix": "!"})
    assert (same.output["messages"][-1]["content"], ran(shop, same)) == ("sent hi", [])
    assert len(shop.model.requests) == asked
    assert await parting(client, source.id, same.id) is None

    fixed = await replayed(client, source, context={"suffix": "!"}, allow=["send"])
    assert (fixed.output["messages"][-1]["content"], ran(shop, fixed)) == ("sent hi!", ["send hi"])
    assert len(shop.model.requests) == asked + 1

    other = await replayed(client, source, model="other")
    assert (other.status, ran(shop, other)) == ("completed", [])
    assert other.output["messages"][2]["content"] == "sent hi"
    assert {request.body["model"] for request in shop.model.requests[asked + 1 :]} == {"other"}


@pytest.mark.parametrize(
    ("graph", "error"), [("supplied", None), ("apart", None), ("late", "effect_withheld")]
)
async def test_a_tool_that_is_reached_by_a_side_way_does_not_run_again(shop, client, graph, error):
    source = await client.run(graph=graph, input=SEND, model="not-for-graphs")
    assert ran(shop, source) == ["send hi"]
    for rerun in (await replayed(client, source), await forked(client, source, 1)):
        assert (rerun.error and rerun.error.code, ran(shop, rerun)) == (error, [])
    assert shop.model.requests[-1].body["model"] == "inner"
    assert ran(shop, await replayed(client, source, allow=["send"])) == ["send hi"]


async def test_a_fork_gives_a_tool_node_its_result(shop, client):
    source = await client.run(graph="react", input=SEND)
    fork = await forked(client, source, 2, result="bounced")
    assert (fork.output["messages"][-1]["content"], ran(shop, fork)) == ("bounced", [])


@pytest.mark.parametrize("graph", ["react", "nested"])
async def test_a_fork_asks_the_model_again_and_does_not_repeat_its_call(shop, client, graph):
    fork = await forked(client, await client.run(graph=graph, input=SEND), 1)
    assert (fork.output["messages"][-1]["content"], ran(shop, fork)) == ("sent hi", [])
    assert len(live_calls(shop, fork)) == 2


async def test_a_fork_asks_before_a_call_that_a_failed_step_may_have_made(shop, client):
    both = objective([("send", {"text": "hi"}), ("send", {"text": "boom"})])
    source = await client.run(graph="react", input={"messages": [["user", both]]})
    assert source.status == "failed"

    fork = await forked(client, source, 2)

    assert (fork.waiting[0].value["node"], ran(shop, fork)) == ("tools", [])


async def test_a_graph_on_a_thread_starts_from_the_state_that_it_had(client):
    first, second, _ = [
        await client.run(graph="chat", thread="t", input={"messages": [word * 900]})
        for word in ("one", "two", "three")
    ]
    await client.delete(first.id)
    before = await client.thread_state("t", graph="chat")

    replay = await replayed(client, second)
    assert replay.output["messages"][:3] == second.output["messages"][:3]
    assert await parting(client, second.id, (await replayed(client, replay)).id) is None
    fork = await forked(client, second, 1, replace={"messages": ["anew"]})
    assert [message["content"] for message in fork.output["messages"]] == ["anew", "1 so far"]
    assert await client.thread_state("t", graph="chat") == before


# What cannot be done


async def test_a_rerun_holds_its_source_against_retention_and_fails_if_it_is_deleted(shop, client):
    source = await client.run(graph="order")
    fork = await forked(client, source, 2, update={"cents": 7})
    await eventually(lambda: not shop.sql("SELECT FROM outbox"))
    shop.sql("SELECT apply_retention(0, 1000, 100000)")
    await client.delete(source.id)  # so it was spared
    await client.approve(fork.id)
    assert ((await client.wait(fork.id)).error.code, ran(shop, fork)) == ("source_gone", [])


async def test_what_cannot_be_done_is_refused_with_the_reason(shop, client):
    source = await client.run("Hello.", agent="clerk", thread="old")
    with pytest.raises(NotFoundError):
        await client.replay("nobody")
    with pytest.raises(UsageError, match="no step 9"):
        await client.fork(source.id, 9)
    with pytest.raises(UsageError, match="only a tool's result"):
        await client.fork(source.id, 1, result="x")
    with pytest.raises(RefusedError, match="already used"):
        await client.replay(source.id, new_id=source.id)
    slip = await forked(client, source, 2, update={"plans": []})
    assert slip.error.message == "The state has no key 'plans'. Did you mean 'plan'?"

    shop.sql("DELETE FROM exchanges WHERE job_id = %s", source.id)  # as an earlier release left it
    with pytest.raises(RefusedError, match="were not recorded"):
        await client.replay(source.id)
    shop.sql("DELETE FROM thread_starts WHERE job_id = %s", source.id)
    with pytest.raises(RefusedError, match="was not kept"):
        await client.fork(source.id, 1)


async def test_a_rerun_cannot_be_sent_as_a_message(client):
    with pytest.raises(UsageError, match="'rerun' is not a known field"):
        await client.submit("Hi.", rerun={"kind": "fork", "source": "a", "origins": ["a"]})

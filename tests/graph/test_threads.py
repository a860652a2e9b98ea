import uuid

import pytest

from keryx import KeryxError


@pytest.fixture
def thread():
    return uuid.uuid4().hex


def saying(text, thread, **fields):
    return {"graph": "chat", "thread": thread, "input": {"messages": [["user", text]]}} | fields


def contents(state):
    return [message["content"] for message in state["messages"]]


async def test_each_job_starts_from_what_the_last_one_left(durable, thread):
    jobs = await durable.submit_many([saying(text, thread) for text in "abc"])
    last = await durable.wait(jobs[-1])

    assert contents(last.output) == ["a", "1 so far", "b", "3 so far", "c", "5 so far"]
    assert await durable.thread_state(thread, graph="chat") == last.output


async def test_a_new_job_on_a_waiting_thread_is_rejected_or_queued(durable, thread):
    waiting = await durable.run(**saying("ask", thread))
    rejected = await durable.run(**saying("no", thread, if_busy="reject"))
    queued = await durable.submit(**saying("later", thread))
    assert rejected.error.code == "thread_busy"
    with pytest.raises(KeryxError, match=f"{waiting.id}|{queued}"):
        await durable.delete_thread(thread, graph="chat")

    await durable.resume(waiting.id, "yes")

    assert contents((await durable.wait(queued)).output) == ["ask", "1 so far", "later", "3 so far"]


@pytest.mark.parametrize("if_busy", ["queue", "supersede"])
async def test_a_call_that_a_cancel_left_open_is_closed(durable_fleet, durable, thread, if_busy):
    paying = await durable.submit(**saying("pay", thread))
    await durable_fleet.reaches(paying, "paying")
    if if_busy == "queue":
        await durable.cancel(paying)

    result = await durable.run(**saying("never mind", thread, if_busy=if_busy))

    _, _, closed, *rest = result.output["messages"]
    assert (closed["tool_call_id"], closed["status"]) == ("c1", "error")
    assert "cancelled" in closed["content"]
    assert contents({"messages": rest}) == ["never mind", "4 so far"]
    assert (await durable.result(paying)).status == "cancelled"


async def test_a_job_whose_input_does_not_fit_leaves_the_thread_as_it_was(durable, thread):
    await durable.run(**saying("a", thread))
    assert (await durable.run(graph="chat", thread=thread, input={"messages": [7]})).error
    assert contents((await durable.run(**saying("b", thread))).output)[2:] == ["b", "3 so far"]


async def test_a_thread_can_be_seeded_and_deleted(durable, thread):
    assert await durable.thread_state(thread, graph="chat") is None
    await durable.seed_thread(thread, {"mesages": []}, graph="chat")
    misfit = await durable.run(**saying("a", thread))
    assert "Did you mean 'messages'" in misfit.error.message

    await durable.seed_thread(thread, {"messages": [["system", "Be brief."]]}, graph="chat")
    await durable.retry(misfit.id)
    assert contents((await durable.wait(misfit.id)).output) == ["Be brief.", "a", "2 so far"]

    await durable.delete_thread(thread, graph="chat")
    assert await durable.thread_state(thread, graph="chat") is None
    assert contents((await durable.run(**saying("b", thread))).output) == ["b", "1 so far"]


async def test_deleting_a_job_takes_from_the_thread_only_what_that_job_left(durable, thread):
    cut = await durable.run(**saying("ask", thread))
    misfit = await durable.run(**saying("", thread, if_busy="supersede", input={"messages": [7]}))

    await durable.delete(misfit.id)

    assert (await durable.result(cut.id)).status == "cancelled"
    assert contents((await durable.run(**saying("b", thread))).output) == [
        "ask",
        "1 so far",
        "b",
        "3 so far",
    ]

import asyncio

from keryx.contracts.events import Event
from tests.support.cluster import eventually
from tests.support.script import objective, steps


async def test_an_objective_goes_in_on_kafka_and_the_answer_comes_out(fleet, client):
    asked = objective([("lookup", {"name": "a"}), ("lookup", {"name": "b"})])
    fleet.produce({"task_id": "main-1", "objective": asked, "metadata": {"ticket": 9}})

    result = await fleet.topic("results").first("main-1")

    assert (result["status"], result["output"]) == ("completed", "found a | found b")
    assert result["metadata"] == {"ticket": 9}
    assert result["usage"]["steps"] == 6
    assert result["usage"]["input_tokens"] > 0
    carried = (await client.job("main-1")).steps
    roles = ["planner", "executor", "tool", "tool", "executor", "evaluator"]
    assert [step.role for step in carried] == roles
    for step in carried:
        assert [w.roles for w in fleet.workers if w.owns(step.worker)] == [step.role]


async def test_the_flight_record_on_the_topic_is_the_one_in_postgres(fleet, client):
    result = await client.run(objective([("lookup", {"name": "a"})]))
    stored = [event async for event in client.events(result.id)]

    model_step = ["step_start", "llm_request", "llm_response", "step_end"]
    tool_step = ["step_start", "tool_call", "tool_result", "step_end"]
    assert [event.type for event in stored] == model_step * 2 + tool_step + model_step * 2
    assert sum(event.prompt_tokens or 0 for event in stored) == result.usage.input_tokens
    events = fleet.topic("events")
    await eventually(lambda: len(events.values(result.id)) >= len(stored))
    assert [Event(**value) for value in events.values(result.id)] == stored


async def test_step_events_carry_ids_and_trace_context_but_no_state(fleet, client):
    result = await client.run(**steps({"name": "a", "on": "evaluator"}))
    reader = fleet.topic("steps.evaluator")

    event = await reader.first(result.id)

    assert event == {"schema_version": "1.0", "job_id": result.id, "step": 1}
    [headers] = [headers for key, _, headers in reader.records() if key == result.id]
    assert result.trace_id.encode() in headers["traceparent"]


async def test_a_job_that_never_passes_fails_after_five_plans(fleet, client):
    result = await client.run(objective(score=0.84))

    assert result.status == "failed"
    assert "As scripted." in result.error.message
    assert [s.node for s in (await client.job(result.id)).steps].count("planner") == 5
    letter = await fleet.topic("dlq").first(result.id)
    assert (letter["kind"], letter["reason"]) == ("failed_job", result.error.model_dump())


async def test_many_jobs_at_once_each_get_their_own_answer(client):
    jobs = [{"graph": "map_reduce", "input": {"n": n % 7 + 1}} for n in range(150)]
    results = await asyncio.gather(*map(client.wait, await client.submit_many(jobs)))
    assert [result.output["n"] for result in results] == [
        sum(k * k for k in range(job["input"]["n"])) for job in jobs
    ]


async def test_a_null_character_comes_back_whole_from_everywhere(fleet, client):
    text = "a\u0000b"
    done = await client.run(objective([("repeat", {"text": text})]), metadata={text: text})
    assert (done.output, done.metadata) == (text, {text: text})
    assert (await fleet.topic("results").first(done.id))["output"] == text
    assert text in [event.tool_output async for event in client.events(done.id)]

    asking = await client.run(**steps({"name": "a", "ask": [text]}))
    assert asking.waiting[0].value == text
    await client.resume(asking.id, text, note=text)
    assert (await client.wait(asking.id)).output["done"] == [[text]]
    assert (await client.job(asking.id)).decisions[0].note == text

    failed = await client.run(**steps({"name": "a", "raise": "ValueError", "message": text}))
    assert text in failed.error.message
    assert text in (await fleet.topic("dlq").first(failed.id))["reason"]["message"]


async def test_a_huge_output_is_published_as_a_reference_and_blocks_nothing(fleet, client):
    huge = await client.run(graph="awkward", input={"trail": ["five megabytes"]})
    small = await client.run(**steps("a"))

    assert huge.output["trail"][1] == "x" * 5_000_000
    published = await fleet.topic("results").first(huge.id)
    assert (published["status"], published["output"]) == ("completed", None)
    assert published["reference"] == huge.id
    assert (await fleet.topic("results").first(small.id))["reference"] is None


async def test_a_huge_tool_result_is_cut_in_the_flight_record(fleet, client):
    result = await client.run(objective([("repeat", {"text": "x", "times": 5_000_000})]))
    assert result.status == "completed"
    event = await fleet.topic("events").first(result.id, type="tool_result")
    assert event["tool_output"].endswith("(4,984,000 more characters)")


async def test_the_workers_of_a_role_share_its_steps(cluster, client):
    _, *executors = cluster.start_each("keeper", "executor", "executor")

    async def both_take_steps_from_kafka():
        await asyncio.gather(*map(client.wait, await client.submit_many([steps("a")] * 20)))
        busy = cluster.sql("SELECT id FROM workers WHERE claims_from_kafka >= 100")
        return len(busy) == len(executors)

    await eventually(both_take_steps_from_kafka)


async def test_no_message_waits_for_more_to_join_its_batch(cluster):
    cluster.start(kafka_linger_ms=600_000, kafka_message_timeout_ms=900_000)
    cluster.produce({"id": "lone", **steps("a", "b")})

    assert (await cluster.topic("results").first("lone"))["status"] == "completed"
    await cluster.topic("steps.keeper").first("lone")

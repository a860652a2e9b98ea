from collections import Counter

from tests.support.cluster import eventually
from tests.support.script import objective, steps


def named(spans, start):
    return [span for span in spans if span.name.startswith(start)]


async def test_a_job_is_one_trace_beneath_its_sender_across_processes_and_a_crash(cluster, spans):
    cluster.start_each("keeper", "planner", "executor", "evaluator", "tool")
    trace, sender = "ab" * 16, "cd" * 8
    asked = objective([("lookup", {"name": "the-prompt", "gate": "g"})])
    cluster.produce(
        {"id": "j", "objective": asked}, headers={"traceparent": f"00-{trace}-{sender}-01"}
    )
    await cluster.reaches("j", "lookup the-prompt")
    cluster.workers[-1].kill()
    cluster.open_gate("g")
    cluster.start("tool")

    assert (await cluster.topic("results").first("j"))["trace_id"] == trace
    prefix = f"process {cluster.namespace}"
    expected = {
        ("keryx-keeper", "invoke_agent default"): 1,
        ("keryx-keeper", f"{prefix}.jobs"): 1,
        ("keryx-planner", f"{prefix}.steps.planner (start)"): 1,
        ("keryx-planner", f"{prefix}.steps.planner"): 1,
        ("keryx-planner", "chat scripted"): 1,
        ("keryx-executor", f"{prefix}.steps.executor"): 2,
        ("keryx-executor", "chat scripted"): 2,
        ("keryx-keeper", "rescue tool"): 1,
        ("keryx-tool", f"{prefix}.steps.tool"): 1,
        ("keryx-tool", "execute_tool lookup"): 1,
        ("keryx-evaluator", f"{prefix}.steps.evaluator"): 1,
        ("keryx-evaluator", "chat scripted"): 1,
    }
    await eventually(lambda: len(spans) >= sum(expected.values()))
    assert Counter((span.service, span.name) for span in spans) == expected
    assert {span.trace for span in spans} == {trace}
    [job] = named(spans, "invoke_agent")
    assert job.parent == sender
    assert {span.parent for span in named(spans, "process") + named(spans, "rescue")} == {job.id}
    transitions = {span.id for span in named(spans, "process")}
    assert {span.parent for span in named(spans, "chat")} <= transitions
    told = {request.headers["traceparent"] for request in cluster.model.requests}
    assert told == {f"00-{trace}-{span.id}-01" for span in named(spans, "chat")}
    [judging] = named(spans, f"{prefix}.steps.evaluator")
    assert judging.links == [named(spans, f"{prefix}.steps.executor")[-1].id]
    assert judging.attributes["messaging.system"] == "kafka"
    assert named(spans, "chat")[0].attributes["gen_ai.usage.input_tokens"] > 0
    assert not any("the-prompt" in span.text for span in spans)


async def test_prompts_go_into_spans_when_asked_for_and_secrets_go_nowhere(cluster, client, spans):
    secret = "hunter2-hunter2"
    cluster.env["BANK_API_KEY"] = secret
    worker = cluster.start(trace_content=True)
    done = await client.run(objective([("lookup", {"name": f"the-prompt {secret}"})]))
    failed = await client.run(**steps({"name": "a", "raise": "ValueError", "message": secret}))
    await eventually(lambda: len(named(spans, "invoke_")) == 2)

    assert secret in done.output  # state is never redacted
    assert "the-prompt" in named(spans, "chat")[0].text
    events = [e.model_dump_json() for job in (done, failed) async for e in client.events(job.id)]
    assert any("the-prompt" in event for event in events)
    for text in (worker.log, failed.error.message, *events, *(span.text for span in spans)):
        assert secret not in text

import asyncio
import sys
import threading

import httpx
import pytest
from langgraph.errors import GraphInterrupt

import keryx
from keryx.runtime import Answer, DeferSignal, StepError, WaitSignal
from keryx.tools import call_tool, tool
from tests.tools.steps import in_step, traced

CALL = {"tool": "refund", "arguments": {"cents": 500}}


def refunding(**options):
    paid = []

    @tool(**options)
    def refund(cents: int, reason: str = "none"):
        paid.append(cents)
        return {"paid": cents}

    return refund, paid


def raising(error, **options):
    @tool(**options)
    def broken():
        raise error

    return broken


async def run(target, arguments=None, **options):
    return await call_tool(
        {target.name: target}, target.name, arguments or {}, call_id="c1", **options
    )


def status_error(status):
    request = httpx.Request("GET", "http://shop.test")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(status))


async def test_a_call_is_recorded_and_its_effect_is_marked_before_it_runs():
    @tool(timeout=30)
    def refund(cents: int, /):
        return {"marked": len(step.marks), "job": keryx.context().job_id}

    with in_step() as step:
        result = await run(refund, {"cents": "500"})
    assert result == ("success", '{"marked":1,"job":"job"}')
    assert (step.marks, step.effect, step.effect_status) == ([(CALL, 30)], CALL, "completed")
    asked, answered = step.events
    assert (asked["type"], asked["tool_name"], asked["tool_call_id"]) == (
        "tool_call",
        "refund",
        "c1",
    )
    assert (answered["status"], answered["tool_output"]) == result
    assert answered["duration_ms"] >= 0


async def test_a_sync_tool_runs_off_the_event_loop_and_an_idempotent_one_marks_nothing():
    thread = tool(lambda: threading.get_ident(), name="thread", idempotent=True)
    with in_step() as step:
        result = await run(thread)
    assert int(result.output) != threading.get_ident()
    assert (step.marks, step.effect) == ([], None)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("refund", {}, "'cents' is missing. Call refund with {\"cents\": <integer>"),
        ("refund", {"cents": "many"}, "valid integer"),
        ("refund", {"cents": 1, "reasn": ""}, "Did you mean 'reason'?"),
        ("refnd", {"cents": 1}, "Did you mean 'refund'?"),
    ],
)
async def test_a_wrong_call_does_not_run_and_is_told_what_to_write(name, arguments, words):
    refund, paid = refunding(approval=True)
    with in_step() as step:
        result = await call_tool({"refund": refund}, name, arguments, call_id="c1")
    assert (result.status, paid, step.marks) == ("failed", [], [])
    assert words in result.output
    assert [event["type"] for event in step.events] == ["tool_call", "tool_result"]


@pytest.mark.parametrize(
    "error", [KeyError("x"), SystemExit(3), StopIteration(), ConnectionError()]
)
async def test_an_exception_goes_to_the_model_and_the_effect_is_not_tried_again(error):
    with in_step(is_last_attempt=False) as step:
        result = await run(raising(error))
    assert (result.status, step.effect_status) == ("failed", "failed")
    assert result.output.startswith("Error: ")


async def test_an_async_tool_that_exits_does_not_end_the_process():
    @tool(idempotent=True)
    async def leave():
        sys.exit(2)

    with in_step():
        assert "status 2" in (await run(leave)).output


@pytest.mark.parametrize("idempotent", [True, False])
@pytest.mark.parametrize("signal", [DeferSignal(1, ""), GraphInterrupt(), asyncio.CancelledError()])
async def test_signals_pass_through(signal, idempotent):
    with in_step() as step, pytest.raises(type(signal)):
        await run(raising(signal, idempotent=idempotent))
    assert step.effect_status is None


@pytest.mark.parametrize(
    "error",
    [ConnectionResetError(), TimeoutError(), httpx.ReadError(""), *map(status_error, (429, 502))],
)
async def test_a_passing_error_is_retried_until_the_last_attempt(error):
    broken = raising(error, idempotent=True)
    with in_step(is_last_attempt=False) as step, pytest.raises(StepError) as raised:
        await run(broken)
    assert raised.value.retryable
    assert step.events[-1]["status"] == "failed"
    with in_step(is_last_attempt=True):
        assert (await run(broken)).status == "failed"


@pytest.mark.parametrize("error", [ValueError(), status_error(404)])
async def test_an_error_that_cannot_improve_is_not_retried(error):
    with in_step(is_last_attempt=False):
        assert (await run(raising(error, idempotent=True))).status == "failed"


async def test_an_idempotent_tool_times_out():
    @tool(idempotent=True, timeout=0.01)
    async def stuck():
        await asyncio.Event().wait()

    with in_step(is_last_attempt=False), pytest.raises(StepError) as raised:
        await run(stuck)
    assert (raised.value.code, raised.value.retryable) == ("tool_timeout", True)
    with in_step():
        assert "timed out after 0.01 s" in (await run(stuck)).output


async def test_a_call_that_a_person_says_was_done_is_not_made_again():
    refund, paid = refunding()
    with in_step(answers=[Answer("outcome_unknown", {"action": "done", "result": "ok"})]):
        assert await run(refund, {"cents": 500}) == ("success", "ok")
    assert paid == []


async def large(args):
    return args["cents"] > 100


@pytest.mark.parametrize(
    "approval",
    [
        lambda args: args["cents"] > 100 and args["reason"] == "none",
        lambda cents: cents > 100,
        lambda reason, cents: cents > 100,
        lambda **arguments: arguments["cents"] > 100,
        large,
    ],
)
async def test_a_predicate_decides_which_calls_wait_and_waiting_records_nothing(approval):
    refund, paid = refunding(approval=approval)
    with in_step():
        await run(refund, {"cents": 5})
    with in_step() as step, pytest.raises(WaitSignal) as waiting:
        await run(refund, {"cents": "500"})
    assert (waiting.value.reason, waiting.value.value) == ("approval", CALL)
    assert (paid, step.events, step.marks) == ([5], [], [])


async def test_a_predicate_that_fails_asks():
    refund, _ = refunding(approval=lambda args: args["misspelt"])
    with in_step(), pytest.raises(WaitSignal):
        await run(refund, {"cents": 500})


async def test_an_approved_call_runs():
    refund, paid = refunding(approval=True)
    with in_step(answers=[Answer("approval", True)]):
        await run(refund, {"cents": 500})
    assert paid == [500]


@pytest.mark.parametrize("approval", [True, lambda cents: False])
async def test_a_rejected_call_is_skipped_and_the_model_gets_the_note(approval):
    refund, paid = refunding(approval=approval)
    with in_step(answers=[Answer("approval", False, "ann", "Too much.")]) as step:
        result = await run(refund, {"cents": 500})
    assert (result.status, step.events[-1]["status"]) == ("skipped", "skipped")
    assert "Too much." in result.output
    assert (paid, step.marks, step.effect_status) == ([], [], "rejected")


@pytest.mark.parametrize("trace_content", [True, False])
async def test_a_span_holds_arguments_and_results_only_when_asked(trace_content):
    refund, _ = refunding()
    with traced() as spans, in_step({"trace_content": trace_content}):
        await run(refund, {"cents": 500})
        [span] = spans()
    assert span.name == "execute_tool refund"
    assert span.attributes["gen_ai.tool.call.id"] == "c1"
    assert ("500" in str(dict(span.attributes))) is trace_content

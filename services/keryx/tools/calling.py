"""One tool call: validate, get approval, mark the effect, run, record."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from keryx import clock
from keryx.contracts.encoding import clip, dumps, whole_characters
from keryx.contracts.errors import did_you_mean
from keryx.enforcement import guard_of
from keryx.passing import will_pass
from keryx.runtime import Answer, RunningStep, StepError, WaitSignal, WithheldSignal, current_step
from keryx.spans import annotate, mark_failed, span
from keryx.tools.definition import AnyTool, needs_approval, run, same_call, validate
from keryx.tools.errors import ToolError, describe
from keryx.tools.signature import Arguments


class ToolResult(NamedTuple):
    status: Literal["success", "failed", "skipped"]
    output: str  # for the model


async def call_tool(
    tools: Mapping[str, AnyTool],
    name: str,
    arguments: Mapping[str, Any],
    *,
    call_id: str,
    repeated: bool = False,
    problem: str | None = None,
) -> ToolResult:
    """Make the running step's one call. What the model could put right comes back as a result.

    A `repeated` call needs approval. One with a `problem` is not run; the model is told that.
    """
    record = _Record(current_step(), name, dict(arguments), call_id)
    # Before approval too, so that nobody is asked about a call that the guard will stop.
    await guard_of(record.step).admit("tool_call", record.fields)
    rerun = record.step.rerun
    if rerun and rerun.given_result:
        return record.without_running(_success(rerun.given_result[0]))
    try:
        tool = _find(tools, name, problem)
        valid = validate(tool, arguments)
    except Exception as error:  # a validator of the user's may raise anything
        return record.without_running(ToolResult("failed", f"Error: {describe(error)}"))

    step, call = record.step, {"tool": name, "arguments": valid.shown}
    if rerun:
        has_effect = not tool.idempotent or (rerun.is_replay and await needs_approval(tool, valid))
        ruling = _ruling(record, tool, has_effect)
        if ruling not in ("run", "ask"):
            return record.without_running(_as_ruled(record, ruling))
        repeated = repeated or ruling == "ask"
    # An answer stands even if the predicate would now decide otherwise.
    was_asked = any(answer.reason == "approval" for answer in step.answers)
    if repeated or was_asked or await needs_approval(tool, valid):
        try:
            answer = step.ask("approval", call)
        except WaitSignal:
            # It is not made yet, and is recorded when it is.
            step.events[:] = [event for event in step.events if event["type"] != "tool_call"]
            raise
        if answer.value is not True:
            step.end_effect(call, "rejected")
            return record.without_running(_rejection(answer))

    with record.calling(tool.description) as finish:
        if not tool.idempotent:
            return finish(await _run_once(step, tool, valid, call))
        try:
            return finish(await _run_repeatable(step, tool, valid))
        except WithheldSignal:  # only now has it turned out to have an effect
            return finish(_as_ruled(record, _ruling(record, tool, has_effect=True)))


def _ruling(record: "_Record", tool: AnyTool, has_effect: bool) -> Any:
    """What a fork or a replay does with the call; see keryx.rerun.playback."""
    rerun, is_same = record.step.rerun, partial(same_call, tool, record.arguments)
    ruling = rerun.rule_on_call(tool.name, is_same, has_effect)
    if ruling == "run" and tool.idempotent and tool.name not in rerun.spec.allow:
        rerun.borrow_key_of_call(tool.name, is_same)
    return ruling


def _as_ruled(record: "_Record", ruling: Any) -> ToolResult:
    status, output, record.marks = record.step.rerun.outcome_of(ruling)
    return ToolResult(status, output)


def _find(tools: Mapping[str, AnyTool], name: str, problem: str | None) -> AnyTool:
    if problem:
        raise ToolError(problem)
    if name not in tools:
        choice = f"The tools are: {', '.join(tools)}." if tools else "Answer without tools."
        name = clip(name, 80)
        raise ToolError(f"There is no tool {name!r}.{did_you_mean(name, tools)} {choice}")
    return tools[name]


async def _run_once(
    step: RunningStep, tool: AnyTool, arguments: Arguments, call: dict[str, Any]
) -> ToolResult:
    if (settled := await step.begin_effect(call, timeout=tool.timeout)) is not None:
        return _success(settled["result"])
    try:
        value = await run(tool, arguments)
    except (Exception, SystemExit) as error:
        result = _failure(error)
        step.end_effect(call, "failed")
        return result
    step.end_effect(call, "completed")
    return _success(value)


async def _run_repeatable(step: RunningStep, tool: AnyTool, arguments: Arguments) -> ToolResult:
    try:
        async with clock.timeout(tool.timeout) as limit:
            value = await run(tool, arguments)
    except (Exception, SystemExit) as error:
        result, code = _failure(error), "tool_error"
        if limit.expired():
            result = ToolResult("failed", f"Error: The tool timed out after {tool.timeout:g} s.")
            code = "tool_timeout"
        if will_pass(error) and not step.is_last_attempt:
            why = clip(result.output.removeprefix("Error: "), 500)
            raise StepError(code, f"{tool.name}: {why}", retryable=True) from None
        return result
    return _success(value)


def _success(value: Any) -> ToolResult:
    return ToolResult(
        "success", whole_characters(value) if isinstance(value, str) else dumps(value)
    )


def _failure(error: BaseException) -> ToolResult:
    # Imported here, where a graph is already running, so that defining a tool stays quick.
    from langgraph.errors import GraphBubbleUp

    if isinstance(error, GraphBubbleUp):
        raise error
    advice = "" if isinstance(error, ToolError) else "\nChange the arguments or try another way."
    return ToolResult("failed", whole_characters(f"Error: {describe(error)}{advice}"))


def _rejection(answer: Answer) -> ToolResult:
    note = f" Their note: {answer.note}" if answer.note else ""
    return ToolResult(
        "skipped", f"A person rejected this call, so it did not run. Do not repeat it.{note}"
    )


@dataclass
class _Record:
    """The span of one call, and the event that ends it."""

    step: RunningStep
    name: str
    arguments: dict[str, Any]
    call_id: str
    marks: dict[str, Any] = field(default_factory=dict)  # of a result that a rerun gave

    @property
    def fields(self) -> dict[str, Any]:
        return {"tool_name": self.name, "tool_args": self.arguments, "tool_call_id": self.call_id}

    def without_running(self, result: ToolResult) -> ToolResult:
        with self.calling() as finish:
            return finish(result)

    @contextmanager
    def calling(self, description: str = "") -> Iterator[Callable[[ToolResult], ToolResult]]:
        traced = self.step.settings.trace_content
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": self.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": description or None,
            "gen_ai.tool.call.id": self.call_id,
            "gen_ai.tool.call.arguments": self.arguments if traced else None,
        }

        def finish(result: ToolResult) -> ToolResult:
            failed = result.status == "failed"
            self.step.record(
                "tool_result",
                **self.fields,
                **self.marks,
                status=result.status,
                tool_output=result.output,
                error_message=result.output if failed else None,
                duration_ms=round((time.monotonic() - started) * 1000, 1),
            )
            annotate(current, {"gen_ai.tool.call.result": result.output if traced else None})
            if failed:
                mark_failed(current, "tool_error", result.output if traced else "The call failed.")
            return result

        started = time.monotonic()
        with span(f"execute_tool {clip(self.name, 64)}", attributes) as current:
            try:
                yield finish
            except StepError as error:
                finish(ToolResult("failed", f"Error: {error}"))
                raise

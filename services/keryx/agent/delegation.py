"""Handing a task to another agent: a tool whose step starts a child job, and waits for its end."""

from typing import Annotated, Any

from opentelemetry import trace
from pydantic import Field

from keryx import tracing
from keryx.agent.prompting import Prompts
from keryx.contracts.encoding import whole_characters
from keryx.contracts.messages import EVALUATION, Job
from keryx.runtime import RunningStep, WaitSignal, current_step
from keryx.tools.definition import AnyTool, Tool
from keryx.tools.errors import ToolError

_prompt = Prompts("delegation")


def delegation_tool(name: str, caller: str, target: str, about: str) -> AnyTool:
    async def delegate(
        task: Annotated[str, Field(pattern=r"\S", description=_prompt("task"))],
    ) -> Any:
        step = current_step()
        for answer in step.answers:
            if answer.reason == "child":
                return _outcome(target, answer.value)
        _refuse_if_circular_or_deep(step, caller, target, task)
        child = Job(
            id=f"child-{step.idempotency_key}",
            agent=target,
            objective=whole_characters(task),
            metadata={k: v for k, v in step.job.metadata.items() if k == EVALUATION},
            **step.job.model_dump(
                include={"priority", "context", "wait_seconds", "memory_namespace"}
            ),
        )
        _record(step, caller, target, task, status="running", child_id=child.id)
        step.new_jobs.append((child, tracing.traceparent_of(trace.get_current_span())))
        raise WaitSignal("child", None)

    description = _prompt("description", name=target, about=about)
    return Tool(delegate, name=name, description=description, idempotent=True)


def _refuse_if_circular_or_deep(step: RunningStep, caller: str, target: str, task: str) -> None:
    chain = [*(waiting.removeprefix("agent:") for waiting in step.callers), caller]
    if target in chain:
        why = _prompt("circular", chain=" -> ".join([*chain, target]))
    elif len(chain) > step.settings.max_delegation_depth:
        why = _prompt("too_deep", most=step.settings.max_delegation_depth)
    else:
        return
    _record(step, caller, target, task, status="failed", error_message=why)
    raise ToolError(why)


def _record(step: RunningStep, caller: str, target: str, task: str, **fields: Any) -> None:
    named = {"caller_agent": caller, "target_agent": target, "tool_args": {"task": task}}
    step.record("agent_delegate", **named, **fields)


def _outcome(target: str, result: dict[str, Any]) -> Any:
    if result["status"] == "completed":
        return result["output"]
    why = result["error"]["message"] if result["error"] else "A person cancelled it."
    effects = "".join(
        f"\n- {effect['status']}: {effect['tool']} {effect['arguments']}"
        for effect in result["effects"]
    )
    raise ToolError(
        _prompt("failed", name=target, why=why) + (effects and f"\n{_prompt('effects')}{effects}")
    )

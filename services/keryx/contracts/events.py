"""The flight record. Field names are TraceGuard's; ours come after them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

SCHEMA_VERSION = "1.0"

EventType = Literal[
    "step_start",
    "step_end",
    "tool_call",
    "tool_result",
    "llm_request",
    "llm_response",
    "agent_delegate",
    "error",
]


class Event(BaseModel):
    """One immutable fact about a job, committed with its step. Absent fields are left out."""

    model_config = ConfigDict(frozen=True, extra="allow")

    schema_version: str = SCHEMA_VERSION
    event_id: str = Field(description="The same each time this event is published.")
    session_id: str = Field(description="The job's id.")
    timestamp: datetime
    type: EventType
    step_id: str | None = None
    step_index: int | None = None
    status: Literal["running", "success", "failed", "skipped"] | None = None
    tool_name: str | None = None
    tool_args: dict[str, Any] | None = None
    tool_output: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    caller_agent: str | None = None
    target_agent: str | None = None
    error_message: str | None = None

    node: str | None = None
    role: str | None = None
    attempt: int | None = None
    worker: str | None = None
    superstep: int | None = Field(None, description="On step_start: shared by parallel steps.")
    outcome: Literal["done", "wait", "defer", "fail"] | None = Field(
        None, description="On step_end: how the attempt ended."
    )
    error_code: str | None = None
    tool_call_id: str | None = Field(None, description="Pairs a tool_result with its tool_call.")
    child_id: str | None = Field(None, description="On agent_delegate: the child job.")
    purpose: str | None = Field(None, description="Why the model was called.")
    content: str | None = Field(None, description="On llm_response: the model's text.")
    finish_reason: str | None = None
    tier: Literal["inner", "outer"] | None = None
    escalation: str | None = Field(None, description="On llm_request: why the outer model.")
    route: str | None = Field(None, description="The fallback or adapter that answered, if any.")
    usd: float | None = Field(None, description="On llm_response: its cost, if a price is known.")
    cache: str | None = Field(None, description="On llm_response: `hit` or `merged`.")
    objective: str | None = Field(None, description="What a reasoning agent was asked.")
    instructions: str | None = None
    reasoning: dict[str, str] | None = Field(None, description="On llm_response: its tagged parts.")
    finding: dict[str, Any] | None = Field(
        None, description="On error: what the guard found, and its `action`."
    )
    replayed: bool | None = Field(
        None, description="In a fork or a replay: it was taken from the record, and did not run."
    )
    source_step: int | None = Field(None, description="The recorded step that it was taken from.")
    duration_ms: float | None = None
    detail: dict[str, Any] | None = Field(
        None, description="On step_end: what the step decided, such as a plan or a verdict."
    )

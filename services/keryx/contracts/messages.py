"""Every value on every topic, apart from the flight record."""

import hashlib
import json
import re
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)
from pydantic_core import to_json

from keryx.contracts.events import SCHEMA_VERSION

Priority = Literal["high", "normal", "low"]
PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")  # stored as the index
WaitReason = Literal["interrupt", "approval", "outcome_unknown", "guard"]
LetterKind = Literal["rejected_message", "failed_job", "low_score"]
StreamMode = Literal["messages", "updates", "custom"]
DEFAULT_AGENT = "default"
EVALUATION = "keryx_eval"  # the key in its metadata that marks a job of `keryx eval`
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _printable(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("must not hold control characters")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Name = Annotated[
    str,
    StringConstraints(min_length=1, max_length=200),
    AfterValidator(_printable),
    AfterValidator(_not_blank),
]
Count = Annotated[int, Field(gt=0, lt=2**63)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]


class Inbound(BaseModel):
    # An unknown field is refused because it is usually a typing slip in one that matters.
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class Budget(Inbound):
    """What a job may spend before it fails. Waiting for a person spends nothing."""

    tokens: Count | None = None
    usd: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None
    seconds: Seconds | None = None
    steps: Count | None = None


class _Addressed(Inbound):
    schema_version: Annotated[str, StringConstraints(pattern=r"^1(\.\d+)?$")] = SCHEMA_VERSION
    id: Name = Field(validation_alias=AliasChoices("id", "task_id"))


class Job(_Addressed):
    """An objective for an agent, or an input for a graph."""

    type: Literal["job"] = "job"
    agent: Name | None = Field(None, description='With no graph, "default".')
    objective: Annotated[str, AfterValidator(_not_blank)] | None = None
    graph: Name | None = None
    input: Any = None
    thread: Name | None = Field(None, description="Jobs of one thread run in order, sharing state.")
    if_busy: Literal["queue", "reject", "supersede"] = Field(
        "queue", description="What to do if the thread has a job that has not ended."
    )
    stream: bool | list[StreamMode] = Field(
        False, description="Keep chunks for `Client.stream`: of every mode, or of those listed."
    )
    priority: Priority = "normal"
    budget: Budget | None = None
    model: Name | None = Field(None, description="Replaces the agent's model for this job.")
    wait_seconds: Seconds | None = Field(None, description="How long each wait stays open.")
    memory_namespace: Name | None = None
    context: dict[str, Any] = Field({}, description="Reaches code, never the model.")
    metadata: dict[str, Any] = Field({}, description="Only echoed in the result.")

    @model_validator(mode="after")
    def _is_for_an_agent_or_a_graph(self) -> Self:
        if self.graph is not None:
            if self.agent is not None or self.objective is not None:
                raise ValueError("a job for a graph takes an input, and no agent or objective")
        elif self.objective is None:
            raise ValueError("a job needs an objective, or else a graph and its input")
        elif self.input is not None:
            raise ValueError("an agent takes an objective; input is for a graph")
        if self.if_busy != "queue" and self.thread is None:
            raise ValueError("if_busy needs a thread")
        return self

    @property
    def target(self) -> str:
        """What runs the job: `agent:NAME` or `graph:NAME`."""
        return f"graph:{self.graph}" if self.graph else f"agent:{self.agent or DEFAULT_AGENT}"

    @property
    def is_evaluation(self) -> bool:
        """Such a job is never harvested, remembered or dead-lettered."""
        return EVALUATION in self.metadata

    def digest(self) -> str:
        """Equal for jobs that mean the same, whatever their key order or stated defaults."""
        content = self.model_dump(exclude={"schema_version", "agent"}, exclude_defaults=True)
        canonical = json.dumps([self.target, content], sort_keys=True)
        return hashlib.blake2b(canonical.encode(), digest_size=16).hexdigest()


class _Decision(_Addressed):
    by: Name | None = Field(None, description="Who decided.")
    note: str | None = None


class Resume(_Decision):
    """The answer to one wait."""

    type: Literal["resume"]
    wait_id: Name
    value: Any = None
    force: bool = Field(False, description="Retry although the first call may still be running.")


class Cancel(_Decision):
    """Stop a job. A cancel that overtakes its job is kept for it."""

    type: Literal["cancel"]


class Retry(_Decision):
    """Run a failed or cancelled job on from the step where it stopped."""

    type: Literal["retry"]


Decision = Resume | Cancel | Retry


class Outbound(BaseModel):
    model_config = ConfigDict(frozen=True)


class StepEvent(Outbound):
    """Says that a step is ready. Postgres holds the state; headers hold the trace context."""

    schema_version: str = SCHEMA_VERSION
    job_id: Name
    step: int = Field(ge=0, lt=2**31)


class Announcement(NamedTuple):
    """A step event, with what decides its topic, key and headers."""

    job_id: str
    step: int
    role: str
    priority: int
    traceparent: str
    is_sibling: bool = False

    def event(self) -> bytes:
        """As a `StepEvent` would write it, without checking our own ids again."""
        return to_json({"schema_version": SCHEMA_VERSION, "job_id": self.job_id, "step": self.step})


class Failure(Outbound):
    code: str
    message: str


class Wait(Outbound):
    wait_id: str
    reason: WaitReason
    value: Any = None
    expires_at: datetime | None = None


class Usage(Outbound):
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0
    steps: int = 0


class Effect(Outbound):
    """A call that is not safe to repeat, and what became of it."""

    job: str | None = Field(None, description="The job that made it: this one, or a child.")
    step: int
    node: str
    tool: str | None = None
    arguments: Any = None
    status: Literal["completed", "rejected", "failed", "unknown"]


class Result(Outbound):
    """Published when a job ends, and each time it starts to wait."""

    schema_version: str = SCHEMA_VERSION
    event_id: str = Field(description="The same each time this result is published.")
    id: str
    sequence: int = Field(description="A job's highest sequence is its latest result.")
    status: Literal["completed", "failed", "cancelled", "waiting"]
    output: Any = Field(None, description="An agent's answer, or a graph's output state.")
    error: Failure | None = None
    waiting: list[Wait] = Field([], description="Every wait still open.")
    effects: list[Effect] = Field([], description="Listed when the job failed or was cancelled.")
    usage: Usage = Usage()
    metadata: dict[str, Any] = {}
    parent: str | None = Field(None, description="The job that delegated this one.")
    trace_id: str
    reference: str | None = Field(
        None,
        description="Set, to the job's id, when parts too large for Kafka were left out. "
        "The client and `keryx show` read the whole result.",
    )


class DeadLetter(Outbound):
    """A message that was rejected, a job that failed, or a completed run that scored low."""

    schema_version: str = SCHEMA_VERSION
    event_id: str = Field(description="The same each time this letter is published.")
    letter_id: int = Field(description="What `keryx dlq` calls this letter.")
    kind: LetterKind
    id: str | None = Field(None, description="The job's id, if the message had a usable one.")
    reason: Failure
    source: str | None = Field(None, description="The message's topic, partition and offset.")
    payload_base64: str | None = Field(None, description="The message's bytes.")
    payload_truncated: bool = Field(False, description="`keryx dlq show` has all the bytes.")
    timestamp: datetime
    redriven_at: datetime | None = Field(None, description="For a low score: when it was settled.")

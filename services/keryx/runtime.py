"""What running code can see of its step, and the ways in which it can end that step early."""

import hashlib
import shlex
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from keryx.contracts.encoding import as_uuid
from keryx.contracts.errors import KeryxError, UsageError
from keryx.contracts.events import EventType
from keryx.contracts.messages import Job, WaitReason
from keryx.settings import Settings

if TYPE_CHECKING:
    from langgraph.store.base import BaseStore

    class _Store(BaseStore):
        """LangGraph's store, with what keryx's own adds."""

        def setdefault(
            self, namespace: tuple[str, ...], key: str, value: dict[str, Any]
        ) -> dict[str, Any]: ...

        async def asetdefault(
            self, namespace: tuple[str, ...], key: str, value: dict[str, Any]
        ) -> dict[str, Any]: ...


EffectStatus = Literal["completed", "rejected", "failed"]
Reason = WaitReason | Literal["child"]  # a wait for a child is shown to nobody

_LEAST_USD = 1e-12  # less is what rounding leaves of a budget that is exactly spent


class StepError(KeryxError):
    """Fails the step with a code of its own. Only a retryable one is tried again."""

    def __init__(self, code: str, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class StepSignal(BaseException):
    """Not an error, so `except Exception` must not swallow it."""


class WaitSignal(StepSignal):
    """Park the step until someone answers; it then runs again from its start."""

    def __init__(
        self, reason: Reason, value: Any, key: str | None = None, caller: str | None = None
    ) -> None:
        self.reason = reason
        self.value = value
        self.key = key  # tells the step's questions apart
        self.caller = caller  # the worker in which an unknown call may still be running


class DeferSignal(StepSignal):
    """Run the step again later, without spending an attempt."""

    def __init__(self, seconds: float, why: str) -> None:
        self.seconds = seconds
        self.why = why


class HaltSignal(StepSignal):
    """Fail the job, past any handler that would hand an error to the model and go on."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class WithheldSignal(HaltSignal):
    """A replay has come to an effect that it may not have."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "effect_withheld",
            f"The replay stops at {name!r}, which has an effect, and no recorded result for this "
            f"input. To run it, replay with --allow {shlex.quote(name)}.",
        )


class Answer(NamedTuple):
    reason: Reason
    value: Any
    by: str | None = None
    note: str | None = None
    key: str | None = None
    question: Any = None


@dataclass(frozen=True)
class Context:
    """What `keryx.context()` returns."""

    job_id: str
    attempt: int
    idempotency_key: str
    context: dict[str, Any]
    store: "_Store"
    memory_namespace: str | None = None


async def _no_database(query: str, /, **parameters: Any) -> list[tuple[Any, ...]]:
    raise UsageError("This step has no database.")


@dataclass
class RunningStep:
    """One attempt at one step. What is recorded and charged here is committed with the step."""

    job: Job
    settings: Settings
    # Durably notes that a call starts, and shortens the attempt's timeout to the given seconds.
    mark_effect: Callable[[dict[str, Any], float | None], Awaitable[None]]
    index: int = 0
    attempt: int = 1
    is_last_attempt: bool = True
    tokens_left: int | None = None
    usd_left: float | None = None
    deferred_seconds: float = 0
    siblings_after: int | None = None  # the steps after this index run beside this one
    policy: Any = None  # the guard's; see keryx.enforcement
    answers: Sequence[Answer] = ()
    store: Any = None
    callers: Sequence[str] = ()  # the targets of the jobs that wait for this one
    # The arguments with which its parents, children and siblings have called a tool.
    family_calls: Callable[[str], Awaitable[list[Any]]] | None = None
    # Runs a named query, at once and apart from the step's commit, so it must be safe to repeat.
    rows: Callable[..., Awaitable[list[tuple[Any, ...]]]] = _no_database
    # This job's rows, from a query that takes `jobs` and whose rows begin with the job.
    job_rows: Callable[..., Awaitable[list[tuple[Any, ...]]]] = _no_database
    # Starts a coroutine on a loop of its own, for sync code that may be blocking the worker's.
    run_apart: Callable[[Coroutine[Any, Any, Any]], Future[Any]] | None = None

    events: list[dict[str, Any]] = field(default_factory=list)
    detail: dict[str, Any] = field(default_factory=dict)  # shown on the step_end event
    new_jobs: list[tuple[Job, str | None]] = field(default_factory=list)  # with the causing span
    input_tokens: int = 0
    output_tokens: int = 0
    model_calls: list[dict[str, Any]] = field(default_factory=list)  # rows for the ledger
    recorded_size: int = 0  # of the prompts and replies in those
    context_tokens: int | None = None  # of the model that prompts are being written for
    rerun: Any = None  # in a fork or a replay, its keryx.rerun.playback.Playback
    guard: Any = None  # made from the policy at the first call
    effect: dict[str, Any] | None = None
    effect_status: EffectStatus | None = None

    @cached_property
    def idempotency_key(self) -> str:
        """A rerun may set it to its source's."""
        return idempotency_key(self.settings, self.job.id, self.index)

    def record(self, type: EventType, **fields: Any) -> None:
        """Add an event to the flight record. Fields are those of `Event`; long texts are cut."""
        self.events.append({"type": type, "timestamp": time.time(), **fields})

    def charge(self, input_tokens: int, output_tokens: int) -> None:
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens

    @property
    def usd_to_spend(self) -> float | None:
        if self.usd_left is None:
            return None
        return self.usd_left - sum(call["usd"] or 0.0 for call in self.model_calls)

    def check_budget(self) -> None:
        """Call before paying for a model call."""
        spent = self.input_tokens + self.output_tokens
        if self.tokens_left is not None and spent >= self.tokens_left:
            raise over_budget("tokens")
        if (usd := self.usd_to_spend) is not None and usd < _LEAST_USD:
            raise over_budget("usd")

    def ask(self, reason: Reason, value: Any) -> Answer:
        """The answer to this step's one question of that kind. The step waits if it has none."""
        for answer in self.answers:
            if answer.reason == reason:
                return answer
        raise WaitSignal(reason, value)

    async def begin_effect(
        self, call: dict[str, Any], timeout: float | None = None
    ) -> dict[str, Any] | None:
        """Call just before anything that must not happen twice.

        Returns None: make the call, then `end_effect`. From here a crash, a hand-back or the
        timeout makes the job wait with `outcome_unknown`, showing `call`.
        Returns `{"result": ...}`: a person has said that it was done. Use that; do not call.
        """
        unknowns = [a.value for a in self.answers if a.reason == "outcome_unknown" and not a.key]
        if unknowns and unknowns[-1]["action"] == "done":
            self.end_effect(call, "completed")
            return {"result": unknowns[-1].get("result")}
        await self.mark_effect(call, timeout)
        self.effect = call
        return None

    def begin_repeatable_effect(self) -> None:
        """Call before a change that is safe to repeat, but that a replay must not make unasked."""
        if self.rerun and (name := self.rerun.restrained):
            raise WithheldSignal(name)

    def end_effect(self, call: dict[str, Any], status: EffectStatus) -> None:
        """Note what became of the call, also of a rejected one. A failed result lists these."""
        self.effect, self.effect_status = call, status


running_step: ContextVar[RunningStep] = ContextVar("keryx_running_step")


def current_step() -> RunningStep:
    try:
        return running_step.get()
    except LookupError:
        raise UsageError("This code is not running in a step of a keryx job.") from None


def context() -> Context:
    """The job and attempt that the calling tool or node is running for."""
    step = current_step()
    job = step.job
    return Context(
        job.id, step.attempt, step.idempotency_key, job.context, step.store, job.memory_namespace
    )


def idempotency_key(settings: Settings, job_id: str, seq: int) -> str:
    return as_uuid(hashlib.sha256(f"{settings.schema_name}/{seq}/{job_id}".encode()).hexdigest())


def over_budget(unit: str) -> StepError:
    message = f"The job has spent its budget of {unit}. Send it with a larger budget.{unit}."
    return StepError("budget_exceeded", message)


def graph_changed(difference: str) -> StepError:
    return StepError(
        "graph_changed",
        f"The graph is not the one that this job started on: {difference}. "
        "Deploy a graph that fits, then retry the job.",
    )

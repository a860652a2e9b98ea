"""One attempt at a claimed step, and the things that can cut it short."""

import asyncio
import time
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

from langgraph.types import RetryPolicy
from opentelemetry import trace

from keryx.clock import Alarm, awake
from keryx.contracts.encoding import dumps
from keryx.contracts.reruns import RerunJob
from keryx.graph.isolation import isolated
from keryx.graph.state import GraphState
from keryx.graph.streaming import Stream
from keryx.graph.task import NodeTask
from keryx.redaction import redact
from keryx.runtime import Answer, RunningStep, StepSignal, over_budget, running_step
from keryx.settings import Settings
from keryx.store.errands import Errands
from keryx.store.steps import Claim, StepStore
from keryx.worker.outcomes import Fail, Outcome
from keryx.worker.progress import ChunkWriter, StepNotebook
from keryx.worker.step import run_step
from keryx.worker.threads import calls_in_threads

Interruption = Literal["timeout", "budget", "hand_back", "lost"]

_UNWIND_SECONDS = 0.5
_NO_SPAN = nullcontext()
_current = partial(trace.use_span, record_exception=False, set_status_on_exception=False)


class _FencedSignal(StepSignal):
    pass


class Attempt:
    def __init__(
        self, claim: Claim, store: StepStore, errands: Errands, settings: Settings
    ) -> None:
        self.claim = claim
        self.claimed_at = time.monotonic()
        self.started = time.time()
        self.step: RunningStep | None = None
        self.effect_began = False
        self._store = store
        self._errands = errands
        self._settings = settings
        self._calls: list[Future[Any]] = []
        self._body: asyncio.Task[Outcome | None] | None = None
        self._timeout = settings.step_timeout
        self._policy: RetryPolicy | None = None
        self._alarms: dict[Interruption, Alarm] = {}
        self._ended: asyncio.Future[Interruption | None] = (
            asyncio.get_running_loop().create_future()
        )

    @property
    def is_alive(self) -> bool:
        """Whether the step's code may still be running."""
        return self._has_thread or not (self._body is None or self._body.done())

    @property
    def _has_thread(self) -> bool:
        return not all(call.done() for call in self._calls)

    def interrupt(self, why: Interruption | None) -> None:
        if not self._ended.done():
            self._ended.set_result(why)
        elif why == "lost" and self._body:  # it was left running for its late result
            self._body.cancel()

    def release(self) -> None:
        """Breaks its cycles: the collector would find them only once they had left the caches."""
        self.step = self._body = None
        self._alarms.clear()

    async def run(self, state: GraphState, span: trace.Span) -> Outcome | None:
        """None: it was cut short, and whether it may run again is for Postgres to say."""
        if self._ended.done():
            return None
        began = awake.now()
        if self.claim.seconds_left is not None and self.claim.seconds_left > 0:
            self._set_alarm("budget", self.claim.seconds_left)
        self._body = asyncio.create_task(self._run_body(state, span))
        await asyncio.sleep(0)  # a step that awaits nothing is over by then, and needs no timer
        if self._body.done():
            self.interrupt(None)
        else:
            self._set_timeout(self._settings.step_timeout, awake.now() - began)
            self._body.add_done_callback(lambda _: self.interrupt(None))
        why = await self._ended
        for alarm in self._alarms.values():
            alarm.cancel()
        if self._body.cancelled():  # by its own code, since nothing here has done so yet
            message = f"Node {self.claim.node!r} raised CancelledError."
            return Fail("node_error", message, retryable=True)
        if self._body.done():
            return self._body_outcome()
        if why == "timeout" and self.effect_began and self._has_thread:
            return None  # the call goes on regardless, so let it bring its result
        self._body.cancel()
        await asyncio.wait([self._body], timeout=_UNWIND_SECONDS)
        if why == "budget" and not self.effect_began:
            return Fail("budget_exceeded", str(over_budget("seconds")))
        if why == "timeout" and not self.effect_began:
            message = f"Node {self.claim.node!r} did not finish within {self._timeout:g} s."
            return Fail("timeout", message, retryable=True, policy=self._policy)
        return None

    async def late_outcome(self) -> Outcome | None:
        """Waits until the step's code has really stopped."""
        if self._body:
            await asyncio.wait([self._body])
        if self._calls:
            await asyncio.gather(*map(asyncio.wrap_future, self._calls), return_exceptions=True)
        return self._body_outcome()

    def _body_outcome(self) -> Outcome | None:
        if self._body is None or self._body.cancelled():
            return None
        if error := self._body.exception():
            return Fail("node_error", f"Node {self.claim.node!r} raised {error!r}.")
        return self._body.result()

    async def _run_body(self, state: GraphState, span: trace.Span) -> Outcome | None:
        claim, job = self.claim, state.job
        answers = await self._store.read_answers(claim) if claim.answered else ()
        notes = await self._store.read_notes(claim) if claim.noted else {}
        if job.context:
            job = job.model_copy(update={"context": isolated(job.context)})
        self.step = step = RunningStep(
            job,
            self._settings,
            self._mark_effect,
            index=claim.seq,
            attempt=claim.attempt,
            is_last_attempt=claim.failures + 1 >= self._settings.max_attempts,
            tokens_left=claim.tokens_left,
            usd_left=claim.usd_left,
            deferred_seconds=claim.deferred_seconds or 0,
            siblings_after=claim.base if claim.width > 1 else None,
            policy=state.program.policy,
            answers=[Answer(*answer) for answer in answers],
            store=state.program.store,
            callers=claim.callers or (),
            family_calls=partial(self._store.read_family_calls, claim),
            rows=self._errands.awaited_rows,
            job_rows=partial(self._errands.job_rows, claim.job_id),
            run_apart=self._errands.start,
        )
        chunks = ChunkWriter(claim, job, self._store, self._settings) if job.stream else None
        prepare = partial(self._prepare, state, step, notes, chunks.stream if chunks else None)
        run = state.program.run_rerun if type(job) is RerunJob else run_step
        running_step.set(self.step)
        calls_in_threads.set(self._calls)
        try:
            with _current(span) if span.is_recording() else _NO_SPAN:
                outcome: Outcome = await run(state, claim, step, prepare)
        except _FencedSignal:
            return None
        if chunks:
            await chunks.flush()
        return outcome

    async def _mark_effect(self, call: dict[str, Any], timeout: float | None) -> None:
        while True:
            asked = time.monotonic()
            if not await self._store.mark_effect(self.claim, *effect_columns(call)):
                raise _FencedSignal
            # After a long pause the step may be someone else's, so the answer is too old to trust.
            if time.monotonic() - asked < self._settings.lease_seconds / 2:
                break
        self.effect_began = True
        if budget := self._alarms.pop("budget", None):
            budget.cancel()  # a known outcome is worth the overrun
        if timeout is not None:
            self._set_timeout(timeout)

    def _prepare(
        self, state: GraphState, step: RunningStep, notes: dict[int, bytes], stream: Stream | None
    ) -> NodeTask:
        claim, most_bytes = self.claim, self._settings.max_output_bytes
        notebook = StepNotebook(claim, self._store.worker, notes, self._errands, most_bytes)
        task = NodeTask(state, (claim.superstep, claim.node, claim.send), step, notebook, stream)
        self._policy = next(iter(task.retry_policies), None)
        if task.timeout:
            self._set_timeout(task.timeout)
        return task

    def _set_timeout(self, seconds: float, spent: float = 0) -> None:
        earlier, left = self._alarms.get("timeout"), max(0, seconds - spent)
        if earlier is None or awake.now() + left < earlier.due:
            self._timeout = seconds
            self._set_alarm("timeout", left)

    def _set_alarm(self, why: Interruption, seconds: float) -> None:
        if earlier := self._alarms.get(why):
            earlier.cancel()
        self._alarms[why] = Alarm(seconds, lambda: self.interrupt(why))


def effect_columns(call: dict[str, Any]) -> tuple[str | None, str | None]:
    """A tool's name and its arguments as JSON; a whole node has neither."""
    if "tool" not in call:
        return None, None
    return call["tool"], redact(dumps(call.get("arguments")))

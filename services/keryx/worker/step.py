"""Running one claimed step to its outcome: the node, and then what follows it."""

import logging
from collections.abc import Callable

from keryx.contracts.encoding import dumps
from keryx.graph.codec import UnstorableError
from keryx.graph.cuts import cuts_in
from keryx.graph.pauses import pause_at, writes_on_resuming
from keryx.graph.state import GraphState, Task
from keryx.graph.task import NodeTask
from keryx.runtime import DeferSignal, HaltSignal, RunningStep, StepError, WaitSignal, over_budget
from keryx.store.steps import JOIN, START, Claim
from keryx.worker.outcomes import Defer, Done, Fail, Outcome, Wait
from keryx.worker.pieces import in_pieces
from keryx.worker.retries import may_pass

log = logging.getLogger("keryx")

_FIRST_SNAPSHOT = 32  # supersteps; a shorter log is quicker to fold than a snapshot is to keep


async def run_step(
    state: GraphState, claim: Claim, step: RunningStep, prepare: Callable[[], NodeTask]
) -> Outcome:
    task = None
    try:
        if claim.node == JOIN:
            return _plan(state, claim, step, None)
        _check_budget(claim)
        task = prepare()
        if task.is_idempotent:
            await task.run()
        else:
            await _run_once_only(task, step)
        if task.journal.has_made_calls:
            step.end_effect({}, "completed")
        writes = task.encoded_writes()
        task = None  # the node has done its part, so what fails from here is no reason to repeat it
        if claim.width > 1:
            return Done(writes)
        state = state.folded([(claim.superstep, claim.node, claim.send, writes)])
        return _plan(state, claim, step, writes)
    except WaitSignal as signal:
        return Wait(signal.reason, signal.value, signal.key, signal.caller)
    except DeferSignal as signal:
        return Defer(signal.seconds, signal.why)
    except HaltSignal as signal:
        return Fail(signal.code, signal.message)
    except Exception as error:
        return failure_of(error, claim, task)


def failure_of(error: Exception, claim: Claim, task: NodeTask | None = None) -> Fail:
    if isinstance(error, StepError):
        return Fail(error.code, str(error), error.retryable)
    if isinstance(error, UnstorableError):
        return Fail("unstorable_state", f"The job's state holds {error}.")
    log.warning("Node %r raised", claim.node, exc_info=error)
    cause = f"{type(error).__name__}: {error}"
    if task is None or not claim.is_node:
        return Fail("invalid_state", f"The job's input or state does not fit its graph. {cause}")
    message = f"Node {claim.node!r} raised {cause}"
    if task.retry_policies:
        policy = task.retry_policy_for(error)
        return Fail("node_error", message, policy is not None, policy)
    return Fail("node_error", message, may_pass(error) and not task.journal.has_failed_call)


async def _run_once_only(task: NodeTask, step: RunningStep) -> None:
    settled = await step.begin_effect({})
    if settled is not None:
        await task.write(settled["result"])
        return
    try:
        await task.run()
    except (Exception, HaltSignal):
        step.end_effect({}, "failed")
        raise
    step.end_effect({}, "completed")


def _check_budget(claim: Claim) -> None:
    if claim.is_node and claim.steps_left <= 0:
        raise over_budget("steps")
    if claim.seconds_left is not None and claim.seconds_left <= 0:
        raise over_budget("seconds")


def _plan(state: GraphState, claim: Claim, step: RunningStep, writes: bytes | None) -> Done:
    superstep, settings = claim.superstep + (claim.node != JOIN), step.settings
    if superstep > state.stop:
        raise StepError(
            "recursion_limit",
            f"The graph reached its recursion limit of {state.program.recursion_limit} supersteps "
            "without ending. Mend the loop, or raise the limit with graph.with_config().",
        )
    tasks = state.next_tasks()
    if pause := pause_at(state, tasks):
        if claim.node != JOIN:
            tasks = [Task(JOIN, None, claim.role)]
        else:
            writes = writes_on_resuming(state, pause, step)
            state = state.folded([(superstep, JOIN, None, writes)])
    if not tasks:
        if state.job.thread is None:
            return Done(writes, output=[dumps(state.output())])
        return Done(writes, output=in_pieces(state.output()), stored_state=state.thread_state())
    if len(tasks) > settings.max_parallel_tasks:
        raise StepError(
            "too_many_tasks",
            f"The graph asked for {len(tasks):,} parallel tasks, and KERYX_MAX_PARALLEL_TASKS is "
            f"{settings.max_parallel_tasks:,}. Give each task more of the work.",
        )
    if len(tasks) > 1 and len(tasks) > claim.steps_left - claim.is_node:
        raise over_budget("steps")  # siblings start together, too late for each to be stopped
    if claim.node == START and state.job.thread:
        # From here on, the job needs nothing of its thread.
        start = state.snapshot()
        return Done(writes, tasks, state, stored_state=start, cuts=cuts_in(start))
    return Done(writes, tasks, state, stored_state=_snapshot(state, superstep))


def _snapshot(state: GraphState, superstep: int) -> bytes | None:
    """At each power of two, so that all the snapshots of a job cost what its log does."""
    if superstep < _FIRST_SNAPSHOT or superstep.bit_count() > 1:
        return None
    try:
        return state.snapshot()
    except UnstorableError:  # a reducer made it, so every worker can make it again from the log
        return None

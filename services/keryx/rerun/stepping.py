"""One step of a fork or a replay. It is run like any other, with the record at hand.

A fork walks its source's steps again, taking their writes, up to the one from which it runs on.
"""

import json
from collections.abc import Callable

from keryx.contracts.encoding import dumps
from keryx.contracts.messages import Job
from keryx.contracts.reruns import Rerun, RerunJob
from keryx.graph.state import GraphState, Task
from keryx.graph.task import NodeTask
from keryx.redaction import redact
from keryx.rerun import edits
from keryx.rerun.canonical import canonical
from keryx.rerun.nodes import NodeInRerun, take_writes
from keryx.rerun.playback import Playback
from keryx.rerun.recording import RecordedAnswer, read_origins
from keryx.rerun.scratch_store import ScratchStore
from keryx.runtime import Answer, RunningStep, StepError, graph_changed
from keryx.store.steps import JOIN, START, Claim
from keryx.worker.outcomes import Defer, Done, Outcome, Wait
from keryx.worker.step import failure_of, run_step


async def run_rerun(
    state: GraphState, claim: Claim, step: RunningStep, prepare: Callable[[], NodeTask]
) -> Outcome:
    try:
        playback = step.rerun = await _playback(claim, step)
        writes = edits.join_writes(state, playback) if claim.node == JOIN else None
        if writes:
            state = state.folded([(claim.superstep, JOIN, None, writes)])
            step.answers = [Answer("interrupt", None)]  # a static interrupt here is behind it
    except Exception as error:
        return failure_of(error, claim)
    if playback.restrained:
        step.store = ScratchStore(step.store, lambda: not playback.restrained)

    outcome = await run_step(state, claim, step, lambda: _ruled(prepare(), state, playback))

    if isinstance(outcome, Done):
        outcome.writes = writes or outcome.writes
        is_due = outcome.successors and edits.stops_before(playback, claim.superstep + 1)
        if is_due and claim.node != JOIN:
            outcome.successors = [Task(JOIN, None, claim.role)]
    elif isinstance(outcome, Wait) and outcome.reason == "child":
        step.new_jobs = [(_child(playback, job), cause) for job, cause in step.new_jobs]
    elif isinstance(outcome, Wait) and await _answer_as_recorded(playback, claim, outcome):
        return Defer(0, "It has the answer that its source had.")
    return outcome


async def _playback(claim: Claim, step: RunningStep) -> Playback:
    assert isinstance(step.job, RerunJob)
    spec = step.job.rerun
    origins = await read_origins(step.rows, step.settings.schema_name, spec.origins)
    if spec.source not in origins:
        raise StepError(
            "source_gone",
            f"Job {spec.source} has been deleted, and this {spec.kind} of it cannot go on without "
            "knowing what that did.",
        )
    place, used = (claim.superstep, claim.node, claim.send), set[int]()
    playback = Playback(step, spec, place, origins, used)
    if not (playback.forked and claim.superstep <= playback.forked.superstep):
        rows = await step.rows("read_source_steps_used", job=claim.job_id, base=claim.base)
        used.update(seq for (seq,) in rows)
    return playback


def _ruled(task: NodeTask, state: GraphState, playback: Playback) -> NodeTask:
    source, forked, (superstep, node, _) = playback.source, playback.forked, playback.place
    recorded = source.by_place.get(playback.place) if source else None
    if node == START and source and source.start:
        task.given_writes = edits.thread_start(state, source.start)
    elif recorded and (playback.is_kept(recorded) or (node == START and playback.spec.thread)):
        take_writes(task, playback, recorded)
    elif forked and superstep < forked.superstep:
        raise graph_changed(f"it comes to node {node!r} before step {forked.seq}, and that did not")
    elif node != START and state.job.graph:  # an agent's calls are ruled on as they are made
        if playback.given_result:
            edits.give_result(task, state, node, playback.given_result[0])
        else:
            NodeInRerun(task, state, playback).rule()
    return task


def _child(playback: Playback, job: Job) -> RerunJob:
    """A rerun of the child that the source gave the same task, or else the next to that agent."""
    spec, source = playback.spec, playback.source
    children = [
        child
        for child in playback.origins
        if source and child.parent == source.id and child.job and child.job.target == job.target
        if playback.is_open(source.steps[child.parent_seq or 0])
    ]
    here = source.by_place.get(playback.place) if source else None
    children.sort(
        key=lambda child: (
            child.job is None or child.job.objective != job.objective,
            here is None or child.parent_seq != here.seq,
        )
    )
    for event in playback.step.events if children else ():
        if event["type"] == "agent_delegate":
            event["source_step"] = children[0].parent_seq
    rerun = Rerun(
        kind=spec.kind,
        source=children[0].id if children else spec.source,
        origins=spec.origins,
        is_new=not children,
        allow=spec.allow,
        # Another model replaces only its own job's, as it does in any job.
        recorded_replies=playback.is_replay,
        recorded_results=spec.recorded_results,
        live_model=spec.live_model,
    )
    return RerunJob(**dict(job), rerun=rerun)


async def _answer_as_recorded(playback: Playback, claim: Claim, wait: Wait) -> bool:
    """Only in a replay that may have no effect, since an answer could lead to one."""
    step, source = playback.step, playback.source
    may_repeat = playback.is_replay and not playback.spec.allow
    if not (source and may_repeat and wait.reason in ("interrupt", "guard")):
        return False
    shown = redact(dumps(wait.value))
    question = dumps(canonical(json.loads(shown)))

    def to_this(answers: list[RecordedAnswer]) -> list[RecordedAnswer]:
        asked_here = (a for a in answers if (a.node, a.reason) == (claim.node, wait.reason))
        return [answer for answer in asked_here if dumps(canonical(answer.question)) == question]

    recorded = to_this(source.answers)
    rows = await step.rows("read_recorded_answers", jobs=[claim.job_id])
    given = to_this([RecordedAnswer(*row[1:]) for row in rows])
    # Siblings that ask the same are told apart by their places; other repeats by their order.
    if here := [a for a in recorded if source.steps[a.seq].place == playback.place]:
        recorded, given = here, [answer for answer in given if answer.seq == claim.seq]
    if len(given) >= len(recorded):
        return False
    await step.rows(
        "repeat_answer",
        **claim.fence,
        reason=wait.reason,
        value=shown,
        key=wait.key,
        answer=dumps(recorded[len(given)].value),
        note=dumps(f"As in job {source.id}."),
    )
    return True

"""From how an attempt ended to what is committed for it."""

from typing import Any

from keryx import tracing
from keryx.contracts.encoding import clip, dumps
from keryx.contracts.messages import Job
from keryx.redaction import redact
from keryx.settings import Settings
from keryx.store.jobs import NewJob
from keryx.store.steps import Report
from keryx.worker.attempt import Attempt, effect_columns
from keryx.worker.outcomes import Defer, Done, Fail, Outcome, Wait
from keryx.worker.record import flight_record
from keryx.worker.retries import retry_delay

_MOST_DEFERRALS = 2000  # so that a server which is for ever busy does not hold a job for ever
_LONGEST_DEFERRAL = 3600
_LONGEST_MESSAGE = 2000


def report_of(
    attempt: Attempt,
    outcome: Outcome | None,
    worker: str,
    settings: Settings,
    is_late: bool = False,
) -> Report:
    claim, step = attempt.claim, attempt.step
    report = Report(claim.job_id, claim.seq, claim.token, "release", alive=attempt.is_alive)
    report.root = claim.root
    if step:
        report.input_tokens, report.output_tokens = step.input_tokens, step.output_tokens
        step.input_tokens = step.output_tokens = 0
        report.model_calls, step.model_calls = step.model_calls or None, []
        report.recorded_size, report.effect = step.recorded_size or None, step.effect_status
        report.tool, report.arguments = effect_columns(step.effect or {})
        if isinstance(outcome, Done | Wait) and step.new_jobs:
            report.new_jobs = [
                _new_job(job, cause or claim.traceparent, settings) for job, cause in step.new_jobs
            ]
    ending = _describe(_within_bounds(attempt, outcome, settings), report, attempt, settings)
    report.events = flight_record(attempt, worker, ending, is_late)
    return report


def _new_job(job: Job, cause: str, settings: Settings) -> NewJob:
    request = job.model_dump_json(exclude_defaults=True)
    return NewJob.of(job, request, tracing.new_trace(cause), settings)


def _within_bounds(attempt: Attempt, outcome: Outcome | None, settings: Settings) -> Outcome | None:
    if isinstance(outcome, Defer):
        if attempt.effect_began:
            return None  # running it again would repeat the effect
        if attempt.claim.deferrals >= _MOST_DEFERRALS:
            return Fail("deferred_too_often", f"Put off {_MOST_DEFERRALS} times. {outcome.why}")
    if isinstance(outcome, Fail) and attempt.effect_began and outcome.policy is None:
        return Fail(outcome.code, outcome.message)
    if isinstance(outcome, Wait) and len(dumps(outcome.value)) > settings.max_output_bytes:
        return Fail("output_too_large", "The wait's value is larger than KERYX_MAX_OUTPUT_BYTES.")
    return outcome


def _describe(
    outcome: Outcome | None, report: Report, attempt: Attempt, settings: Settings
) -> dict[str, Any]:
    """Fills the report in, and returns the fields of the step_end event."""
    match outcome:
        case Done():
            report.outcome, report.counted = "done", attempt.claim.is_node
            report.writes, report.state = outcome.writes, outcome.stored_state
            report.successors, report.output = outcome.successors, outcome.output
            report.cuts = outcome.cuts
            return {"outcome": "done", "status": "success"}
        case Wait():
            report.outcome, report.reason = "wait", outcome.reason
            report.value = redact(dumps(outcome.value))
            report.key, report.caller = outcome.key, outcome.caller
            return {"outcome": "wait", "status": "running", "detail": {"reason": outcome.reason}}
        case Defer():
            report.outcome, report.delay = "defer", min(outcome.seconds, _LONGEST_DEFERRAL)
            detail = {"reason": outcome.why, "seconds": report.delay}
            return {"outcome": "defer", "status": "running", "detail": detail}
        case Fail():
            report.delay = retry_delay(outcome, attempt.claim.failures, settings)
            report.outcome = "fail" if report.delay is None else "retry"
            # As in LangGraph, a node's own policy runs all of it again, subgraphs included.
            report.afresh = bool(
                report.delay is not None and outcome.policy and outcome.code != "timeout"
            )
            message = clip(redact(outcome.message), _LONGEST_MESSAGE)
            report.error = dumps({"code": outcome.code, "message": message})
            error = {"error_code": outcome.code, "error_message": message}
            return {"outcome": "fail", "status": "failed"} | error
    if attempt.effect_began:
        return {"outcome": "wait", "status": "running", "detail": {"reason": "outcome_unknown"}}
    return {"outcome": "defer", "status": "running", "detail": {"reason": "Handed back."}}

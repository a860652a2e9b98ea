"""The span, the metrics and the log line of one attempt at a step."""

import logging
import time
from functools import cache
from typing import Any

from opentelemetry.trace import INVALID_SPAN, Span
from pydantic_core import from_json

from keryx import metrics, tracing
from keryx.bus.consumer import Message
from keryx.bus.topics import Topics
from keryx.spans import annotate, mark_failed, messaging
from keryx.store.steps import Claim, Report
from keryx.worker.attempt import Attempt

log = logging.getLogger("keryx")


@cache
def _series(metric: Any, *labels: str) -> Any:
    return metric.labels(*labels)


def start_transition(claim: Claim, message: Message | None, topics: Topics) -> Span:
    source = "kafka" if message else "postgres"
    _series(metrics.claims, claim.role, source).inc()
    if claim.waited is not None:
        _series(metrics.step_wait, claim.role).observe(max(0, claim.waited))
    if not tracing.is_on():
        return INVALID_SPAN
    topic = topics.steps(claim.role, high=claim.priority == 0)
    node = "" if claim.node == claim.role else f" ({claim.node.strip('_')})"
    cause = message.traceparent if message else None
    span = tracing.start_transition(f"process {topic}{node}", claim.traceparent, cause)
    if span.is_recording():
        attributes = {
            "messaging.consumer.group.name": topics.group(claim.role),
            "keryx.job.id": claim.job_id,
            "keryx.step": claim.seq,
            "keryx.node": claim.node,
            "keryx.role": claim.role,
            "keryx.attempt": claim.attempt,
            "keryx.claimed_from": source,
        }
        place = (message.partition, message.offset) if message else None
        annotate(span, attributes | messaging("process", topic, place))
    return span


def end_transition(span: Span, attempt: Attempt, report: Report, is_fenced: bool) -> None:
    outcome = "fenced" if is_fenced else report.outcome
    _count(attempt, report, outcome)
    error = from_json(report.error) if report.error and not is_fenced else None
    if error and outcome == "retry":  # a keeper logs the failure that ends the job
        log.warning("Attempt %d failed: %r", attempt.claim.attempt, error["message"])
    if span.is_recording():
        annotate(span, {"keryx.outcome": outcome})
        if step := attempt.step:
            shown = {
                f"keryx.{key}": value
                for key, value in step.detail.items()
                if step.settings.trace_content or isinstance(value, int | float)
            }
            annotate(span, shown)
        if outcome == "wait":
            annotate(span, {"keryx.wait.reason": report.reason})
        if error:
            mark_failed(span, **error)
    span.end()


def _count(attempt: Attempt, report: Report, outcome: str) -> None:
    claim = attempt.claim
    _series(metrics.attempts, claim.role, outcome).inc()
    if claim.is_node:
        took = time.monotonic() - attempt.claimed_at
        _series(metrics.step_run, claim.role).observe(took, metrics.exemplar(claim.traceparent))
    if report.input_tokens or report.output_tokens:
        metrics.tokens.labels(claim.target, "input").inc(report.input_tokens)
        metrics.tokens.labels(claim.target, "output").inc(report.output_tokens)

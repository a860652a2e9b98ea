"""The span of one attempt at a step."""

from opentelemetry.trace import Span
from pydantic_core import from_json

from keryx import tracing
from keryx.bus.consumer import Message
from keryx.bus.topics import Topics
from keryx.spans import annotate, mark_failed, messaging
from keryx.store.steps import Claim, Report
from keryx.worker.attempt import Attempt


def start_transition(claim: Claim, message: Message | None, topics: Topics) -> Span:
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
            "keryx.claimed_from": "kafka" if message else "postgres",
        }
        place = (message.partition, message.offset) if message else None
        annotate(span, attributes | messaging("process", topic, place))
    return span


def end_transition(span: Span, attempt: Attempt, committed: Report | None) -> None:
    if span.is_recording():
        annotate(span, {"keryx.outcome": committed.outcome if committed else "fenced"})
        if step := attempt.step:
            shown = {
                f"keryx.{key}": value
                for key, value in step.detail.items()
                if step.settings.trace_content or isinstance(value, int | float)
            }
            annotate(span, shown)
        if committed and committed.reason:
            annotate(span, {"keryx.wait.reason": committed.reason})
        if committed and committed.error:
            mark_failed(span, **from_json(committed.error))
    span.end()

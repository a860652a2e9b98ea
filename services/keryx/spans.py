"""Spans for code that runs inside a step. They cost nothing unless the step is being traced."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from keryx import tracing
from keryx.contracts.encoding import clip, dumps, whole_characters
from keryx.redaction import redact

_LONGEST_ATTRIBUTE = 64_000


@contextmanager
def span(
    name: str, attributes: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL
) -> Iterator[Span]:
    """A child of the current span. An exception marks it as failed, with a redacted message."""
    if not trace.get_current_span().is_recording():
        yield trace.INVALID_SPAN
        return
    # The SDK's own handling would export the exception's text and stack unredacted.
    with tracing.tracer.start_as_current_span(
        whole_characters(name), kind=kind, record_exception=False, set_status_on_exception=False
    ) as child:
        annotate(child, attributes)
        try:
            yield child
        except Exception as error:
            mark_failed(child, getattr(error, "code", None) or type(error).__name__, str(error))
            raise


def annotate(target: Span, attributes: Mapping[str, Any]) -> None:
    """Set attributes. Text is redacted, objects become JSON, and None is left out."""
    if not target.is_recording():
        return
    for key, value in attributes.items():
        if isinstance(value, bool | int | float):
            target.set_attribute(key, value)
        elif isinstance(value, tuple):
            target.set_attribute(key, [_exportable(item) for item in value])
        elif value is not None:
            target.set_attribute(key, _exportable(value))


def mark_failed(target: Span, code: str, message: str) -> None:
    annotate(target, {"error.type": code})
    target.set_status(StatusCode.ERROR, _exportable(message))


def _exportable(value: Any) -> str:
    text = whole_characters(value) if isinstance(value, str) else dumps(value)
    return clip(redact(text), _LONGEST_ATTRIBUTE)


def messaging(operation: str, topic: str, place: tuple[int, int] | None = None) -> dict[str, Any]:
    """The standard attributes of a span that sends to, or processes from, a topic."""
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": topic,
        "messaging.destination.partition.id": place and str(place[0]),
        "messaging.kafka.offset": place and place[1],
    }

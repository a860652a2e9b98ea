"""One job is one trace. Its own span is named at intake and exported when the job ends; the span
of each step is its child, linked to the step that announced it."""

import os
import random
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, TraceFlags

from keryx.contracts.errors import UsageError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_EXPORT_DELAY_MS = 200  # the SDK's 5 s would lose that many seconds of spans in a crash
_ids = random.SystemRandom()  # user code may seed the shared generator

tracer = trace.get_tracer("keryx")
_provider: "TracerProvider | None" = None


class _JobSpanIds:
    """An id generator that can be told the ids of the next span."""

    preset: SpanContext | None = None

    def generate_trace_id(self) -> int:
        return self.preset.trace_id if self.preset else _ids.getrandbits(128)

    def generate_span_id(self) -> int:
        return self.preset.span_id if self.preset else _ids.getrandbits(64)

    def is_trace_id_random(self) -> bool:
        return False


_job_span_ids = _JobSpanIds()
_job_tracer = tracer


def start(service: str, instance: str) -> None:
    """Does nothing unless the standard variables name an OTLP endpoint."""
    global _provider, tracer, _job_tracer
    if not _otlp_setting("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.instance.id": instance, "process.pid": os.getpid()})
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service}))
    delay = None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else _EXPORT_DELAY_MS
    processor = BatchSpanProcessor(_exporter(), schedule_delay_millis=delay)
    _provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    # A provider of its own, so that no other thread's span can be given a job's ids.
    generator: Any = _job_span_ids
    for_jobs = TracerProvider(resource=resource, shutdown_on_exit=False, id_generator=generator)
    for provider in (_provider, for_jobs):
        provider.add_span_processor(processor)
    tracer, _job_tracer = _provider.get_tracer("keryx"), for_jobs.get_tracer("keryx")
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(_provider)  # so that the app's own spans join the trace


def is_on() -> bool:
    return _provider is not None


def flush() -> None:
    if _provider:
        _provider.force_flush(2000)


def new_trace(sender: str | None) -> tuple[str, str | None]:
    """The traceparent of a new job's own span, and the id of the sender's span above it."""
    span_id = f"{_ids.getrandbits(64):016x}"
    if match := _TRACEPARENT.fullmatch((sender or "").strip()):
        return f"00-{match[1]}-{span_id}-{match[3]}", match[2]
    trace_id = _ids.getrandbits(128)
    sampler: Any = _provider and _provider.sampler
    sampled = not sampler or sampler.should_sample(Context(), trace_id, "job").decision.is_sampled()
    return f"00-{trace_id:032x}-{span_id}-{int(sampled):02x}", None


def traceparent_of(span: Span) -> str | None:
    ids = span.get_span_context()
    if not ids.is_valid:
        return None
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"


def start_transition(
    name: str,
    job: str,
    cause: str | None = None,
    kind: SpanKind = SpanKind.CONSUMER,
    started: float | None = None,
) -> Span:
    """A span beneath the job's; `job` and `cause` are traceparents."""
    if _provider is None:
        return trace.INVALID_SPAN
    linked = _parse(cause) if cause != job else None
    return tracer.start_span(
        name,
        _beneath(_parse(job)),
        kind,
        links=[Link(linked)] if linked else None,
        start_time=(started and int(started * 1e9)) or None,
    )


def start_job_span(facts: Mapping[str, Any]) -> Span:
    """The job's own span, from what its ending stored. The caller ends it."""
    own = _parse(facts["traceparent"])
    if _provider is None or own is None or not own.trace_flags.sampled:
        return trace.INVALID_SPAN
    parent = None
    if facts["parent_span"]:
        parent = SpanContext(own.trace_id, int(facts["parent_span"], 16), True, own.trace_flags)
    kind, _, name = facts["target"].partition(":")
    operation = "invoke_agent" if kind == "agent" else "invoke_workflow"
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name" if kind == "agent" else "gen_ai.workflow.name": name,
    }
    _job_span_ids.preset = own
    return _job_tracer.start_span(
        f"{operation} {name}" if name else "reject message",
        _beneath(parent),
        attributes=attributes if name else None,
        start_time=int(facts["started"] * 1e9),
    )


def _parse(traceparent: str | None) -> SpanContext | None:
    if not (match := _TRACEPARENT.fullmatch(traceparent or "")):
        return None
    return SpanContext(int(match[1], 16), int(match[2], 16), True, TraceFlags(int(match[3], 16)))


def _beneath(parent: SpanContext | None) -> Context:
    return trace.set_span_in_context(NonRecordingSpan(parent), Context()) if parent else Context()


def _otlp_setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
        f"OTEL_EXPORTER_OTLP_{name}"
    )


def _exporter() -> Any:
    grpc_port = (_otlp_setting("ENDPOINT") or "").rstrip("/").endswith(":4317")
    protocol = _otlp_setting("PROTOCOL") or ("grpc" if grpc_port else "http/protobuf")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise UsageError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; use grpc or http/protobuf.")

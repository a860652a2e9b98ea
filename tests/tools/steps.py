"""A running step without the engine."""

from contextlib import contextmanager
from unittest.mock import patch

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from keryx.contracts.messages import Job
from keryx.runtime import RunningStep, running_step
from keryx.settings import Settings


@contextmanager
def in_step(settings=None, job=None, **fields):
    """The step's `marks` lists the effects that it marked, each with its timeout."""
    marks = []

    async def mark_effect(call, timeout):
        marks.append((call, timeout))

    # Every default is spelled out, so that the tester's own KERYX_* variables change nothing.
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    step = RunningStep(
        Job(**{"id": "job", "objective": "Test."} | (job or {})),
        Settings(**defaults | (settings or {})),
        mark_effect,
        **fields,
    )
    step.marks = marks
    token = running_step.set(step)
    try:
        yield step
    finally:
        running_step.reset(token)


@contextmanager
def traced():
    """Gives a function that lists the finished spans."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with patch("keryx.tracing.tracer", tracer), tracer.start_as_current_span("step"):
        yield exporter.get_finished_spans

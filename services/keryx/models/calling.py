"""One model call: check the budget, send, record, charge."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from opentelemetry.trace import Span, SpanKind
from pydantic import ValidationError

from keryx.contracts.encoding import dumps
from keryx.models import hermes, tracing
from keryx.models.replies import Completion, Message, Reply, Usage
from keryx.models.requests import Request, refused_field
from keryx.models.server import ModelServer, RefusalError, server_for
from keryx.redaction import redact
from keryx.runtime import DeferSignal, RunningStep, StepError, current_step
from keryx.spans import annotate, span

_CHARACTERS_PER_TOKEN = 4  # for servers that report no usage: a budget must still bind
_log = logging.getLogger(__name__)


async def call_model(
    messages: Sequence[Message],
    *,
    purpose: str,
    model: str | None = None,
    tools: Sequence[dict[str, Any]] = (),
    schema: dict[str, Any] | None = None,
    temperature: float = 0,
) -> Reply:
    """Ask the model once, for the running step. Raises StepError or DeferSignal.

    `messages` and `tools` are as in the OpenAI API. `schema` is a JSON Schema with a title.
    """
    step = current_step()
    step.check_tokens()
    settings = step.settings
    server = server_for(settings)
    model = model or step.job.model or settings.model or await server.only_model()
    request = Request(model, messages, tools, schema, temperature, settings.model_max_tokens)
    attributes = tracing.request_attributes(request, server.address, purpose)
    async with server.slot:
        with span(f"chat {model}", attributes, SpanKind.CLIENT) as current:
            return await _recorded(step, server, request, purpose, current)


async def _recorded(
    step: RunningStep, server: ModelServer, request: Request, purpose: str, current: Span
) -> Reply:
    started = time.monotonic()
    traced = step.settings.trace_content and current.is_recording()

    def record_response(**fields: Any) -> None:
        took = round((time.monotonic() - started) * 1000, 1)
        step.record(
            "llm_response", model=request.model, purpose=purpose, duration_ms=took, **fields
        )

    step.record("llm_request", model=request.model, purpose=purpose)
    if traced:
        annotate(current, tracing.input_attributes(request))
    try:
        completion = await _complete(server, request, purpose, step.settings.model_tools)
    except StepError as error:
        record_response(status="failed", error_code=error.code, error_message=str(error))
        raise
    except DeferSignal as signal:
        record_response(status="skipped", error_message=signal.why)
        raise

    reply = completion.reply()
    if request.tools and not reply.calls and step.settings.model_tools != "native":
        reply = hermes.parse(reply, [tool["function"]["name"] for tool in request.tools])
    usage = completion.usage or Usage()
    step.charge(
        _counted(usage.prompt_tokens, [request.messages, request.tools]),
        _counted(usage.completion_tokens, reply),
    )
    record_response(
        status="success",
        content=redact(completion.choices[0].message.text),
        finish_reason=reply.finish_reason,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
    )
    annotate(current, tracing.response_attributes(completion, reply, with_content=traced))
    return reply


async def _complete(server: ModelServer, request: Request, purpose: str, mode: str) -> Completion:
    """Send the request, and again without each optional field that the server refuses."""
    known = server.quirks[request.model]
    found: set[str] = set()
    while True:
        quirks = known | found
        quirks = {"text": quirks | {"tools"}, "native": quirks - {"tools"}}.get(mode, quirks)
        body = request.body(quirks)
        try:
            answer = await server.complete(body, purpose)
            break
        except RefusalError as refusal:
            field = refused_field(body, refusal.body)
            if field is None or (field == "tools" and mode == "native"):
                raise
            found.add(field)
    try:
        completion = Completion.model_validate(answer)
    except ValidationError:
        reason = server.reason_in(answer) or "an empty body"
        message = server.says(f"sent no choices, but: {reason}.")
        raise StepError("model_error", message, retryable=True) from None
    # Only now is it clear that those fields were the trouble.
    for field in found - known:
        _log.info("The server refuses `%s` for %s; working round it.", field, request.model)
    known |= found
    return completion


def _counted(reported: int | None, content: Any) -> int:
    return len(dumps(content)) // _CHARACTERS_PER_TOKEN if reported is None else reported
